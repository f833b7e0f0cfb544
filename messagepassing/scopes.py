"""Families of sets of variables, held as layouts with ascending scopes: inclusion, intersection, loops.

SciPy is slow to load and MAP does without it, so it is imported on use.
"""

from collections.abc import Iterable

import numpy as np
import scipy

from messagepassing.arrays import Bools, Ints, in_runs, offsets_of, owners_of, ranges
from messagepassing.budget import Budget
from messagepassing.connectivity import relation
from messagepassing.errors import InputError
from messagepassing.layout import Layout
from messagepassing.restriction import merge_scopes
from messagepassing.validation import MAX_ARITY

MAX_CANDIDATES = 3 * 10**7  # variables of the paths or pairs of regions that one step may look at
CANDIDATES_PER_SLOT = 20  # more for each variable of each set, so that a large sparse model is not refused
CANDIDATES_PER_RUN, BYTES_PER_CANDIDATE = 2 * 10**6, 50


def listed(cardinalities: Ints, scopes: Iterable[Iterable[int]]) -> Layout:
    """A user's lists of variables, checked and sorted."""
    rows = [whole_numbers(scope, len(cardinalities), f"region {k}") for k, scope in enumerate(scopes)]
    for k, row in enumerate(rows):
        if not 0 < len(set(row)) == len(row) <= MAX_ARITY:
            raise InputError(f"region {k}: it needs 1 to {MAX_ARITY} variables, each listed once")
    variables = np.array([variable for row in rows for variable in sorted(row)], np.int64)
    return Layout(cardinalities, offsets_of(np.array([len(row) for row in rows], np.int64)), variables)


def whole_numbers(values: Iterable[int], limit: int, place: str) -> list[int]:
    numbers = list(values) if isinstance(values, Iterable) else [None]
    valid = [int(n) for n in numbers if isinstance(n, int | np.integer) and 0 <= n < limit]
    if len(valid) < len(numbers):
        raise InputError(f"{place}: it must be a list of whole numbers from 0 to {limit - 1}")
    return valid


def joined(first: Layout, second: Layout) -> Layout:
    return first.extended(second.arities, second.scope_variables)


def singletons(cardinalities: Ints, variables: Ints) -> Layout:
    return Layout(cardinalities, np.arange(len(variables) + 1), variables)


def distinct(family: Layout) -> Layout:
    """Each non-empty set once, the largest first."""
    merged, homes = merge_scopes(family.cardinalities, family.arities, family.scope_variables)
    members = np.unique(homes[homes < merged.factor_count])
    return merged.only(members[np.argsort(-merged.arities[members], kind="stable")])


def missing(known: Layout, family: Layout) -> Layout:
    """The sets of the family that are not known, each once and in the same order."""
    both = joined(known, family)
    homes = merge_scopes(both.cardinalities, both.arities, both.scope_variables)[1]
    firsts = np.unique(homes, return_index=True)[1]
    return both.only(np.sort(firsts[firsts >= known.factor_count]))


def slots_holding(family: Layout, members: Ints, variables: Ints) -> Ints:
    """The slot in which each member holds its variable, or −1."""
    keys = np.append(family.slot_factors * family.variable_count + family.scope_variables, -1)
    wanted = members * family.variable_count + variables
    slots = np.searchsorted(keys[:-1], wanted)
    return np.where(keys[slots] == wanted, slots, -1)


def lie_inside(inner: Layout, small: Ints, outer: Layout, large: Ints) -> Bools:
    """Whether each of the `small` members of `inner` is a subset of its `large` member of `outer`."""
    pairs = owners_of(inner.arities[small])
    absent = slots_holding(outer, large[pairs], inner.scope_variables[inner.slots_of(small)]) < 0
    return np.bincount(pairs[absent], minlength=len(small)) == 0


def inclusions(
    inner: Layout, outer: Layout, budget: Budget | None = None, *, limited: bool = True
) -> tuple[Ints, Ints]:
    """Every pair of a member of `inner` and a member of `outer` that contains it.

    If `limited`, regions that overlap in too many ways are bad input.
    """
    budget = budget or Budget()
    offsets, slots = outer.incidence
    degrees = np.diff(offsets)
    keys = degrees[inner.scope_variables] * inner.variable_count + inner.scope_variables
    counts, rarest = np.divmod(np.minimum.reduceat(keys, inner.scope_offsets[:-1]), inner.variable_count)
    if limited:
        _require_few(np.dot(counts, inner.arities), outer)
    found = []
    for run in in_runs(np.arange(inner.factor_count), counts * inner.arities, CANDIDATES_PER_RUN):
        budget.require()
        small = np.repeat(run, counts[run])
        large = outer.slot_factors[slots[ranges(offsets[rarest[run]], counts[run])]]
        pairs = np.stack([small, large])[:, inner.arities[small] <= outer.arities[large]]
        found.append(pairs[:, lie_inside(inner, pairs[0], outer, pairs[1])])
    small, large = np.hstack(found)
    return small, large


def nested_arcs(layout: Layout, budget: Budget | None = None) -> tuple[Ints, Ints]:
    """An arc from each factor of a `FactorGraph` to each of the largest factors inside it."""
    count, first = layout.factor_count, layout.variable_count
    to_variables = layout.slot_factors[first:], layout.scope_variables[first:]
    wide = np.flatnonzero(layout.arities > 2)
    if not len(wide):
        return to_variables
    small, large = inclusions(layout.only(np.arange(first, count)), layout.only(wide), budget, limited=False)
    strict = layout.arities[first + small] < layout.arities[wide[large]]
    parents, children = wide[large[strict]], first + small[strict]
    keys = np.sort(np.append(parents * count + children, to_variables[0] * count + to_variables[1]))
    starts = np.searchsorted(keys, np.arange(count + 1) * count)
    degrees = np.diff(starts)[children]
    implied = np.repeat(parents, degrees) * count + keys[ranges(starts[children], degrees)] % count
    return np.divmod(np.delete(keys, np.searchsorted(keys, implied)), count)


def supersets(family: Layout, budget: Budget | None = None) -> "scipy.sparse.csr_array":
    """[r, s] is true where set s strictly contains set r."""
    small, large = inclusions(family, family, budget)
    strict = family.arities[small] < family.arities[large]
    return relation(small[strict], large[strict], family.factor_count)


def maximal(family: Layout, budget: Budget | None = None) -> Layout:
    family = distinct(family)
    return family.only(np.flatnonzero(np.diff(supersets(family, budget).indptr) == 0))


def pairs_of(matrix: "scipy.sparse.csr_array") -> tuple[Ints, Ints]:
    rows, columns = matrix.nonzero()
    return rows.astype(np.int64), columns.astype(np.int64)


def intersections(family: Layout, first: Ints, second: Ints) -> Layout:
    pairs = owners_of(family.arities[first])
    variables = family.scope_variables[family.slots_of(first)]
    shared = slots_holding(family, second[pairs], variables) >= 0
    arities = np.bincount(pairs[shared], minlength=len(first))
    return Layout(family.cardinalities, offsets_of(arities), variables[shared])


def closed_under_intersection(family: Layout, budget: Budget) -> Layout:
    count = -1
    family = distinct(family)
    while family.factor_count > count:
        count = family.factor_count
        pairs = _overlapping(family, budget)
        budget.require()
        found = intersections(family, *pairs)
        budget.require()
        family = distinct(joined(family, found))
    # What remains are single variables whose regions have nothing else in common.
    degrees = np.bincount(family.scope_variables, minlength=family.variable_count)
    shared = singletons(family.cardinalities, np.flatnonzero(degrees > 1))
    small, large = inclusions(shared, family, budget)
    has_least = np.diff(supersets(family, budget).indptr)[large] == degrees[shared.scope_variables[small]] - 1
    return distinct(joined(family, shared.only(np.setdiff1d(small, small[has_least]))))


def loops(family: Layout, longest: int, budget: Budget) -> Layout:
    """The variables of each cycle, of length 3 to `longest`, in the graph that joins those sharing a set.

    Each cycle is followed from its vertex of greatest degree (Chiba and Nishizeki 1985), so hubs are cheap.
    """
    members = _incidence(family, np.arange(len(family.scope_variables)))
    adjacent = (members.T @ members).tocsr()
    degrees = np.diff(adjacent.indptr).astype(np.int64)
    ranks = np.argsort(np.argsort(degrees, kind="stable"))
    found = family.only(ranks[:0])
    paths = np.arange(family.variable_count)[:, None]
    for length in range(2, min(longest, MAX_ARITY) + 1):
        counts = degrees[paths[:, -1]]
        _require_room(counts.sum() * length, family, budget)
        ends = adjacent.indices[ranges(adjacent.indptr[paths[:, -1]], counts)]
        paths = np.repeat(paths, counts, axis=0)
        onward = (ranks[ends] < ranks[paths[:, 0]]) & (paths != ends[:, None]).all(axis=1)
        paths = np.column_stack([paths[onward], ends[onward]])
        if not len(paths):
            break
        cycles = paths[adjacent[paths[:, 0], paths[:, -1]] & (paths[:, 1] < paths[:, -1])]
        found = found.extended(np.full(len(cycles), length), np.sort(cycles).ravel())
    return found


def _overlapping(family: Layout, budget: Budget) -> tuple[Ints, Ints]:
    """Pairs that include all with two variables in common, found without each set's commonest variable."""
    degrees = np.bincount(family.scope_variables, minlength=family.variable_count)
    every = np.lexsort((degrees[family.scope_variables], family.slot_factors))
    rarer = np.delete(every, family.scope_offsets[1:] - 1)
    candidates = np.dot(degrees[family.scope_variables[rarer]], family.arities[family.slot_factors[rarer]])
    _require_room(candidates, family, budget)
    first, second = pairs_of(_incidence(family, rarer) @ _incidence(family, every).T)
    return first[first < second], second[first < second]


def _incidence(family: Layout, slots: Ints) -> "scipy.sparse.csr_array":
    variables = family.scope_variables[slots]
    return relation(family.slot_factors[slots], variables, family.factor_count, family.variable_count)


def _require_room(candidates: int, family: Layout, budget: Budget) -> None:
    _require_few(candidates, family)
    budget.require(BYTES_PER_CANDIDATE * candidates)


def _require_few(candidates: int, family: Layout) -> None:
    limit = MAX_CANDIDATES + CANDIDATES_PER_SLOT * len(family.scope_variables)
    if candidates > limit:
        raise InputError(
            f"the regions overlap in too many ways ({candidates:,} to try; the limit is {limit:,}):"
            " use shorter loops, or bethe"
        )
