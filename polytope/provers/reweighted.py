"""Checked tree-reweighted bounds with cycle inequalities, on ln Z and on marginal MAP, without cvxpy."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse

from messagepassing.arrays import Floats
from messagepassing.budget import Budget, OverBudget, clock
from messagepassing.consistency import Consistency
from messagepassing.cycles.inequalities import Cycles
from messagepassing.cycles.projection import MAX_LINKS, ProjectionGraph
from messagepassing.cycles.separation import NEARBY, UNLIMITED, nearby_cycles
from messagepassing.graph import FactorGraph
from messagepassing.model import Model
from messagepassing.regions import Forests
from messagepassing.sumproduct.trw import mutual_information
from polytope.programs.decomposition import Decomposition, tractable_cover, tractable_forest
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.cycles import add_cycles
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.mixtures import mixture
from polytope.proof.rules.shifts import shift
from polytope.proof.rules.splits import join, part
from polytope.provers.ledger import Ledger
from polytope.provers.presolve import presolve, tidy

BYTES_PER_TERM = 400
ITERATIONS = 25  # of L-BFGS in each round
TOLERANCE = 1e-7  # on each constraint
CORRECTIONS = 5  # that L-BFGS remembers
VIOLATION = 0.02  # the least that is worth an inequality
COOLING, COLDEST = 0.7, 0.05  # of the temperature that softens maxima
EXTRA_FORESTS = 30
PATIENCE, LEAST_PROGRESS = 8, 0.005  # stop once so many rounds close less than this share of the gap
CHECKING_SHARE = 0.3  # of the time
WHOLE = 2**40  # the forests' weights become whole shares of this


def prove_by_reweighting(ledger: Ledger, problem: Problem, budget: Budget | None = None) -> Problem:
    """Offer upper bounds until they stop improving or the budget ends.

    Returns the problem with the last multipliers and messages applied. Its value is no lower, and since
    its tables are no longer frustrated, mini-buckets may be much tighter on it than on the original.
    """
    budget = budget or ledger.budget
    try:
        problem = tidy(problem)
        layout = problem.layout
        if layout.factor_count == layout.variable_count or factorwise(problem).upper == -math.inf:
            ledger.offer(factorwise(problem), "table maxima")
            return problem
        budget.require(BYTES_PER_TERM * layout.sizes[layout.slot_factors].sum(dtype=float))
        descent = Descent(problem, tractable_cover(problem.graph, problem.maximised, budget))
        _descend(ledger, descent, budget)
        return descent.reparameterised()
    except OverBudget:
        return problem


def with_multipliers(problem: Problem, cycles: Cycles, multipliers: Floats) -> Problem:
    """The problem plus each inequality's slack times its multiplier."""
    if not (active := multipliers > 0).any():
        return problem
    return add_cycles(problem, *ProjectionGraph(problem.layout).describe(cycles[active]), multipliers[active])


def warm_up() -> None:
    """Compile the kernels that `prove_by_reweighting` uses."""
    triangle = Model.from_tables([2] * 3, [([(0, 1), (1, 2), (0, 2)], 9 - 8 * np.eye(2))])
    graph, summed = FactorGraph.of(triangle)[0], np.zeros(3, bool)
    forests = tractable_cover(graph, summed, Budget())
    beliefs = Decomposition(Consistency.of(graph), summed, forests).evaluate(graph.theta, 1.0)[1]
    projection = ProjectionGraph(graph.layout)
    nearby_cycles(projection.network, projection.cut_probabilities(beliefs), VIOLATION, NEARBY)


@dataclass(eq=False)
class Descent:
    """A point of the dual in `programs.decomposition`. Every such point proves a bound."""

    problem: Problem
    forests: Forests
    temperature: float = 1.0

    def __post_init__(self) -> None:
        self.consistency = Consistency.of(self.problem.graph)
        self.projection = ProjectionGraph(self.problem.layout)
        self.decomposition = Decomposition(self.consistency, self.problem.maximised, self.forests)
        self.messages = np.zeros(self.consistency.agreement.shape[0])
        self.cycles, self.multipliers = Cycles.joined(), np.zeros(0)
        self.beliefs = np.zeros(self.problem.layout.entry_count)

    def minimise(self, iterations: int, budget: Budget) -> float:
        """Lower the dual until no constraint is off by more than TOLERANCE, and return its estimate."""
        graph, count = self.problem.graph, len(self.messages)
        rows, least = -self.consistency.agreement, np.zeros(count)
        if len(self.cycles):
            more_rows, more_least = self.projection.rows(self.cycles)
            rows = sparse.vstack([rows, more_rows], format="csr")
            least = np.append(least, more_least)
        columns = rows.T.tocsr()
        # The dual is unbounded if no beliefs are feasible, and otherwise it stays above this.
        lowest = np.minimum(graph.theta[graph.theta > -np.inf], 0).sum() - 1

        def dual(point: Floats) -> tuple[float, Floats]:
            value, self.beliefs = self.decomposition.evaluate(graph.theta + columns @ point, self.temperature)
            return value - float(least @ point), rows @ self.beliefs - least

        def poll(intermediate_result: optimize.OptimizeResult) -> None:
            if budget.spent or intermediate_result.fun < lowest:
                raise StopIteration

        result = optimize.minimize(
            dual,
            np.append(self.messages, self.multipliers),
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(np.where(np.arange(len(least)) < count, -np.inf, 0), np.inf),
            callback=poll,
            options={"maxiter": iterations, "maxcor": CORRECTIONS, "ftol": 0, "gtol": TOLERANCE},
        )
        self.messages, self.multipliers = result.x[:count], result.x[count:]
        return graph.constant + result.fun if result.fun >= lowest else -math.inf

    def separate(self, reach: int, budget: Budget, violation: float = VIOLATION, spare: float = 0) -> None:
        """Add the inequalities that the beliefs violate. Idle ones go if their slack is spare."""
        cut = self.projection.cut_probabilities(self.beliefs)
        active = (self.multipliers > 0) | (self.cycles.slacks(cut) < spare)
        kept = self.cycles[active]
        found = nearby_cycles(self.projection.network, cut, violation, reach, budget=budget).without(kept)
        self.cycles = Cycles.joined(kept, found)
        self.multipliers = np.append(self.multipliers[active], np.zeros(len(found)))

    def reweight(self, step: float) -> None:
        """A Frank–Wolfe step. The dual's slope in ρ_f is minus the mutual information in f."""
        graph, maximised = self.problem.graph, self.problem.maximised
        forest = tractable_forest(graph, maximised, mutual_information(graph, self.beliefs))
        self.forests = self.forests.towards(forest, step)
        self.decomposition = Decomposition(self.consistency, maximised, self.forests)

    def reparameterised(self) -> Problem:
        problem = with_multipliers(self.problem, self.cycles, self.multipliers)
        return shift(problem, *self.consistency.shift(self.messages))

    def bound(self) -> Bound:
        """What the checker proves from this point, by eliminating each forest."""
        shares = np.maximum(np.rint(WHOLE * self.forests.weights), 1).astype(np.int64)
        split = mixture(self.reparameterised(), shares, self.forests.members.ravel())
        forests = (part(split, index) for index in range(len(shares)))
        return join(*(factorwise(presolve(forest, least_share=0)) for forest in forests))


def _descend(ledger: Ledger, descent: Descent, budget: Budget) -> None:
    """Rounds of descent, each with new inequalities, a lower temperature and, at times, another forest."""
    values: list[float] = []
    checked_at, checking, reweightings, finished = -math.inf, 0.0, 0, False
    while not finished:
        # A check costs as much for each forest, and the last one has to fit in the budget.
        reserve = 1.5 * checking * len(descent.forests.weights)
        working = budget.within(budget.seconds_left - reserve if values else budget.seconds_left / 2)
        values.append(descent.minimise(ITERATIONS, working))
        finished = ledger.done or (working.spent and len(values) > 1) or _stalled(values, ledger.lower)
        if finished or (clock() - checked_at) * CHECKING_SHARE > reserve:
            started, cycles = clock(), int(np.count_nonzero(descent.multipliers))
            label = f"{len(descent.forests.weights)} forests"
            if cycles:
                label += f" and {cycles} cycle inequalities"
            ledger.offer(descent.bound(), label)
            checked_at = clock()
            checking = (clock() - started) / len(descent.forests.weights)
        if finished:
            return
        thorough = len(values) >= 4 and len(values) % 2 == 0
        if descent.projection.link_count <= MAX_LINKS:
            descent.separate(UNLIMITED if thorough else NEARBY, budget.fraction(1 / 8))
        descent.temperature = max(COLDEST, COOLING * descent.temperature)
        if thorough and reweightings < EXTRA_FORESTS:
            reweightings += 1
            descent.reweight(2 / (7 + reweightings))


def _stalled(values: list[float], lower: float) -> bool:
    if not math.isfinite(values[-1]):
        return True
    if len(values) <= PATIENCE:
        return False
    gap = values[-1] - lower if lower > -math.inf else values[0] - values[-1]
    return min(values[:-PATIENCE]) - min(values[-PATIENCE:]) <= LEAST_PROGRESS * abs(gap) + 1e-9
