import math
from fractions import Fraction

import numpy as np
import pytest

from messagepassing import Budget, Model
from polytope.proof.derivation import Rejected
from polytope.proof.questions import Question
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.splits import join, mixture, part
from polytope.proof.verdict import pose
from tests.polytope.proof.recipes import exactly

TRIANGLE = [(0, 1), (0, 2), (1, 2)]


def posed(table):
    return pose(Model.from_tables([2] * 3, [(TRIANGLE, table)], log=True), Question("pr"), Budget())


def test_the_three_chains_of_a_triangle_give_the_closed_form():
    problem, rng = posed(np.eye(2)), np.random.default_rng(0)
    split = mixture(problem, [1, 1, 1], (np.eye(3) == 0).ravel())
    bound = join(*(exactly(part(split, index), rng) for index in range(3)))
    assert bound.upper == pytest.approx(math.log(2 * (1 + math.exp(1.5)) ** 2), abs=1e-12)
    assert bound.lower == -math.inf


@pytest.mark.parametrize("entry", [0.1, -1e99 / 3, 5e-324])
def test_a_part_encloses_the_exact_quotients(entry):
    scaled = part(mixture(posed(np.full((2, 2), entry)), [3, 4], [1, 1, 0, 0, 0, 1]), 0).entries
    assert Fraction(scaled.lows()[-1]) <= Fraction(entry) * Fraction(7, 3) <= Fraction(scaled.highs()[-1])


def test_a_bound_on_one_part_says_nothing_of_the_whole():
    problem = posed(np.eye(2))
    bound = factorwise(part(mixture(problem, [1, 1], [0, 0, 0, 1, 1, 1]), 0))
    assert bound.about(problem.origin)[:2] == (-math.inf, math.inf)


@pytest.mark.parametrize(
    ("shares", "members", "reason"),
    [
        ([2, -1], [1] * 6, "not positive"),
        ([1, 0], [1] * 6, "not positive"),
        ([], [], "not positive"),
        ([2**53, 1], [1] * 6, "too large"),
        ([1, 1], [1, 1, 0, 1, 0, 0], "in no part"),
        ([1, 1], [1] * 5, "needs its flags"),
    ],
)
def test_what_is_not_a_convex_combination_is_rejected(shares, members, reason):
    with pytest.raises(Rejected, match=reason):
        mixture(posed(np.eye(2)), shares, members)
