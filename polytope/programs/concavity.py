"""A region graph's free energy, and whether its counting numbers make it concave."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse, special
from scipy.sparse.csgraph import connected_components

from messagepassing.arrays import Floats
from messagepassing.budget import Budget, OverBudget
from messagepassing.regions.structure import RegionGraph
from polytope.programs.consistency import ones_at

NEGLIGIBLE = 1e-9  # as a counting number


@dataclass(frozen=True, eq=False)
class EntropySplit:
    """Σ_r κ_r H(b_r) = Σ_r own_r H(b_r) + Σ_{p→c} conditional_{pc} H(b_p | b_c) − Σ_r deficit_r H(b_r).

    All the weights are 0 or more, so only the last sum is not concave.
    """

    own: Floats
    conditional: Floats
    deficit: Floats
    strictly_concave: bool

    @property
    def concave(self) -> bool:
        return not self.deficit.any()


def free_energy(regions: RegionGraph, beliefs: Floats) -> float:
    """F(b) = constant + ⟨θ, b⟩ + Σ_r κ_r H(b_r), with 0 · (−inf) = 0."""
    held = beliefs > 0
    entropy = regions.counting[regions.layout.entry_factors] @ special.entr(beliefs)
    return float(regions.graph.constant + regions.theta[held] @ beliefs[held] + entropy)


def is_acyclic(regions: RegionGraph) -> bool:
    """Whether the arcs form a forest, which makes a valid region graph a junction tree."""
    count = regions.layout.factor_count
    trees = connected_components(ones_at(regions.parents, regions.children, (count, count)), directed=False)[
        0
    ]
    return bool(len(regions.parents) + trees == count)


def split_entropy(regions: RegionGraph, budget: Budget | None = None) -> EntropySplit:
    """The split with the least deficit, by a linear program (Pakzad and Anantharam 2002; Heskes 2006).

    It also maximises the least `own` weight of an outer region: if that is positive, and there is no
    deficit, the entropy is strictly concave. Gaining ε costs no deficit or at least ε, so ε/2 never buys any.
    """
    budget = budget or Budget()
    count, arcs = regions.layout.factor_count, np.arange(len(regions.parents))
    shape = (count, len(arcs))
    flows = ones_at(regions.parents, arcs, shape) - ones_at(regions.children, arcs, shape)
    outer = np.bincount(regions.children, minlength=count) == 0
    spending = sparse.hstack([flows, -sparse.eye_array(count), sparse.csr_array(outer[:, None] * 1.0)])
    costs = np.concatenate([np.zeros(len(arcs)), np.ones(count), [-0.5]])
    bounds = np.column_stack([np.zeros(len(costs)), np.where(costs < 0, 1.0, np.inf)])
    options = {"time_limit": budget.seconds_left, "primal_feasibility_tolerance": 1e-10}
    result = optimize.linprog(costs, spending, regions.counting, bounds=bounds, options=options)
    if not result.success:  # the program is feasible and bounded, so only the time limit stops it
        budget.stop()
        raise OverBudget("the time ran out")
    conditional = _cleaned(result.x[: len(arcs)])
    balance = regions.counting - flows @ conditional
    deficit = _cleaned(-balance)
    strict = bool(result.x[-1] > NEGLIGIBLE and not deficit.any())
    return EntropySplit(_cleaned(balance), conditional, deficit, strict)


def _cleaned(weights: Floats) -> Floats:
    return np.where(weights > NEGLIGIBLE, weights, 0.0)
