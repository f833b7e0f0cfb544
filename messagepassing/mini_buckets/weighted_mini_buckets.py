"""Lower the weighted mini-bucket bound on V(Q) by moving the shifts and weights of a plan.

With weights w_r ≥ 0 that sum to 1, Hölder's inequality lets each mini-bucket r of a variable x be summed
alone:

    ln Σ_x exp Σ_r θ_r  ≤  Σ_r w_r ln Σ_x exp(θ_r / w_r).

Shifts that sum to 0 may be added to the θ_r first. A pass is a list of rows (operation, mini-bucket,
operand), which `moment_matching.perform` runs.
"""

import numpy as np

from messagepassing import Budget, FactorGraph
from messagepassing.arrays import Bools, Floats, Ints, in_runs, offsets_of
from messagepassing.budget import STEPS_PER_CALL
from messagepassing.kernels import structure_of
from messagepassing.mini_buckets import moment_matching as matching
from messagepassing.mini_buckets.plans import Plan

LEAST_WEIGHT = 0.05  # as a share of an equal weight
SHARING_POWER = 0.25  # see `_shares`; the best of 0, 1/4, 1/2 and 1 on pedigrees and grids
# With both maxima and sums, as measured on grids with couplings from ±2 to ±10:
COOLING, COLDEST = 0.92, 0.5  # of the maxima's beliefs; any colder, and every state's max-marginal is high
BOLD_PASSES, CAUTIOUS_RATE = 4, 0.4  # later full moves overshoot, since some weights are small by then
MIXED_WEIGHT_STEP = 3.0  # most weights end near 0 or 1


class WeightedMiniBuckets:
    """Each `improve` is a pass back and one forwards. `value`, `weights` and `shifts` are the best yet."""

    def __init__(
        self, graph: FactorGraph, maximised: Bools, plan: Plan, budget: Budget, weights: Floats | None = None
    ) -> None:
        self.graph, self.plan, self.budget = graph, plan, budget
        self.weights = plan.even_weights if weights is None else weights
        layout = plan.layout
        stored = layout.table_offsets[len(plan.homes)]
        widest_step = np.add.reduceat(plan.sizes, plan.firsts[:-1]).max()
        budget.require(8 * (2 * stored + widest_step))
        starts = offsets_of(plan.sizes)
        is_max = maximised[plan.order[plan.steps]]
        finite = graph.theta[graph.theta > -np.inf]
        places = plan.sizes.max() // matching.INNER_RUN + matching.INNER_RUN * layout.cardinalities.max() + 2
        self._structure = structure_of(layout)
        self._state = matching.Matching(
            plan.homes,
            plan.match_shifts,
            is_max,
            depth=matching.SUM_DEPTH + 2 * float(np.ptp(finite) if len(finite) else 0),
            values=np.zeros(stored),
            contexts=np.zeros(stored),
            moves=np.zeros(stored),
            rates=np.zeros(stored),
            shares=_shares(plan, SHARING_POWER if is_max.all() else 0.0),
            weights=np.where(is_max, 1.0, self.weights),
            entropies=np.zeros(plan.count),
            joints=np.empty(widest_step),
            rooms=starts[:-1] - starts[plan.firsts[plan.steps]],
            sizes=plan.sizes,
            strides=np.zeros(layout.variable_count, np.int64),
            places=np.zeros(places, np.int64),
        )
        self._state.values[: len(graph.theta)] = graph.theta
        self._shifts = slice(layout.table_offsets[plan.first_shift], None)
        self._state.rates[self._shifts] = 1.0
        self._roots = layout.table_offsets[np.flatnonzero(plan.homes == plan.count)]
        forwards, self._backwards = _passes(plan, bool(is_max.all()), budget)
        self._forwards = forwards[~plan.exact[plan.steps[forwards[:, 1]]]]
        self._is_mixed = bool(is_max.any() and not is_max.all())
        self.value = self._value_after(forwards)
        self.shifts = self._state.values[self._shifts].copy()
        self._history = [self.value]  # at first, and after each `improve`

    @property
    def passes(self) -> int:
        """The calls of `improve` so far."""
        return len(self._history) - 1

    def improve(self) -> None:
        if self._is_mixed:
            self._cool()
        self._value_after(self._backwards)
        self._reweigh()
        value = self._value_after(self._forwards)
        if value < self.value:
            self.value = value
            self.shifts = self._state.values[self._shifts].copy()
            self.weights = np.where(self._state.maximised, self.weights, self._state.weights)
        self._history.append(self.value)

    def has_stalled(self, patience: int, share: float, lower: float, least_gain: float = -np.inf) -> bool:
        """Whether the last `patience` passes gained less than a share of the gap, or than `least_gain`.

        The `lower` bound may be far too low, so the gap counts as at most 1 more than all passes gained.
        """
        if self.passes < patience:
            return False
        gap = min(self._history[0] - self.value + 1, self.value - lower)
        gain = self._history[-1 - patience] - self.value
        return gain < max(share * gap, least_gain)

    def _cool(self) -> None:
        """Colder beliefs tighten the bound at the best states of the query, rather than at all of them."""
        state = self._state
        state.weights[state.maximised] = max(COOLING**self.passes, COLDEST)
        if self.passes >= BOLD_PASSES:
            np.minimum(state.rates, CAUTIOUS_RATE, out=state.rates)

    def _reweigh(self) -> None:
        """The bound's slope in a weight is that mini-bucket's conditional entropy."""
        plan, state = self.plan, self._state
        lowest = np.minimum.reduceat(state.entropies, plan.firsts[:-1])[plan.steps]
        step = (MIXED_WEIGHT_STEP if self._is_mixed else 1.0) * (lowest - state.entropies)
        moved = np.maximum(state.weights * np.exp(step), LEAST_WEIGHT * plan.even_weights)
        moved /= np.add.reduceat(moved, plan.firsts[:-1])[plan.steps]
        np.copyto(state.weights, moved, where=~state.maximised)

    def _value_after(self, operations: Ints) -> float:
        costs = self.plan.sizes[operations[:, 1]] + matching.INNER_RUN
        for run in in_runs(operations, costs, STEPS_PER_CALL):
            self.budget.require()
            matching.perform(self._structure, self._state, run)
        return self.graph.constant + float(self._state.values[self._roots].sum())


def _shares(plan: Plan, power: float) -> Floats:
    """Each of the k inexact messages into a mini-bucket takes k^−power of its log-belief as a context.

    For a maximum, a power of 1 is block coordinate descent on the join graph, which never goes uphill but
    stalls early. With 0, every branch corrects the same disagreement, and together they overshoot.
    """
    listeners = plan.messages[~plan.exact[plan.steps]]
    homes = plan.homes[listeners]
    shares = np.ones(len(plan.homes))
    shares[listeners] = np.bincount(homes)[homes].astype(float) ** -power
    return shares


def _passes(plan: Plan, both_ways: bool, budget: Budget) -> tuple[Ints, Ints]:
    """Forwards, each step matches its beliefs and sends its messages. Backwards, it renews their contexts.

    If `both_ways`, it matches its beliefs before that too.
    """
    offsets, inputs = (array.tolist() for array in plan.inputs)
    homes, messages = plan.homes.tolist(), plan.messages.tolist()
    listeners = set(plan.messages[~plan.exact[plan.steps]].tolist())
    forwards: list[int] = []
    backwards: list[list[int]] = []

    def on_tables(kind: int, tables: list[int] | range) -> list[int]:
        return [number for table in tables for number in (kind, homes[table], table)]

    def on_sums(kind: int, buckets: range) -> list[int]:
        operations: list[int] = []
        for bucket in buckets:
            operations += (matching.CLEAR, bucket, messages[bucket])
            operations += on_tables(matching.GATHER, inputs[offsets[bucket] : offsets[bucket + 1]])
            operations += (kind, bucket, messages[bucket])
        return operations

    for step, exact in enumerate(plan.exact):
        budget.require()
        buckets = range(plan.firsts[step], plan.firsts[step + 1])
        believing = [] if exact else on_sums(matching.BELIEVE, buckets)
        held = inputs[offsets[buckets.start] : offsets[buckets.stop]]
        listening = [table for table in held if table in listeners]
        agreeing: list[int] = []
        absorbing: list[int] = []
        for match in range(plan.step_matches[step], plan.step_matches[step + 1]):
            shifts = range(plan.match_shifts[match], plan.match_shifts[match + 1])
            agreeing += absorbing  # each match must see the changes of the one before
            agreeing += on_tables(matching.LISTEN, shifts)
            agreeing += (matching.AVERAGE, buckets.start, match)
            absorbing = on_tables(matching.ABSORB, shifts)
        rematching = agreeing + absorbing if both_ways else []
        backwards.append(believing + rematching + on_tables(matching.LISTEN, listening))
        if len(buckets) > 1:
            forwards += believing + agreeing
        forwards += on_sums(matching.SEND, buckets)
    returning = [number for operations in reversed(backwards) for number in operations]
    return np.array(forwards, np.int64).reshape(-1, 3), np.array(returning, np.int64).reshape(-1, 3)
