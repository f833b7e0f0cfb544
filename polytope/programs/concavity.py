"""A region graph's free energy, and whether its counting numbers make it concave."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, sparse
from scipy.sparse.csgraph import breadth_first_order

from messagepassing import Budget, FactorGraph, tables
from messagepassing.arrays import Bools, Floats
from messagepassing.connectivity import components, relation
from messagepassing.regions import RegionGraph, bethe
from messagepassing.speeds import speeds

NEGLIGIBLE = 1e-9  # as a counting number
SETUP_READS = 200  # for each column, before the solver iterates
FLOW_OPTIONS = {"presolve": False, "primal_feasibility_tolerance": NEGLIGIBLE / 10}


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
    value = tables.free_energy(regions.layout, regions.theta, regions.counting, beliefs)
    return regions.graph.constant + value


def hybrid_regions(graph: FactorGraph, maximised: Bools) -> RegionGraph:
    """The marginal-MAP objective of Jiang, Rai and Daumé (2011, supplement, equation 7) as counting numbers.

    ⟨θ, b⟩ + Σ_{summed v} H(b_v) − Σ_f I(b_f), over the couplings f that have a summed variable, where
    I(b_f) = Σ_{v in f} H(b_v) − H(b_f).
    """
    layout, count = graph.layout, graph.layout.variable_count
    has_sum = np.bincount(layout.slot_factors, ~maximised[layout.scope_variables])[count:] > 0
    regions = bethe(graph, has_sum.astype(np.float64))
    return replace(regions, counting=regions.counting - np.append(maximised, np.zeros(len(has_sum))))


def is_acyclic(regions: RegionGraph) -> bool:
    """Whether the arcs form a forest, which makes a valid region graph a junction tree."""
    count = regions.layout.factor_count
    trees = components(regions.parents, regions.children, count).max(initial=-1) + 1
    return bool(len(regions.parents) + trees == count)


def split_entropy(regions: RegionGraph, budget: Budget | None = None) -> EntropySplit:
    """The split with the least deficit, by a linear program (Pakzad and Anantharam 2002; Heskes 2006).

    min Σ deficit  subject to  flows @ conditional − deficit ≤ κ,  conditional ≥ 0,  deficit ≥ 0.
    """
    budget = budget or Budget()
    count = regions.layout.factor_count
    unit = sparse.eye_array(count, format="csc")
    flows = unit[:, regions.parents] - unit[:, regions.children]  # what each arc's weight adds to each κ
    conditional = np.zeros(len(regions.parents))
    if len(conditional) and regions.counting.min() < 0:
        # HiGHS forgets its time limit if that passes before its first iteration.
        if budget.seconds_left <= SETUP_READS * speeds().entry * (len(conditional) + count):
            raise budget.given_up()
        costs = np.append(conditional, np.ones(count))
        matrix = sparse.hstack([flows, -unit])
        options = {**FLOW_OPTIONS, "time_limit": budget.seconds_left}
        # The interior-point method is ten times faster than the simplex method on these flows.
        result = optimize.linprog(costs, matrix, regions.counting, method="highs-ipm", options=options)
        if not result.success:  # the program is feasible and bounded, so only the time limit stops it
            raise budget.given_up()
        conditional = _cleaned(result.x[: len(conditional)])
    balance = regions.counting - flows @ conditional
    own, deficit = _cleaned(balance), _cleaned(-balance)
    return EntropySplit(own, conditional, deficit, not deficit.any() and _pins_all(regions, own, conditional))


def _pins_all(regions: RegionGraph, own: Floats, conditional: Floats) -> bool:
    """Whether the entropy is strictly concave, since no belief can move along a line on which it is flat.

    An entropy of its own pins a region. So does a pinned parent, or a pinned child that it is conditioned on.
    """
    count, used = len(own), conditional > 0
    pinned = np.concatenate([np.flatnonzero(own), regions.children, regions.parents[used]])
    by = np.concatenate([np.full(np.count_nonzero(own), count), regions.parents, regions.children[used]])
    return len(breadth_first_order(relation(by, pinned, count + 1), count)[0]) == count + 1


def _cleaned(weights: Floats) -> Floats:
    return np.where(weights > NEGLIGIBLE, weights, 0.0)
