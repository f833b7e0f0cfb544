"""Tree-reweighted belief propagation (Wainwright, Jaakkola and Willsky 2005)."""

from dataclasses import replace

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.errors import InputError
from messagepassing.graph import FactorGraph
from messagepassing.inference import Settings, Stop
from messagepassing.regions.constructions import bethe
from messagepassing.regions.forests import Forests, checked_forests, greedy_cover, heaviest_forest
from messagepassing.sumproduct.gbp import RegionBeliefs, gbp
from messagepassing.tables import entropies

OPTIMISING_SHARE = 0.75  # of the time left
FIRST_STEP = 0.3
LEAST_GAP = 1e-6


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
    forests = optimised_forests(graph, settings, optimise, forests)
    return gbp(graph, settings, regions=bethe(graph, forests.appearance), damping=damping, messages=messages)


def optimised_forests(
    graph: FactorGraph, settings: Settings, rounds: int = 20, start: Forests | None = None
) -> Forests:
    """Lower the tree-reweighted maximum by Frank–Wolfe steps, within a share of the time left.

    Its slope in ρ_f is minus the mutual information in f, so steps go towards the most informative forest.
    """
    forests = greedy_cover(graph) if start is None else checked_forests(graph, start)
    if rounds < 0:
        raise InputError(f"the rounds of optimisation must be 0 or more, not {rounds}")
    if rounds == 0:
        return forests
    settings = replace(settings, budget=settings.budget.fraction(OPTIMISING_SHARE))
    best, step = trw(graph, settings, forests=forests), FIRST_STEP
    for _ in range(rounds):
        if best.factor_beliefs is None or best.log_z is None or settings.budget.spent:
            break
        information = mutual_information(graph, best.factor_beliefs)
        forest = heaviest_forest(graph, information)
        if information @ (forest - forests.appearance) < LEAST_GAP:
            break
        moved = forests.towards(forest, step)
        trial = trw(graph, settings, forests=moved, messages=best.messages)
        if trial.stop is not Stop.TIME_LIMIT and trial.log_z is not None and trial.log_z < best.log_z:
            best, forests = trial, moved
        else:
            step /= 2
    return forests


def mutual_information(graph: FactorGraph, beliefs: Floats) -> Floats:
    """Σ_v H(b_v) − H(b_f) for each coupling."""
    entropy, (couplings, variables) = entropies(graph.layout, beliefs), graph.arcs
    return (np.bincount(couplings, entropy[variables], len(entropy)) - entropy)[graph.layout.variable_count :]
