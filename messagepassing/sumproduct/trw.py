"""Tree-reweighted belief propagation (Wainwright, Jaakkola and Willsky 2005)."""

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.budget import Budget
from messagepassing.errors import InputError
from messagepassing.graph import FactorGraph
from messagepassing.inference import Settings
from messagepassing.regions.constructions import bethe
from messagepassing.regions.forests import Forests, checked_forests, greedy_cover
from messagepassing.sumproduct.gbp import RegionBeliefs, gbp
from messagepassing.sumproduct.trw_dual import TrwDual
from messagepassing.threads import one_blas_thread

OPTIMISING_SHARE = 0.75  # of the time left
ROUND_ITERATIONS = 25  # of L-BFGS; more hardly change the next forest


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
