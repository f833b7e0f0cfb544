import numpy as np

from polytope.proof.rules.narrowing import narrow
from tests.polytope.proof.recipes import TRANSFORMATIONS


def narrowed(problem, rng):
    layout = problem.layout
    if not problem.maximised.all():
        return problem
    kept = rng.random(layout.state_count) < rng.choice([0.3, 0.9])
    kept[layout.state_offsets[:-1] + rng.integers(layout.cardinalities)] = True
    count = np.sum(layout.cardinalities[problem.graph.arcs[1]])
    return narrow(problem, rng.choice([0, 1e-3, 1, 1e12]) * rng.normal(size=count), kept)


TRANSFORMATIONS.append(narrowed)
