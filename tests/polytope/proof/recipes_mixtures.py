"""Random convex combinations, which need not be of forests."""

import numpy as np

from polytope.proof.rules.splits import join, mixture, part
from tests.polytope.proof import recipes


def mixed(problem, rng):
    count, couplings = rng.integers(1, 4), problem.layout.factor_count - problem.layout.variable_count
    members = rng.random((count, couplings)) < 0.6
    members[rng.integers(count, size=couplings), np.arange(couplings)] = True
    split = mixture(problem, rng.integers(1, rng.choice([2, 10, 2**40]), count), members.ravel())
    return join(*(recipes.exactly(part(split, index), rng) for index in range(count)))


recipes.ENDINGS.append(mixed)
