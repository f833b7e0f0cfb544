"""The checker's arithmetic, and what it assumes of NumPy, against Arb and exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx
from hypothesis import given, settings, strategies as st

from polytope.proof.rounding import LIBRARY_ERROR, Balls, accumulate, log_sum, logs_of, sum_down, sum_up

QUICK = settings(derandomize=True, deadline=None, max_examples=200)
NUMBERS = st.floats(-1e100, 1e100) | st.floats(-2, 2) | st.integers(-(2**53), 2**53).map(float)


@pytest.fixture(autouse=True)
def precise():
    with ctx.workprec(2500):
        yield


def test_numpy_exp_and_log_stay_well_inside_their_allowance():
    rng = np.random.default_rng(0)
    near_zero = rng.normal(size=1500) * 10.0 ** rng.uniform(-17, -1, 1500)
    powers = np.concatenate([rng.uniform(-708, 709, 1500), near_zero])
    weights = np.concatenate([10.0 ** rng.uniform(-323, 308, 1500), 1 + near_zero, [5e-324]])
    for function, exact, inputs in ((np.exp, arb.exp, powers), (np.log, arb.log, weights)):
        for values in (inputs, inputs[::-3]):  # contiguous and strided arrays take different loops
            for x, y in zip(values.tolist(), function(values).tolist(), strict=True):
                assert abs(arb(y) - exact(arb(x))) <= abs(y) * arb(LIBRARY_ERROR / 4)


def test_logs_of_zero_and_one_are_exact():
    logs = logs_of(np.array([0.0, 1.0]))
    assert (logs.lows().tolist(), logs.highs().tolist()) == ([-math.inf, 0], [-math.inf, 0])


@QUICK
@given(st.lists(st.tuples(NUMBERS, st.sampled_from([0.0, 0.0, 5e-324, 1e-9, 3.3])), max_size=12))
def test_accumulate_holds_the_exact_sum(terms):
    middle, radius = np.array(terms).reshape(-1, 2).T
    total = accumulate(1, np.zeros(len(terms), np.int64), Balls(middle, radius))
    exact, spread = sum(map(Fraction, middle)), sum(map(Fraction, radius))
    assert Fraction(total.lows()[0]) <= exact - spread <= exact + spread <= Fraction(total.highs()[0])


@QUICK
@given(st.lists(NUMBERS, max_size=8))
def test_directed_sums_are_the_nearest_doubles_on_each_side(values):
    down, up, exact = sum_down(values), sum_up(values), sum(map(Fraction, values))
    assert Fraction(down) <= exact <= Fraction(up)
    assert up == (down if Fraction(down) == exact else math.nextafter(down, math.inf))


@QUICK
@given(st.lists(st.floats(-900, 900) | st.floats(-1e-3, 1e-3), min_size=1, max_size=8))
def test_log_sum_brackets_the_truth_tightly(values):
    with ctx.workprec(4000):
        truth, slack = sum(arb(value).exp() for value in values).log(), arb(2) ** -3900
        low, high = log_sum(values, -1), log_sum(values, +1)
        assert arb(low) <= truth + slack
        assert truth - slack <= arb(high)
    assert high - low < 1e-12


@QUICK
@given(NUMBERS, NUMBERS)
def test_a_ball_holds_its_interval(one, other):
    low, high = sorted([one, other])
    ball = Balls.between(np.array([low]), np.array([high]))
    assert ball.lows()[0] <= low <= high <= ball.highs()[0]


@pytest.mark.parametrize(("targets", "count"), [([0, -1], 2), ([0, 1], 1)])
def test_a_target_neither_wraps_around_nor_shares_a_term(targets, count):
    with pytest.raises(ValueError, match="each term needs a target"):
        accumulate(2, np.array(targets), Balls.exact(np.ones(count)))
