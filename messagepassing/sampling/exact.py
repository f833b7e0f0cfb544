"""Independent samples from the exact posterior, by bucket elimination and a pass back (Dawid 1992)."""

import math
import operator
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.barren import barren_slots
from messagepassing.budget import Budget, OverBudget
from messagepassing.elimination import bucket_tree, eliminate, elimination_order
from messagepassing.elimination.bucket_elimination import TRIES
from messagepassing.errors import InputError
from messagepassing.formats import PathLike, as_evidence
from messagepassing.graph import FactorGraph
from messagepassing.likelihoods import Likelihoods, weighted
from messagepassing.model import Evidence, Model
from messagepassing.objectives import require_no_cutoff

CLIQUE_BYTES = 48  # for each entry of each clique: its value, its belief, its cumulative sum, and copies
BLOCK_STATES = 2**22  # samples are drawn in blocks of about this many states
MOST_REJECTION = 3.0  # in logs: of the samples of barren variables, at least one in 20 is accepted


class Conditional(NamedTuple):
    """A variable's distribution given others, which are drawn before it."""

    variable: int
    given: Ints
    cumulative: Floats  # an axis for each of those given, then one for the variable
    acceptance: Floats | None = None  # each row's log-sum less the greatest, if it is a barren variable's


def sample(
    model: Model | PathLike,
    count: int,
    *,
    evidence: Evidence | PathLike | None = None,
    likelihood: Likelihoods | None = None,
    seed: int = 0,
    time_limit: float = math.inf,
    memory: int | str | None = None,
) -> Ints:
    """Independent samples from the posterior: a row for each, with the index of each variable's state.

    They are exact up to floating point. A Bayesian network costs only as much as the evidence's ancestors.
    """
    model, budget = weighted(model, likelihood), Budget.of(time_limit, memory)
    require_no_cutoff(model, "sampling")
    count, rng = _natural(count, "the count"), np.random.default_rng(_natural(seed, "the seed"))
    observed, width = as_evidence(model, evidence), len(model.cardinalities)
    graph, way_back = FactorGraph.of(model, observed, summing=True, budget=budget)
    try:
        budget.require(8 * count * width)
        steps = conditionals(graph, budget)
        samples, filled = np.empty((count, width), np.int64), 0
        block = max(1, BLOCK_STATES // max(graph.layout.state_count, 1))
        while filled < count:
            drawn = draw(steps, min(block, count - filled), rng, budget)
            samples[filled : filled + len(drawn)] = drawn[:, :width] + way_back.first_states[:width]
            filled += len(drawn)
    except OverBudget as error:
        raise InputError(f"cannot draw {count:,} exact samples from this model: {error}") from None
    return samples


def conditionals(graph: FactorGraph, budget: Budget) -> list[Conditional]:
    """One for each variable, in the order in which they are drawn."""
    layout = graph.layout
    spread = MOST_REJECTION / (1 + layout.factor_count)
    slots = barren_slots(graph, np.zeros(layout.variable_count, bool), spread)
    barren = layout.scope_variables[slots]
    others = np.delete(np.arange(layout.factor_count), layout.slot_factors[slots])
    core = FactorGraph(layout.only(others), graph.theta[layout.entries_of(others)], graph.constant)
    skipped = set(barren.tolist())
    steps = [step for step in _by_elimination(core, budget) if step.variable not in skipped]
    return steps + [_of_barren(graph, slot) for slot in slots[::-1]]


def _by_elimination(graph: FactorGraph, budget: Budget) -> list[Conditional]:
    """Each bucket's clique is added as a factor of zeros, whose belief then is the clique's marginal."""
    layout = graph.layout
    order = elimination_order(layout, tries=TRIES, budget=budget.fraction(1 / 4))
    if order.log_total > math.log2(max(budget.memory / CLIQUE_BYTES, 1)):
        raise OverBudget(f"it is too wide, with a table of 2^{order.log_largest:.0f} entries")
    buckets = bucket_tree(layout, order).buckets
    messages = buckets.layout.only(buckets.messages)
    cliques = np.insert(messages.scope_variables, messages.scope_offsets[1:], order.variables)
    wide = layout.extended(messages.arities + 1, cliques)
    theta = np.append(graph.theta, np.zeros(wide.entry_count - layout.entry_count))
    tree = bucket_tree(wide, order)
    beliefs = eliminate(FactorGraph(wide, theta, graph.constant), tree, None, True, budget).factor_beliefs
    if beliefs is None:
        raise InputError(
            "there is nothing to sample: every assignment that fits the evidence has weight zero"
        )
    steps = []
    for clique in reversed(range(layout.factor_count, wide.factor_count)):
        scope = wide.scope(clique)
        steps.append(Conditional(int(scope[-1]), scope[:-1], wide.table(beliefs, clique).cumsum(-1)))
    return steps


def _of_barren(graph: FactorGraph, slot: int) -> Conditional:
    """Its rows are normalised to draw from, and rejection makes up for their different sums."""
    layout = graph.layout
    factor, variable = layout.slot_factors[slot], int(layout.scope_variables[slot])
    axis = slot - layout.scope_offsets[factor]
    logs = np.moveaxis(layout.table(graph.theta, factor), axis, -1) + layout.table(graph.theta, variable)
    sums = np.logaddexp.reduce(logs, axis=-1)
    cumulative = np.exp(logs - sums[..., None]).cumsum(-1)
    return Conditional(variable, np.delete(layout.scope(factor), axis), cumulative, sums - sums.max())


def draw(steps: list[Conditional], count: int, rng: np.random.Generator, budget: Budget) -> Ints:
    """Those of `count` proposals that are accepted. A state of weight zero is never drawn."""
    states, acceptance = np.zeros((len(steps), count), np.int64), np.zeros(count)
    for step in steps:
        budget.require()
        given = tuple(states[step.given])
        rows = step.cumulative[given]
        points = (1 - rng.random(count)) * rows[..., -1]
        states[step.variable] = np.count_nonzero((rows < points[:, None]) | (rows == 0), axis=1)
        if step.acceptance is not None:
            acceptance += step.acceptance[given]
    return states.T[rng.random(count) < np.exp(acceptance)]


def _natural(value: int, what: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 0:
        raise InputError(f"{what} must be a whole number, 0 or more, not {value!r:.40}")
    return operator.index(value)
