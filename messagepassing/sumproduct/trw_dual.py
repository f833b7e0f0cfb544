"""The dual of the tree-reweighted free energy with cycle inequalities, minimised by L-BFGS.

For any messages δ and multipliers λ ≥ 0, let θ' be θ shifted by δ, plus λ times the slacks. Then

    V ≤ D(δ, λ) = Σ_T w_T · V(θ'_v for the variables, θ'_f / ρ_f for the couplings of forest T).

D is smooth and convex once maxima are softened, so a quasi-Newton method minimises it. That does not slow
down at strong couplings as tree-reweighted message passing does (Jancsary and Matz 2011).
"""

import math

import numpy as np
import scipy  # its modules load on use

from messagepassing.arrays import Bools, Floats
from messagepassing.budget import Budget
from messagepassing.consistency import Consistency
from messagepassing.cycles import ProjectionGraph, nearby_cycles
from messagepassing.cycles.pool import CutPool
from messagepassing.graph import FactorGraph
from messagepassing.regions.forests import Forests, tractable_forest
from messagepassing.sumproduct.forest_passes import ForestPasses
from messagepassing.tables import entropies

TOLERANCE = 1e-7  # on each constraint
CORRECTIONS = 5  # that L-BFGS remembers


class TrwDual:
    """A point (δ, λ, w) of the dual: `messages`, the multipliers of `cuts`, and `forests`."""

    def __init__(self, graph: FactorGraph, maximised: Bools, forests: Forests) -> None:
        self.graph, self.maximised, self.forests = graph, maximised, forests
        self.consistency = Consistency.of(graph)
        self.projection = ProjectionGraph(graph.layout)
        self.passes = ForestPasses(graph.layout, maximised, forests)
        self.messages = np.zeros(self.consistency.agreement.shape[0])
        self.cuts = CutPool()
        self.beliefs = np.zeros(graph.layout.entry_count)
        self.reweightings = 0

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
            value, self.beliefs = self.passes.evaluate(graph.theta + columns @ point, temperature)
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
        self.forests = self.forests.towards(forest, 2 / (7 + self.reweightings))
        self.passes = ForestPasses(layout, self.maximised, self.forests)
