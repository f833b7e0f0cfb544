import math

import numpy as np
import pytest

from messagepassing import generators
from messagepassing.budget import Budget, OverBudget
from messagepassing.mini_buckets.plans import plan_buckets
from messagepassing.model import Model
from polytope.proof.derivation import Rejected
from polytope.proof.questions import Question
from polytope.proof.rules.buckets import WHOLE, mini_buckets
from polytope.proof.rules.entropy import CERTAIN, average, maximise, neglect
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.search import search
from polytope.proof.verdict import pose
from polytope.provers.mini_buckets.rounds import checked
from tests import reference

CHAIN = Model.from_tables([2] * 3, [([0, 1], [[1, 2], [3, 4]]), ([0, 2], [[5, 1], [1, 2]])])
# Variable 0 goes first, with its own table and (0, 1) in one mini-bucket and (0, 2) in another.
SPLIT = {
    "variables": [0, 0, 1, 2],
    "shares": [WHOLE // 2, WHOLE // 2, WHOLE, WHOLE],
    "homes": [0, 2, 3, 0, 1, 2, 3, 4, 4],
    "shift_ends": [0, 1],
    "shift_arities": [1],
    "shift_steps": [0],
    "shifts": [0.0, 0.0],
}


def posed(model, query=(), budget=None):
    return pose(model, Question("mmap", (), tuple(query)), budget or Budget())


def eliminated(problem, limit):
    order = np.argsort(problem.maximised, kind="stable")
    return checked(problem, plan_buckets(problem.layout, order, limit, Budget()))


def test_equal_weights_give_the_cauchy_schwarz_bound():
    bound = mini_buckets(posed(CHAIN), **SPLIT)
    assert bound.lower == -math.inf
    assert bound.upper == pytest.approx(math.log((10**0.5 + 20**0.5) * (26**0.5 + 5**0.5)), abs=1e-12)


def test_a_negative_weight_gives_the_reverse_holder_bound():
    bound = mini_buckets(posed(CHAIN), **SPLIT | {"shares": [2 * WHOLE, -WHOLE, WHOLE, WHOLE]})
    first, second = (1 + 3**0.5) ** 2 + (2**0.5 + 2) ** 2, 1 / (1 / 5 + 1) + 1 / (1 + 1 / 2)
    assert (bound.lower, bound.upper) == (pytest.approx(math.log(first * second), abs=1e-12), math.inf)


def test_a_maximum_before_a_sum_proves_no_lower_bound_and_cannot_be_searched():
    problem = posed(CHAIN, [0])
    bound = checked(problem, plan_buckets(problem.layout, np.arange(3), math.inf, Budget()))
    assert bound.lower == -math.inf
    assert bound.upper > reference.value(CHAIN, [0]) + 0.1
    with pytest.raises(Rejected, match="sums first"):
        search(problem, bound, 10)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"variables": [0, 1, 0, 2]}, "one step"),
        ({"shares": [WHOLE // 2, WHOLE // 4, WHOLE, WHOLE]}, "sum to 1"),
        ({"shares": [WHOLE, 0, WHOLE, WHOLE]}, "unusable"),
        ({"homes": [0, 2, 3, 2, 1, 2, 3, 4, 4]}, "already eliminated"),
        ({"homes": [0, 2, 3, 0, 4, 2, 3, 4, 4]}, "in no mini-bucket"),
        ({"homes": [0, 2, 3, 0, 1, 1, 3, 4, 4]}, "later step"),
        ({"shift_ends": [0, 2]}, "leaves its step"),
        ({"shifts": [0.0]}, "malformed"),
    ],
)
def test_a_faulty_plan_is_rejected(change, reason):
    with pytest.raises(Rejected, match=reason):
        mini_buckets(posed(CHAIN), **SPLIT | change)


def test_search_takes_only_the_mini_buckets_of_its_own_problem():
    problem = posed(CHAIN)
    with pytest.raises(Rejected, match="another problem"):
        search(problem, mini_buckets(posed(CHAIN), **SPLIT), 10)
    with pytest.raises(Rejected, match="not from mini-buckets"):
        search(problem, factorwise(problem), 10)


def test_a_table_beyond_memory_is_refused_before_it_is_made():
    with pytest.raises(OverBudget, match="MB"):
        eliminated(posed(generators.complete(45)), math.inf)


@pytest.mark.parametrize("query", [(), (1, 4, 8, 9), range(11)])
def test_wide_tables_and_a_full_search_are_both_exact(query):
    model = generators.random_factor_graph(11, 30, states=3, zeros=0.1, seed=1)
    problem, value = posed(model, query), reference.value(model, query)
    searched = search(problem, eliminated(problem, 27), 10**6)
    for bound in (eliminated(problem, math.inf), searched):
        assert value - 1e-9 < bound.lower <= bound.upper < value + 1e-9
    assert not searched.crowded


def test_search_handles_more_than_256_states():
    rng = np.random.default_rng(0)
    tables = [
        ([0, 1], rng.random((2, 300))),
        ([0, 2], rng.random((2, 300))),
        ([1, 2], rng.random((300, 300))),
    ]
    model = Model.from_tables([2, 300, 300], tables)
    problem = posed(model, range(3))
    bound = search(problem, eliminated(problem, 1), 10**5)
    assert bound.lower == pytest.approx(reference.value(model, range(3)), abs=1e-9)
    assert problem.graph.score(bound.hint) == pytest.approx(bound.upper, abs=1e-9)


def test_merging_keeps_the_search_of_a_long_strip_narrow():
    problem = posed(generators.grid(40, 4, seed=2))
    bound = search(problem, eliminated(problem, 4), 64)
    assert not bound.crowded
    assert bound.lower == pytest.approx(eliminated(problem, math.inf).upper, abs=1e-8)


def test_a_threshold_above_the_optimum_is_proved_without_finishing_a_node():
    model = generators.complete(10, seed=3)
    problem, best = posed(model, range(10)), reference.value(model, range(10))
    bound = search(problem, eliminated(problem, 8), 1000, best + 0.01)
    assert best <= bound.upper <= best + 0.011
    assert bound.hint is None


def test_averaging_by_the_true_marginal_of_an_independent_variable_loses_nothing():
    problem = posed(Model.from_tables([2, 2], [([0, 1], np.outer([1, 3], [2, 5]))]))
    bound = factorwise(average(problem, [CERTAIN // 4, 3 * CERTAIN // 4, 0, 0]))
    assert bound.about(problem.origin)[:2] == (pytest.approx(math.log(28), abs=1e-12), math.inf)


@pytest.mark.parametrize(
    ("query", "first", "reason"), [((), CERTAIN - 1, "sum to 1"), ((0,), CERTAIN, "maximised")]
)
def test_a_faulty_distribution_is_rejected(query, first, reason):
    with pytest.raises(Rejected, match=reason):
        average(posed(CHAIN, query), [first, 0, 0, 0, 0, 0])


def test_maximising_and_neglecting_allow_for_what_they_leave_out():
    problem = posed(Model.from_tables([3], [([0], [4, 1, 1])]))
    assert factorwise(maximise(problem)).about(problem.origin).upper == pytest.approx(math.log(12))
    interval = factorwise(neglect(problem, 1.0)).about(problem.origin)
    assert interval[:2] == pytest.approx((math.log(4), math.log(4 + 12 / math.e)))


@pytest.mark.parametrize(("variables", "homes"), [([-1, 0], [1, 2, 2]), ([-1, -1, 0], [2, 2, 2, 3])])
def test_mini_buckets_of_no_variable_are_rejected(variables, homes):
    """They would belong to no step, so their weights would be free, and would add any amount to the value."""
    problem = pose(Model.from_tables([2], [([0], [1, 1])]), Question("pr"), Budget())
    shares = [100 * WHOLE] * (len(variables) - 1) + [WHOLE]
    with pytest.raises(Rejected, match="a variable is out of range"):
        mini_buckets(problem, variables, shares, homes, [], [], [], [])
