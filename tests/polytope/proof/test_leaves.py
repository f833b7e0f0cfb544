"""Elimination at the leaves of a search graph gives the exact sum, and keeps to its budget."""

import decimal
import math

import numpy as np
import pytest

from messagepassing import Budget, Model, OverBudget
from messagepassing.cubes import Component, Cubes
from polytope.proof.derivation import Rejected
from polytope.proof.leaves import log_count
from polytope.proof.questions import Question
from polytope.proof.rules.counting import count
from polytope.proof.verdict import pose
from tests import reference
from tests.polytope.proof import recipes, recipes_counting
from tests.polytope.proof.test_counting import NO_LEMMAS, model_with_zeros, replayed
from tests.polytope.proof.test_rules import TRIANGLE
from tests.polytope.proof.test_search_graphs import graph_arguments, leaf, product


def as_one_leaf(problem, order):
    return count(problem, *NO_LEMMAS, **graph_arguments([leaf(*order), product(0)]), marginals=False)


def test_a_whole_model_as_one_leaf_has_its_exact_sum_in_any_order():
    for seed in reference.cases(30, 2000):
        rng = np.random.default_rng(seed)
        model, question = model_with_zeros(rng), Question("pr")
        root = pose(model, question, Budget())
        order = rng.permutation(Cubes.of(root.graph, root.budget).boolean_count)
        if reference.value(model, (), {}) == -math.inf:
            with pytest.raises(Rejected, match=r"no model|violates a nogood"):
                as_one_leaf(root, order)
            continue
        verdict = replayed(model, question, root, as_one_leaf(root, order))
        recipes.assert_true(model, verdict)
        assert verdict.status == "solved"


def test_a_search_with_leaves_has_the_exact_answer():
    leaves = 0
    for seed in reference.cases(30, 2000):
        rng = np.random.default_rng(seed)
        model = model_with_zeros(rng)
        question = Question("mmap", (), (0,)) if seed % 2 else Question("pr")
        root = pose(model, question, Budget())
        counter = recipes_counting.search_of(root, rng, leaves=True)
        if counter.has_graph:
            lemmas, graph = counter.graph()
            leaves += np.count_nonzero(graph.edge_counts == 0)
            verdict = replayed(model, question, root, count(root, *lemmas, *graph, False))
            recipes.assert_true(model, verdict)
            assert verdict.status == "solved"
    assert leaves > 20


def test_the_bounds_hold_a_sum_of_fifty_digits_even_where_weights_are_extreme():
    for seed in reference.cases(20, 500):
        rng = np.random.default_rng(seed)
        cubes = [
            2 * rng.permutation(6)[:size] + rng.integers(2, size=size) for size in rng.integers(1, 4, 12)
        ]
        logs = -rng.choice([1e-9, 1, 699]) * rng.dirichlet(np.ones(12))
        component = Component(6, np.array([*map(len, cubes)]), np.concatenate(cubes), logs)
        with decimal.localcontext(prec=50):
            total = decimal.Decimal(0)
            for states in np.ndindex((2,) * 6):
                holding = [np.all(np.take(states, cube >> 1) == cube & 1) for cube in cubes]
                total += sum(map(decimal.Decimal, logs[holding]), decimal.Decimal(0)).exp()
            lower, upper = log_count(component, Budget())
            assert decimal.Decimal(lower) < total.ln() < decimal.Decimal(upper)
        assert upper - lower < 2e-11


def test_the_example_is_as_specified():
    bound = as_one_leaf(pose(TRIANGLE, Question("pr"), Budget()), range(3))
    assert (bound.lower, bound.upper) == pytest.approx([math.log(6 * math.e**2 + 2)] * 2)


def test_a_leaf_keeps_to_the_memory_and_the_time():
    star = Model.from_tables([2] * 30, [((0, other), [[1, 1], [1, 0]]) for other in range(1, 30)])
    root = pose(star, Question("pr"), Budget.of(memory="50MB"))
    assert as_one_leaf(root, range(30)[::-1]).lower == pytest.approx(math.log(2**29 + 1))
    with pytest.raises(OverBudget, match="MB"):
        as_one_leaf(root, range(30))
    root.budget.stop()
    with pytest.raises(OverBudget, match="time"):
        log_count(Component(1, np.array([1]), np.array([0]), np.array([-1.0])), root.budget)
