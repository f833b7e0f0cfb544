"""Recipes for `substitute`, and for the walks in ratios."""

import numpy as np

from polytope.proof.derivation import Rejected
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.ratio_walks import chain_ratios, localise_ratios, suits_ratios
from polytope.proof.rules.splits import meet
from polytope.proof.rules.substitution import substitute
from polytope.provers.equivalences import substituted
from tests.polytope.proof import recipes


def with_a_function(problem, rng):
    """Any pair table that leaves each state of one variable at most one of the other's."""
    layout = problem.layout
    leaders = np.arange(layout.variable_count)
    for factor in rng.permutation(np.flatnonzero(layout.arities == 2)):
        axes = rng.permutation(2)
        leader, follower = layout.scope(factor)[axes]
        images = layout.table(problem.graph.theta, factor).transpose(axes).argmax(axis=1)
        try:
            return substitute(
                problem, np.where(leaders == follower, leader, leaders), images, np.full(len(images), factor)
            )
        except Rejected:
            continue
    return substitute(problem, leaders, [], [])


def walked(problem, rng):
    if problem.maximised.any() or not suits_ratios(problem):
        return factorwise(problem)
    threshold, states = rng.choice([1, 1e-2, 1e-9]), rng.integers(problem.layout.cardinalities)
    roots = rng.integers(len(states), size=rng.integers(8))
    return meet(problem, localise_ratios(problem, roots, threshold), chain_ratios(problem, states, threshold))


recipes.TRANSFORMATIONS.extend([with_a_function, lambda problem, rng: substituted(problem)])
recipes.ENDINGS.append(walked)
