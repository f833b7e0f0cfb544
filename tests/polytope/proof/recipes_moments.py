import numpy as np

from messagepassing.moments.indices import MomentIndices
from polytope.proof.rules.moments import add_moments
from tests.polytope.proof.recipes import FUZZED_ELSEWHERE, TRANSFORMATIONS


def with_moments(problem, rng):
    indices = MomentIndices(problem.layout)
    multipliers = rng.normal(size=len(indices.known[0])) * rng.choice([0, 1e-3, 1])
    order = indices.numbering.shape[1]
    factor = (np.eye(order) + rng.random((order, order)))[np.tril_indices(order)]
    return add_moments(problem, multipliers, factor if rng.random() < 0.5 else None)


TRANSFORMATIONS.append(with_moments)
FUZZED_ELSEWHERE.update({"moment_upper", "moment_point"})  # in test_moments.py
