from polytope.proof.rules.squares import add_squares
from tests.polytope.proof.recipes import TRANSFORMATIONS


def squared(problem, rng):
    largest = rng.choice([2, 2**20])
    coefficients = rng.integers(-largest, largest + 1, rng.integers(4) * (problem.layout.state_count + 1))
    return add_squares(problem, coefficients, rng.choice([-400, -44, -4, 0]))


TRANSFORMATIONS.append(squared)
