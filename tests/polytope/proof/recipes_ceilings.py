"""Random uses of the ceilings on states."""

import numpy as np

from polytope.proof.rules.ceilings import exclude, max_marginals, probe_query, query_part
from polytope.proof.rules.maxima import factorwise
from tests.polytope.proof.recipes import ENDINGS, TRANSFORMATIONS, shifted
from tests.polytope.proof.recipes_buckets import random_elimination


def some_query_states(problem, rng, share):
    states = np.flatnonzero(problem.maximised[problem.layout.state_variables])
    return states[rng.random(len(states)) < share]


def from_mini_buckets(problem, rng):
    return max_marginals(problem, random_elimination(problem, rng, True, False))


def from_probes(problem, rng):
    part = query_part(problem)
    maximum = factorwise(shifted(part, rng) if rng.random() < 0.3 else part)
    order = rng.permutation(np.flatnonzero(~problem.maximised & (problem.layout.cardinalities > 1)))
    return probe_query(problem, maximum, order, some_query_states(problem, rng, 0.8))


def excluded(problem, rng):
    ceilings = (from_probes if rng.random() < 0.5 else from_mini_buckets)(problem, rng)
    return exclude(problem, ceilings, some_query_states(problem, rng, 0.3))


TRANSFORMATIONS.append(excluded)
ENDINGS.extend([from_mini_buckets, from_probes])
