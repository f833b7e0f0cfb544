"""The rule `hypermetric`, against enumeration in exact fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from messagepassing import Budget, Model, OverBudget, generators
from polytope.proof.derivation import Rejected
from polytope.proof.rules.hypermetric import MAX_NODES, hypermetric, tied_spin_form
from tests import reference
from tests.polytope.proof.recipes_hypermetric import random_arguments
from tests.polytope.proof.test_rules import TRIANGLE
from tests.proving import posed

TRIANGLE_INEQUALITY = {
    "stand_ins": [],
    "sizes": [3],
    "members": [0, 1, 2],
    "multipliers": [1],
    "exponent": -2,
    "diagonal": [0.2501, 0.2501, 0.2501, 0.0001],
}


def binary_model(seed, most=6):
    """Whole, tiny or huge logs, with zeros that exclude one pair, tie two variables, or fix one."""
    rng = np.random.default_rng(seed)
    count, zeros = int(rng.integers(1, most + 1)), rng.choice([0, 0.1, 0.3])
    scale, whole = rng.choice([1e-320, 1e-9, 1, 1, 1e14, 1e90]), rng.random() < 0.3
    pairs = [pair for pair in itertools.combinations(range(count), 2) if rng.random() < 0.8]
    tables = []
    for scope in [*zip(range(count)), *pairs]:
        shape = (2,) * len(scope)
        table = rng.integers(-2, 3, shape).astype(float) if whole else scale * rng.normal(size=shape)
        table[rng.random(shape) < zeros / 2] = -np.inf
        if len(scope) == 2 and rng.random() < zeros:
            table[np.eye(2) == rng.integers(2)] = -np.inf
        tables.append((scope, table))
    return Model.from_tables([2] * count, tables, log=True)


def exact_scores(model):
    """θ(x) for each possible x."""
    for states in itertools.product(range(2), repeat=len(model.cardinalities)):
        terms = [table[tuple(states[v] for v in scope)] for scope, table in model.factors]
        if -math.inf not in terms:
            yield np.array(states), sum(map(Fraction, terms))


def test_the_form_and_the_bound_are_above_every_exact_score():
    for seed in reference.cases(60, 2000):
        model = binary_model(seed)
        problem = posed(model)
        arguments = random_arguments(problem, np.random.default_rng(seed))
        upper = hypermetric(problem, **arguments).upper
        form = tied_spin_form(problem, arguments["stand_ins"])
        for states, score in exact_scores(model):
            spins = np.append(1 - 2 * states, 1)
            merged = np.zeros(len(form.matrix), np.int64)
            merged[form.groups] = spins * form.signs
            assert np.array_equal(form.signs * merged[form.groups], spins)
            terms = (np.outer(merged, merged) * form.matrix).ravel()
            assert score <= Fraction(form.constant) + sum(map(Fraction, terms)), seed
            assert score <= upper, seed


def test_one_inequality_shows_that_a_triangle_has_no_cut_of_three():
    assert hypermetric(posed(TRIANGLE), **TRIANGLE_INEQUALITY).upper == pytest.approx(2.0004, abs=1e-12)


def test_a_diagonal_on_the_edge_proves_the_truth_or_nothing():
    for steps in range(-4, 40):
        diagonal = np.array([0.25, 0.25, 0.25, 1e-300]) + steps * 2.0**-54
        try:
            upper = hypermetric(posed(TRIANGLE), **TRIANGLE_INEQUALITY | {"diagonal": diagonal}).upper
        except Rejected:
            assert steps <= 0
        else:
            assert upper >= 2


def test_a_wrong_factor_costs_only_tightness(monkeypatch):
    monkeypatch.setattr(np.linalg, "cholesky", np.zeros_like)
    assert hypermetric(posed(TRIANGLE), **TRIANGLE_INEQUALITY | {"diagonal": [-1.0] * 4}).upper >= 2


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"sizes": [2], "members": [0, 1]}, "even"),
        ({"sizes": [33], "members": [0] * 33}, "size is out of range"),
        ({"sizes": [-1]}, "size is out of range"),
        ({"members": [0, 1]}, "do not add up"),
        ({"members": [0, 1, 4]}, "member is out of range"),
        ({"members": [0, 1, -5]}, "member is out of range"),
        ({"multipliers": [1, 1]}, "needs a multiplier"),
        ({"multipliers": [-1]}, "multiplier is out of range"),
        ({"multipliers": [2**20 + 1]}, "multiplier is out of range"),
        ({"exponent": 401}, "exponent"),
        ({"stand_ins": [0.0]}, "stand-in"),
        ({"diagonal": [1.0] * 3}, "diagonal"),
        ({"diagonal": [0.2] * 4}, "not positive definite"),
    ],
)
def test_bad_arguments_are_rejected(change, reason):
    with pytest.raises(Rejected, match=reason):
        hypermetric(posed(TRIANGLE), **TRIANGLE_INEQUALITY | change)


@pytest.mark.parametrize(
    ("model", "task", "reason"),
    [
        (TRIANGLE, "pr", "summed"),
        (generators.complete(3, states=3), "map", "two states"),
        (Model.from_tables([2] * 3, [((0, 1, 2), np.ones((2, 2, 2)))]), "map", "two variables"),
        (Model.from_tables([2] * MAX_NODES, []), "map", "too many variables"),
    ],
)
def test_other_problems_are_rejected(model, task, reason):
    with pytest.raises(Rejected, match=reason):
        hypermetric(posed(model, task), **TRIANGLE_INEQUALITY)


def test_the_matrix_counts_against_memory():
    with pytest.raises(OverBudget):
        hypermetric(
            posed(Model.from_tables([2] * 1000, []), budget=Budget.of(memory="10MB", threads=1)),
            **TRIANGLE_INEQUALITY,
        )
