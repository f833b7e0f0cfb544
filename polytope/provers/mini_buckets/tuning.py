"""Optimise the shifts and weights of a plan, and hand them to the checker."""

from __future__ import annotations

import numpy as np

from messagepassing.arrays import Floats, Ints, in_runs, offsets_of, owners_of
from messagepassing.tables import maxima
from polytope.proof.derivation import Problem
from polytope.proof.rules.buckets import WHOLE, Elimination, mini_buckets
from polytope.proof.rules.entropy import neglect
from polytope.provers.mini_buckets.plans import Plan
from polytope.provers.mini_buckets.sweeps import INNER_RUN, SUM_DEPTH, Scopes, State, Wiring, sweep

ENTRIES_PER_CALL = 2_000_000
LEAST_WEIGHT = 0.05  # as a share of an equal weight
TEMPERATURE = 1.0  # of the maximised variables' beliefs, as summed variables see them
WEIGHT_STEP = 1.0
PENALTY = 1e5  # the least depth, below a table's maximum, whose rounding errors matter


def neglecting_penalties(problem: Problem) -> Problem:
    """Make zeros of huge penalties, such as −1e30, whose rounding errors would swamp the other entries."""
    layout, theta = problem.layout, problem.graph.theta
    tops = maxima(layout, theta)[layout.entry_factors]
    depths = tops[theta > -np.inf] - theta[theta > -np.inf]
    if depths.max(initial=0) < PENALTY:
        return problem
    depths.sort()
    outweighed = np.cumsum(np.append(0, depths[:-1])) + layout.state_count
    penalties = depths[depths > np.maximum(4 * outweighed, PENALTY)]
    return neglect(problem, penalties[0] / 2) if len(penalties) else problem


def even_weights(plan: Plan) -> Floats:
    return 1 / np.diff(plan.firsts)[plan.steps]


def checked(
    problem: Problem, plan: Plan, weights: Floats | None = None, shifts: Floats | None = None
) -> Elimination:
    """The checker's elimination. The first member of each match gives up what the others gain."""
    layout, leaders = plan.layout, plan.first_shift + plan.match_shifts[:-1]
    gainers = np.setdiff1d(np.arange(plan.first_shift, len(plan.homes)), leaders)
    losers = leaders[owners_of(np.diff(plan.match_shifts) - 1)]
    weights = even_weights(plan) if weights is None else weights
    places = layout.entries_of(gainers) - layout.table_offsets[plan.first_shift]
    shares = np.floor(weights * WHOLE).astype(np.int64)
    shares[shares == 0] = 1
    heaviest = np.lexsort((-weights, plan.steps))[plan.firsts[:-1]]
    shares[heaviest] += WHOLE - np.add.reduceat(shares, plan.firsts[:-1])
    return mini_buckets(
        problem,
        plan.order[plan.steps],
        shares,
        plan.homes[: plan.first_shift],
        np.column_stack([plan.homes[gainers], plan.homes[losers]]).ravel(),
        layout.arities[gainers],
        np.argsort(plan.order)[layout.scope_variables[layout.slots_of(gainers)]],
        np.zeros(len(places)) if shifts is None else shifts[places],
    )


class Tuner:
    """Each `improve` is a pass back and one forwards. `value`, `weights` and `shifts` are the best yet."""

    def __init__(self, problem: Problem, plan: Plan, weights: Floats | None = None) -> None:
        layout, theta, budget = plan.layout, problem.graph.theta, problem.budget
        self.problem, self.plan = problem, plan
        self._step_sizes = np.add.reduceat(plan.sizes, plan.firsts[:-1])
        stored = layout.table_offsets[len(plan.homes)]
        budget.require(8 * (2 * stored + self._step_sizes.max()))
        places = plan.sizes.max() // INNER_RUN + INNER_RUN * layout.cardinalities.max() + 2
        self._scopes = Scopes(
            layout.cardinalities,
            layout.scope_offsets,
            layout.scope_variables,
            layout.table_offsets,
            np.zeros(layout.variable_count, np.int64),
            np.zeros(places, np.int64),
        )
        listening = np.zeros(len(plan.homes), bool)
        listening[plan.first_message : plan.first_shift] = ~plan.exact[plan.steps]
        self._maximised = problem.maximised[plan.order[plan.steps]]
        finite = theta[theta > -np.inf]
        self._wiring = Wiring(
            plan.firsts,
            plan.homes,
            plan.step_matches,
            plan.first_shift + plan.match_shifts,
            offsets_of(np.bincount(plan.homes, minlength=plan.count + 1)),
            np.argsort(plan.homes, kind="stable"),
            listening,
            self._maximised,
            plan.first_message,
            SUM_DEPTH + 2 * float(np.ptp(finite) if len(finite) else 0) / TEMPERATURE,
        )
        self.weights = even_weights(plan) if weights is None else weights
        self._state = State(
            values=np.zeros(stored),
            contexts=np.zeros(stored),
            moves=np.zeros(stored),
            rates=np.zeros(stored),
            weights=np.where(self._maximised, TEMPERATURE, self.weights),
            entropies=np.zeros(plan.count),
            joints=np.empty(self._step_sizes.max()),
        )
        self._state.values[: len(theta)] = theta
        shifts = slice(layout.table_offsets[plan.first_shift], None)
        self._shifts, self._state.rates[shifts] = self._state.values[shifts], 1.0
        self._roots = layout.table_offsets[np.flatnonzero(plan.homes == plan.count)]
        self.value = self._forwards(np.arange(len(plan.order)))
        self.shifts = self._shifts.copy()

    def improve(self) -> None:
        steps = np.flatnonzero(~self.plan.exact)
        self._sweep(steps[::-1].copy(), False)
        self._reweigh()
        value = self._forwards(steps)
        if value < self.value:
            self.value, self.shifts = value, self._shifts.copy()
            self.weights = np.where(self._maximised, self.weights, self._state.weights)

    def _reweigh(self) -> None:
        """The bound's slope in a weight is that mini-bucket's conditional entropy."""
        plan, weights, entropies = self.plan, self._state.weights, self._state.entropies
        lowest = np.minimum.reduceat(entropies, plan.firsts[:-1])[plan.steps]
        moved = weights * np.exp(-WEIGHT_STEP * (entropies - lowest))
        moved = np.maximum(moved, LEAST_WEIGHT * even_weights(plan))
        moved /= np.add.reduceat(moved, plan.firsts[:-1])[plan.steps]
        weights[:] = np.where(self._maximised, weights, moved)

    def _forwards(self, steps: Ints) -> float:
        self._sweep(steps, True)
        return self.problem.graph.constant + float(self._state.values[self._roots].sum())

    def _sweep(self, steps: Ints, forwards: bool) -> None:
        for run in in_runs(steps, self._step_sizes[steps] + INNER_RUN, ENTRIES_PER_CALL):
            self.problem.budget.require()
            sweep(self._scopes, self._wiring, self._state, run, forwards)
