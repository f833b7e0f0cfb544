"""Recipes for the rules on dense spins."""

import numpy as np

from polytope.proof.derivation import Rejected
from polytope.proof.rules.alike import count_alike
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.parabolas import parabolas_above, parabolas_below
from polytope.proof.rules.reductions import fix
from polytope.proof.rules.splits import meet
from polytope.proof.spins import suits_spins
from tests.polytope.proof import recipes, recipes_sums


def by_parabolas(problem, rng):
    count, scale = problem.layout.variable_count, rng.choice([0.01, 1, 30])
    upper = parabolas_above(problem, rng.permutation(count), 2.0**-10 + scale * rng.exponential(size=count))
    return meet(
        problem, upper, parabolas_below(problem, rng.permutation(count), scale * rng.normal(size=count))
    )


def by_counts(problem, rng):
    count = problem.layout.variable_count
    groups = np.unique(rng.integers(count, size=count), return_inverse=True)[1]
    return recipes_sums.contracted(count_alike(problem, groups), rng)


def on_spins(problem, rng):
    """Random models are seldom of spins as they stand, so other variables are fixed first."""
    if not suits_spins(problem):
        are_spins = (problem.layout.cardinalities == 2) & ~problem.maximised
        problem = fix(problem, np.where(are_spins, -1, 0))
    if not suits_spins(problem):
        return factorwise(problem)
    counted = by_counts(problem, rng)
    try:
        return meet(problem, by_parabolas(problem, rng), counted)
    except Rejected as rejection:
        if "overflow" not in str(rejection):
            raise
        return counted  # each spin squares the couplings of the later ones, which huge logs cannot bear


recipes.ENDINGS.append(on_spins)
