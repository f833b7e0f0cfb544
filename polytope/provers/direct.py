"""Close a narrow problem by one step of the checker, with no kernel, thread or portfolio."""

import sys
import threading
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np

from messagepassing import Layout, OverBudget
from messagepassing.arrays import Bools, Ints, flattened, offsets_of, ranges
from polytope.proof.derivation import Bound, Interval, Problem
from polytope.proof.questions import Status
from polytope.proof.rules.elimination import eliminate_all
from polytope.proof.verdict import status_of, tolerance
from polytope.provers import tuning
from polytope.provers.plain_trees import min_fill_order

DIRECT = "elimination"
MIN_FILL_KERNEL = "messagepassing.elimination.min_fill"


def direct_bound(problem: Problem, marginals: bool, gap: float | None, patient: bool = False) -> Bound | None:
    """The answer, if bucket elimination is quick and its rounding leaves the gap closed.

    A `patient` attempt takes larger tables. It suits a run that would otherwise load or compile kernels.
    """
    share = problem.budget.fraction(tuning.DIRECT_SHARE)
    share = replace(share, shortage=threading.Event())  # the search may well need less memory
    groups = _ordered_groups(problem, patient)
    if groups is None:
        return None
    order = flattened((group.ravel() for group in groups), np.int64)
    copies, widths = np.array([group.shape for group in groups], np.int64).reshape(-1, 2).T
    with suppress(OverBudget):
        bound = eliminate_all(problem.under(share), order, widths, copies, marginals)
        return bound if is_closed(bound.interval, gap) else None
    return None


def is_closed(interval: Interval, gap: float | None) -> bool:
    lows, highs = interval.marginals or (0.0, 0.0)
    narrow = np.all(highs - lows <= tolerance(0.0, gap))
    return bool(narrow) and status_of(interval, gap) is not Status.BOUNDED


def _ordered_groups(problem: Problem, patient: bool) -> list[Ints] | None:
    """For each group, its variables in their order, in a row for each copy. None if that is too much work."""
    layout, count = problem.layout, problem.layout.variable_count
    most = tuning.PATIENT_ENTRIES if patient else tuning.DIRECT_ENTRIES
    if count > tuning.DIRECT_VARIABLES:
        groups = alike_components(layout, problem.maximised)
    elif layout.entry_count > most:
        return None
    elif count > tuning.PLAIN_ORDER_VARIABLES and not patient and MIN_FILL_KERNEL in sys.modules:
        return _ordered_by_kernel(problem, most)
    else:
        groups = [(np.arange(count)[None], layout.scopes())] if count else []
    if groups is None:
        return None
    spare = most + tuning.DIRECT_ENTRIES_PER_COPY * sum(len(each) - 1 for each, _ in groups)
    ordered = []
    for variables, scopes in groups:
        states, last = layout.cardinalities[variables[0]].tolist(), problem.maximised[variables[0]].tolist()
        found = min_fill_order(states, last, scopes, min(spare / len(variables), most))
        if found is None or problem.budget.spent:
            return None
        ordered.append(variables[:, found[0]])
        spare -= found[1] * len(variables)
    return ordered


def _ordered_by_kernel(problem: Problem, most: int) -> list[Ints] | None:
    from messagepassing.elimination.min_fill import min_fill
    from messagepassing.elimination.orders import measure_order

    layout, rng = problem.layout, np.random.default_rng(0)
    weights, pairs = np.log2(layout.cardinalities), layout.neighbour_pairs()
    if len(pairs) > np.log2(most) * layout.variable_count:  # no order can be narrow enough
        return None
    order = min_fill(weights, pairs, problem.maximised, np.log2(most), 0.0, rng, problem.budget)
    fits = len(order) == layout.variable_count and measure_order(layout, order).total <= most
    return [order[None]] if fits else None


def alike_components(layout: Layout, maximised: Bools) -> list[tuple[Ints, list[list[int]]]] | None:
    """The components that differ only in their entries: their variables, and the scopes that they share."""
    from messagepassing.connectivity import components  # it loads SciPy

    firsts = layout.scope_variables[layout.scope_offsets[:-1]]
    labels = components(firsts[layout.slot_factors], layout.scope_variables, layout.variable_count)
    sizes = np.bincount(labels)
    if sizes.max() > tuning.DIRECT_VARIABLES:
        return None
    members, starts = np.argsort(labels, kind="stable"), offsets_of(sizes)
    places = ranges(0, sizes)[np.argsort(members)]
    slots = layout.slots_of(np.argsort(labels[firsts], kind="stable"))
    variables = layout.scope_variables[slots]
    opens_scope = variables == firsts[layout.slot_factors[slots]]
    features = [places[variables], opens_scope, layout.cardinalities[variables], maximised[variables]]
    shapes = np.column_stack(features).astype(np.int32)
    ends = offsets_of(np.bincount(labels[variables])).tolist()
    alike: dict[bytes, list[int]] = {}
    for label, (start, end) in enumerate(pairwise(ends)):
        alike.setdefault(shapes[start:end].tobytes(), []).append(label)
    if sum(sizes[copies[0]] for copies in alike.values()) > tuning.DIRECT_DISTINCT_VARIABLES:
        return None
    groups = []
    for copies in alike.values():
        own, opens = shapes[ends[copies[0]] : ends[copies[0] + 1], :2].T
        scopes = [scope.tolist() for scope in np.split(own, np.flatnonzero(opens)[1:])]
        groups.append((members[starts[copies][:, None] + np.arange(sizes[copies[0]])], scopes))
    return groups
