"""The rules on sums are true against exact fractions, and as tight as they promise."""

import itertools

import numpy as np
import pytest

from messagepassing import generators
from messagepassing.budget import Budget, OverBudget
from messagepassing.model import Model
from polytope.proof.derivation import Rejected
from polytope.proof.questions import Question
from polytope.proof.rules import self_avoiding_walk_tree, tensors
from polytope.proof.rules.contraction import contract
from polytope.proof.rules.marginals import carry_back, sum_out
from polytope.proof.rules.shifts import probe
from polytope.proof.verdict import conclude, pose
from tests import reference
from tests.polytope.proof import recipes, recipes_sums

MAR = Question("mar")


def posed(model, budget=None):
    return pose(model, MAR, budget or Budget())


def widths(bound):
    lows, highs = bound.interval.marginals
    return highs - lows


@pytest.mark.parametrize("recipe", [recipes_sums.contracted, recipes_sums.carried])
@pytest.mark.parametrize("block", [2, 8, 2**16])
def test_exact_sums_are_true_and_a_rounding_error_wide(recipe, block, monkeypatch):
    for name, value in {"BLOCK": block, "LEAST_BLOCK": block // 8, "MATRIX_WORK": block // 2}.items():
        monkeypatch.setattr(tensors, name, value)
    for seed in reference.cases(30, 700):
        model = reference.random_model(seed + block, variables=5)
        root = posed(model)
        bound = recipe(root, np.random.default_rng(seed))
        recipes.assert_true(model, conclude(model, MAR, bound.about(root.origin)))
        if bound.upper > -np.inf:
            assert bound.upper - bound.lower < 1e-8
            assert widths(bound).max() < 1e-8


@pytest.mark.parametrize("depth", [1e3, 1e9, 1e99])
def test_entries_far_below_the_rest_cost_no_precision(depth):
    tables = np.random.default_rng(0).normal(size=(6, 3, 3)) - depth * np.eye(3)[::-1] * [1, 1, 0]
    model = Model.from_tables([3] * 4, [(list(itertools.combinations(range(4), 2)), tables)] * 2, log=True)
    bound = recipes_sums.contracted(posed(model), np.random.default_rng(0))
    assert bound.lower <= reference.value(model) <= bound.upper <= bound.lower + 1e-8
    assert widths(bound).max() < 1e-8


@pytest.mark.parametrize("threshold", [1e-2, 1e-12])
def test_walks_are_true_on_models_with_many_loops(threshold, monkeypatch):
    monkeypatch.setattr(self_avoiding_walk_tree, "BATCH", 2000)
    for seed in reference.cases(25, 1000):
        model = reference.random_model(seed, variables=6, states=2 + seed % 2, factors=11, arity=3)
        bound = self_avoiding_walk_tree.localise(posed(model), np.arange(len(model.cardinalities)), threshold)
        recipes.assert_true(model, conclude(model, MAR, bound.interval))


@pytest.mark.parametrize(
    "model", [generators.complete(6), generators.grid(3, tables="random"), generators.tree(9, coupling=3)]
)
def test_all_the_walks_of_a_binary_pairwise_model_give_its_marginals(model):
    bound = self_avoiding_walk_tree.localise(posed(model), np.arange(len(model.cardinalities)), 1e-15)
    for ends in bound.interval.marginals:
        assert ends == pytest.approx(np.concatenate(reference.marginals(model)), abs=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        generators.grid(3, states=4, tables="random", coupling=0.2),
        generators.random_factor_graph(10, 10, arity=3, states=3, coupling=0.1),
    ],
)
def test_walks_narrow_the_marginals_under_weak_coupling_of_any_arity_and_cardinality(model):
    roots = np.arange(len(model.cardinalities))
    first, bound = (
        self_avoiding_walk_tree.localise(posed(model), roots, threshold) for threshold in (1, 1e-6)
    )
    (lows, highs), truth = bound.interval.marginals, np.concatenate(reference.marginals(model))
    assert np.all((lows <= truth) & (truth <= highs))
    assert widths(bound).mean() < widths(first).mean() / 2


def test_probing_finds_what_propagation_misses():
    # Three variables that must differ, of which only the last has a third state.
    model = Model.from_tables([2, 2, 3], [((0, 1), 1 - np.eye(2)), ([(0, 2), (1, 2)], 1 - np.eye(2, 3))])
    assert np.isfinite(probe(posed(model), np.arange(7)).graph.unary).tolist() == [1, 1, 1, 1, 0, 0, 1]


def test_a_table_too_large_for_memory_is_refused():
    root = posed(generators.complete(30), Budget(memory=10**7))
    count = root.layout.factor_count + 1
    with pytest.raises(OverBudget, match="over the limit"):
        contract(root, [0, *range(count, 2 * count - 2)], np.arange(1, count), False)


def test_marginals_are_carried_back_only_from_the_reduced_problem_itself():
    root, rng = posed(generators.chain(3)), np.random.default_rng(0)
    first, last = sum_out(root, [True, False, False]), sum_out(root, [False, False, True])
    with pytest.raises(Rejected, match="another problem"):
        carry_back(first, recipes_sums.contracted(last, rng))
