"""Tree-reweighted belief propagation (Wainwright, Jaakkola and Willsky 2005), and its dual.

For any messages δ and multipliers λ ≥ 0 of cycle inequalities, let θ' be θ shifted by δ, plus λ times the
slacks. Then

    V ≤ D(δ, λ) = Σ_T w_T · V(θ'_v for the variables, θ'_f / ρ_f for the couplings of forest T).

D is smooth and convex once maxima are softened, so L-BFGS minimises it. That does not slow down at strong
couplings as tree-reweighted message passing does (Jancsary and Matz 2011).
"""

import math
from typing import NamedTuple

import numpy as np
import scipy  # its modules load on use

from messagepassing import Budget, FactorGraph, InputError, Layout, Settings
from messagepassing.arrays import Bools, Floats, Ints, offsets_of
from messagepassing.connectivity import breadth_first
from messagepassing.consistency import Consistency
from messagepassing.cycles import ProjectionGraph, nearby_cycles
from messagepassing.cycles.inequalities import CutPool
from messagepassing.kernels import Structure, kernel, structure_of, subroutine
from messagepassing.regions import Forests, bethe, greedy_cover
from messagepassing.regions.forests import checked_forests, tractable_forest
from messagepassing.sumproduct.gbp import RegionBeliefs, gbp
from messagepassing.tables import entropies
from messagepassing.threads import one_blas_thread

OPTIMISING_SHARE = 0.75  # of the time left
ROUND_ITERATIONS = 25  # of L-BFGS; more hardly change the next forest
TOLERANCE = 1e-7  # of the dual, on each constraint
CORRECTIONS = 5  # that L-BFGS remembers
NEGLIGIBLE = -40.0  # exp of less adds nothing to 1
IMPOSSIBLE = -1e300  # stands for −inf where a difference is taken
TINY = 1e-300  # stands for 0 as a divisor


def trw(
    graph: FactorGraph,
    settings: Settings,
    *,
    forests: Forests | None = None,
    optimise: int = 0,
    damping: float | None = None,
    messages: Floats | None = None,
) -> RegionBeliefs:
    """The maximum of the concave free energy whose couplings count as often as they appear in `forests`.

    That maximum is at least ln Z, and `log_z` estimates it. The default forests are the greedy cover.
    `optimise` is a number of rounds of `optimised_forests`.
    """
    forests = greedy_cover(graph) if forests is None else checked_forests(graph, forests)
    if optimise < 0:
        raise InputError(f"the rounds of optimisation must be 0 or more, not {optimise}")
    if optimise and not forests.members.all():
        forests = optimised_forests(graph, forests, optimise, settings.budget.fraction(OPTIMISING_SHARE))
    return gbp(graph, settings, regions=bethe(graph, forests.appearance), damping=damping, messages=messages)


def optimised_forests(graph: FactorGraph, forests: Forests, rounds: int, budget: Budget) -> Forests:
    """The forests with the lowest maximum that Frank–Wolfe steps reach from these."""
    dual = TrwDual(graph, np.zeros(graph.layout.variable_count, bool), forests)
    with one_blas_thread:  # L-BFGS is several times slower on more
        lowest = dual.minimise(ROUND_ITERATIONS, budget)
        while dual.reweightings < rounds and not budget.spent:
            dual.reweight()
            if (value := dual.minimise(ROUND_ITERATIONS, budget)) < lowest:
                lowest, forests = value, dual.forests
    return forests


class TrwDual:
    """A point (δ, λ, w) of the dual: `messages`, the multipliers of `cuts`, and `forests`."""

    def __init__(self, graph: FactorGraph, maximised: Bools, forests: Forests) -> None:
        layout = graph.layout
        self.graph, self.maximised = graph, maximised
        self.consistency = Consistency.of(graph)
        self.projection = ProjectionGraph(layout)
        self.messages = np.zeros(self.consistency.agreement.shape[0])
        self.cuts = CutPool()
        self.beliefs = np.zeros(layout.entry_count)
        self.reweightings = 0
        self.structure = structure_of(layout)
        _, states, places = layout.arc_entries(layout.slot_factors, layout.scope_variables)
        self.work = _PassState(
            starts=offsets_of(layout.sizes[layout.slot_factors]),
            states=states[places],
            temperatures=np.empty(layout.variable_count),
            conditionals=np.empty(layout.entry_count),
            incoming=np.empty(layout.state_count),
            tops=np.empty(layout.state_count),
            sums=np.empty(layout.state_count),
        )
        self._adopt(forests)

    def evaluate(self, theta: Floats, temperature: float) -> tuple[float, Floats]:
        """Σ_T w_T V(θ_T) with maxima softened, and its gradient: the forests' mean belief in each entry."""
        scaled, beliefs = theta * self.scales, np.zeros(len(theta))
        self.work.temperatures[:] = np.where(self.maximised, temperature, 1.0)
        total = 0.0
        for weight, schedule in zip(self.forests.weights, self.schedules, strict=True):
            total += weight * _forest_value(self.structure, self.work, schedule, scaled, weight, beliefs)
        return total, beliefs * self.scales

    def minimise(self, iterations: int, budget: Budget, temperature: float = 1.0) -> float:
        """Lower D over δ and λ, with maxima softened by the temperature, and return its estimate."""
        graph, count = self.graph, len(self.messages)
        rows, least = -self.consistency.agreement, np.zeros(count)
        bounds = None  # SciPy reads bounds one by one, which on a large model takes seconds
        if len(self.cuts):
            cycle_rows, cycle_least = self.projection.rows(self.cuts.cycles)
            rows = scipy.sparse.vstack([rows, cycle_rows], format="csr")
            least = np.append(least, cycle_least)
            bounds = [(None, None)] * count + [(0, None)] * len(self.cuts)
        columns = rows.T.tocsr()
        # The dual is unbounded if no beliefs are feasible, and otherwise it stays above this.
        lowest = np.minimum(graph.theta[graph.theta > -np.inf], 0).sum() - 1

        def dual(point: Floats) -> tuple[float, Floats]:
            value, self.beliefs = self.evaluate(graph.theta + columns @ point, temperature)
            return value - float(least @ point), rows @ self.beliefs - least

        def poll(intermediate_result: scipy.optimize.OptimizeResult) -> None:
            if budget.spent or intermediate_result.fun < lowest:
                raise StopIteration

        start = np.append(self.messages, self.cuts.multipliers)
        if budget.spent:
            return graph.constant + dual(start)[0]
        options = {"maxiter": iterations, "maxcor": CORRECTIONS, "ftol": 0, "gtol": TOLERANCE}
        result = scipy.optimize.minimize(
            dual, start, jac=True, method="L-BFGS-B", bounds=bounds, callback=poll, options=options
        )
        self.messages = result.x[:count]
        self.cuts = self.cuts.priced(result.x[count:])
        return graph.constant + result.fun if result.fun >= lowest else -math.inf

    def separate(self, reach: int, violation: float, budget: Budget, spare: float = 0) -> None:
        """Add inequalities that the beliefs violate, and drop idle ones whose slack is at least `spare`."""
        cut = self.projection.cut_probabilities(self.beliefs)
        kept = self.cuts[(self.cuts.multipliers > 0) | (self.cuts.cycles.slacks(cut) < spare)]
        self.cuts = kept.plus(nearby_cycles(self.projection.network, cut, violation, reach, budget=budget))

    def reweight(self) -> None:
        """A Frank–Wolfe step in w. D's slope in ρ_f is minus the mutual information Σ_v H(b_v) − H(b_f)."""
        layout = self.graph.layout
        couplings, variables = self.graph.arcs
        entropy = entropies(layout, self.beliefs)
        information = np.bincount(couplings, entropy[variables], len(entropy)) - entropy
        forest = tractable_forest(self.graph, self.maximised, information[layout.variable_count :])
        self.reweightings += 1
        # The usual step is 2 / (2 + k). Starting shorter keeps most of the first cover.
        self._adopt(self.forests.towards(forest, 2 / (7 + self.reweightings)))

    def _adopt(self, forests: Forests) -> None:
        layout = self.graph.layout
        self.forests = forests
        self.schedules = [_leaves_first(layout, self.maximised, forest) for forest in forests.members]
        self.scales = np.append(np.ones(layout.variable_count), 1 / forests.appearance)[layout.entry_factors]


class _PassState(NamedTuple):
    """At entry k of its factor, the variable of slot s is in the flat state states[starts[s] + k]."""

    starts: Ints
    states: Ints
    temperatures: Floats  # for each variable
    conditionals: Floats  # p(entry | the state of the variable that faces the root)
    incoming: Floats  # for each state: its subtree's value on the way up, its marginal on the way down
    tops: Floats  # for each state: the largest score of the entries that select it
    sums: Floats  # and their total weight, relative to that


def _leaves_first(layout: Layout, maximised: Bools, forest: Bools) -> Ints:
    """The slot that faces the root in each coupling, children first; then the own slot of each root.

    A root is a maximised variable where its tree has one.
    """
    count, top = layout.variable_count, layout.factor_count
    slots = layout.slots_of(count + np.flatnonzero(forest))
    factors, variables = layout.slot_factors[slots], layout.scope_variables[slots]
    order, parents = breadth_first(factors, variables, top, np.argsort(~maximised, kind="stable"))
    upward = np.full(top, -1)
    facing = parents[factors] == variables
    upward[factors[facing]] = slots[facing]
    schedule = upward[order[::-1]]
    return np.append(schedule[schedule >= 0], order[parents[order] == top])


@kernel
def _forest_value(
    structure: Structure, work: _PassState, schedule: Ints, theta: Floats, weight: float, beliefs: Floats
) -> float:
    """V of one forest. Adds `weight` times its marginals to `beliefs`."""
    count, value = len(work.temperatures), 0.0
    for state in range(len(work.incoming)):
        work.incoming[state] = theta[state]
    for slot in schedule:
        if slot < count:
            value += _close_root(structure, work, slot, weight)
        else:
            _send_up(structure, work, slot, _gather(structure, work, slot, theta))
    for step in range(len(schedule) - 1, -1, -1):
        if schedule[step] >= count:
            _send_down(structure, work, schedule[step], beliefs)
    for state in range(len(work.incoming)):
        beliefs[state] += work.incoming[state]
    return value


@subroutine
def _gather(structure: Structure, work: _PassState, slot: int, theta: Floats) -> float:
    """Move the children's values into the coupling's table, and return the highest of their temperatures."""
    factor, temperature = structure.slot_factors[slot], 0.0
    first, end = structure.table_offsets[factor], structure.table_offsets[factor + 1]
    for entry in range(first, end):
        work.conditionals[entry] = theta[entry]
    for other in range(structure.scope_offsets[factor], structure.scope_offsets[factor + 1]):
        if other != slot:
            child = structure.scope_variables[other]
            temperature = max(temperature, work.temperatures[child])
            for place in range(end - first):
                work.conditionals[first + place] += work.incoming[work.states[work.starts[other] + place]]
            for state in range(structure.state_offsets[child], structure.state_offsets[child + 1]):
                work.incoming[state] = 0.0
    return temperature


@subroutine
def _send_up(structure: Structure, work: _PassState, slot: int, temperature: float) -> None:
    """Add the table's soft maximum to each state of the parent, and leave the conditionals in its place."""
    factor, parent, start = structure.slot_factors[slot], structure.scope_variables[slot], work.starts[slot]
    first, size = structure.table_offsets[factor], work.starts[slot + 1] - start
    for state in range(structure.state_offsets[parent], structure.state_offsets[parent + 1]):
        work.tops[state], work.sums[state] = IMPOSSIBLE, TINY
    for place in range(size):
        state = work.states[start + place]
        work.tops[state] = max(work.tops[state], work.conditionals[first + place])
    for place in range(size):
        state = work.states[start + place]
        below = (work.conditionals[first + place] - work.tops[state]) / temperature
        work.conditionals[first + place] = 0.0
        if below >= NEGLIGIBLE:
            work.conditionals[first + place] = np.exp(below) if below < 0 else 1.0
            work.sums[state] += work.conditionals[first + place]
    for place in range(size):
        work.conditionals[first + place] /= work.sums[work.states[start + place]]
    for state in range(structure.state_offsets[parent], structure.state_offsets[parent + 1]):
        work.incoming[state] += work.tops[state] + temperature * np.log(work.sums[state])


@subroutine
def _close_root(structure: Structure, work: _PassState, root: int, weight: float) -> float:
    """The value of the root's tree. Leaves its weighted marginal in place of its states' values."""
    first, end = structure.state_offsets[root], structure.state_offsets[root + 1]
    top, total = IMPOSSIBLE, TINY
    for state in range(first, end):
        top = max(top, work.incoming[state])
    for state in range(first, end):
        work.incoming[state] = np.exp((work.incoming[state] - top) / work.temperatures[root])
        total += work.incoming[state]
    for state in range(first, end):
        work.incoming[state] *= weight / total
    return top + work.temperatures[root] * np.log(total)


@subroutine
def _send_down(structure: Structure, work: _PassState, slot: int, beliefs: Floats) -> None:
    """From the parent's marginal, the coupling's and its children's."""
    factor = structure.slot_factors[slot]
    first = structure.table_offsets[factor]
    for place in range(structure.table_offsets[factor + 1] - first):
        mass = work.conditionals[first + place] * work.incoming[work.states[work.starts[slot] + place]]
        beliefs[first + place] += mass
        for other in range(structure.scope_offsets[factor], structure.scope_offsets[factor + 1]):
            if other != slot:
                work.incoming[work.states[work.starts[other] + place]] += mass
