"""Log-models that write a zero as a huge penalty, or whose beliefs are sharper than a solver's."""

import itertools

import numpy as np
import pytest

from messagepassing import Model, generators
from polytope import crosscheck, infer, relax, solve
from tests import reference

CHAIN = [(0, 1), (1, 2), (2, 3), (3, 4)]
LOOPY = [*CHAIN, (0, 4), (0, 2)]


def penalised(edges, penalty, seed):
    rng = np.random.default_rng(seed)
    tables = [(edge, np.where(rng.random((3, 3)) < 0.3, -penalty, rng.normal(size=(3, 3)))) for edge in edges]
    return Model.from_tables([3] * 5, tables, log=True)


@pytest.mark.parametrize("penalty", [1e9, 1e30])
@pytest.mark.parametrize("name", ["local", "trw", "region"])
def test_relaxations_of_a_chain_are_exact_beside_penalties(name, penalty):
    model = penalised(CHAIN, penalty, 0)
    result, exact = relax(model, name), reference.value(model, range(5) if name == "local" else ())
    assert (result.value, result.upper) == pytest.approx((exact, exact), abs=1e-5)


def test_a_penalty_that_must_be_paid_counts_in_full():
    model = Model.from_tables([2] * 2, [((0, 1), -1e9 * np.eye(2)), ([[0], [1]], [0, -2e9])], log=True)
    assert relax(model, "local").value == pytest.approx(-1e9)
    assert infer(model, "trw").log_z == pytest.approx(-1e9)


def test_message_passing_takes_a_penalty_for_the_zero_that_it_stands_for():
    model = penalised(LOOPY, 1e30, 9)
    assert infer(model, "trw").log_z == pytest.approx(infer(penalised(LOOPY, np.inf, 9), "trw").log_z)
    assert crosscheck(model, only=["trw vs", "primal-dual"]).passed


@pytest.mark.parametrize("penalty", [1e5, 1e30])
def test_a_penalty_hides_no_difference(penalty):
    check = crosscheck(penalised(LOOPY, penalty, 9), only="bp vs exact").checks[0]
    expected = crosscheck(penalised(LOOPY, np.inf, 9), only="bp vs exact").checks[0]
    assert check.finding
    assert check.difference == pytest.approx(expected.difference)


def test_a_sharp_fixed_point_in_the_worse_mode_is_not_a_bug():
    edges = list(itertools.combinations(range(4), 2))
    fields = [[0, 260]] * 3 + [[0, -500]]
    model = Model.from_tables([2] * 4, [(edges, 300 * np.eye(2)), ([[0], [1], [2], [3]], fields)], log=True)
    (check,) = crosscheck(model, only="bp vs Bethe program").checks
    assert (check.passed, check.finding) == (True, True)


def test_huge_weights_widen_the_certified_marginals_and_fail_nothing():
    model = Model.from_tables([2] * 5, [(CHAIN, 1e9 * np.eye(2))], log=True)
    checks = crosscheck(model, only="bp vs exact").checks
    assert [(check.passed, check.finding) for check in checks] == [(True, False)] * 3


@pytest.mark.parametrize("method", ["mplp", "trws", "primal-dual"])
def test_duals_on_a_chain_are_exact_beside_penalties(method):
    model = penalised(CHAIN, 1e30, 0)
    assert infer(model, method).dual == pytest.approx(reference.value(model, range(5)), abs=1e-5)


def test_map_closes_beside_penalties_on_a_model_too_wide_to_eliminate():
    grid = generators.grid(18, states=3, tables="random", seed=1)
    forbidden = np.random.default_rng(0).random(len(grid.entries)) < 0.02
    soft, hard = (
        solve(Model(grid.layout, np.where(forbidden, -c, grid.entries), True)) for c in (1e30, np.inf)
    )
    assert soft.status == "solved"
    assert soft.lower == pytest.approx(hard.lower)
