"""A condition under which belief propagation is a contraction (Mooij and Kappen 2007)."""

from messagepassing import Budget, FactorGraph
from messagepassing.regions import bethe
from polytope.programs import is_acyclic
from polytope.proof.rounding import Balls
from polytope.provers.fixed_points.uniqueness import contraction_weights


def contraction_rate(graph: FactorGraph, budget: Budget) -> float:
    """An estimate from above of the rate. Below 1, BP has one fixed point, and reaches it from any start."""
    if is_acyclic(bethe(graph)):
        return 0.0
    return contraction_weights(graph.layout, Balls.exact(graph.theta), budget)[0]
