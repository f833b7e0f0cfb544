"""The semidefinite branch and bound, against enumeration and through a replayed certificate."""

import contextlib
import itertools
import math

import numpy as np
import pytest

import polytope
from messagepassing import Model, OverBudget, generators
from polytope.provers import tuning
from polytope.provers.map.branch_on_spins import NAME, branch_on_spins, reopener
from tests import reference
from tests.polytope.proof.test_hypermetric import binary_model, exact_scores
from tests.proving import map_ledger, replayed_maximum


def max_cut(count, seed):
    edges = np.argwhere(np.triu(np.random.default_rng(seed).random((count, count)) < 0.5, 1))
    return Model.from_tables([2] * count, [(edges, 1 - np.eye(2))], log=True)


def test_the_tree_ends_round_the_exact_optimum():
    for seed in reference.cases(30, 2000):
        model = binary_model(seed, most=7)
        ledger = map_ledger(model)
        unfinished = branch_on_spins(ledger, ledger.problem)(ledger.budget)
        assert ledger.closed or not unfinished
        verdict = replayed_maximum(model, ledger)
        best = max((score for _, score in exact_scores(model)), default=-math.inf)
        assert verdict.lower <= best <= verdict.upper, seed
        assert ledger.closed or ledger.problem.graph.has_zeros or np.abs(model.entries).max() > 1e3, seed


@pytest.mark.parametrize("threads", [1, 2])
def test_a_tree_that_splits_at_once_finds_the_optimum(monkeypatch, threads):
    monkeypatch.setattr("messagepassing.maxcut.low_rank.NEW_INEQUALITIES", 0)
    monkeypatch.setattr(tuning, "SPIN_PATIENCE", 0.0)
    model = generators.complete(14, frustration=0.5, field=0.1, seed=1)
    ledger = map_ledger(model)
    branch_on_spins(ledger, ledger.problem)(ledger.budget.within(threads=threads))
    assert ledger.closed
    assert ledger.upper_label.startswith(NAME)
    assert replayed_maximum(model, ledger).lower == pytest.approx(reference.joint(model).max())


def test_a_reopened_leaf_goes_on_from_its_bound():
    ledger = map_ledger(max_cut(30, 0))
    tree = branch_on_spins(ledger, ledger.problem)
    tree(ledger.budget)
    leaf = reopener(ledger, ledger.problem)(ledger.problem, tree.bound)
    assert leaf.expand(leaf, ledger.lower, ledger.budget).bound.upper <= tree.bound.upper


def test_solve_closes_a_dense_max_cut_that_elimination_cannot():
    model = max_cut(50, 1)
    solution = polytope.solve(model, time_limit=60)
    assert solution.status == "solved"
    assert polytope.check(model, solution.certificate).upper == solution.lower


def test_a_challenge_closes_a_chain_of_real_weights_at_the_root():
    """Its relaxation is tight, but plain rounds in single precision stop short of the tolerance."""
    pairs = np.array(list(itertools.combinations(range(40), 2)))
    weights = np.random.default_rng(0).normal(size=len(pairs)) / (pairs[:, 1] - pairs[:, 0]) ** 2.5
    model = Model.from_tables([2] * 40, [(pairs, weights[:, None, None] * np.eye(2))], log=True)
    ledger = map_ledger(model)
    branch_on_spins(ledger, ledger.problem)(ledger.budget, branchings=1)
    assert replayed_maximum(model, ledger).status == "solved"


def test_odd_cliques_need_their_own_inequality():
    """On seven nodes the plain semidefinite bound is 12.25, and the cycle relaxation's 14."""
    pairs = list(itertools.combinations(range(7), 2))
    ledger = map_ledger(Model.from_tables([2] * 7, [(pairs, (1 - np.eye(2)) / 3)], log=True))
    branch_on_spins(ledger, ledger.problem)(ledger.budget, branchings=1)
    assert 4 <= ledger.upper < 4.01


@pytest.mark.parametrize(("seconds", "memory"), [(0.02, None), (1, 100_000), (1, 600_000)])
def test_short_limits_cost_only_tightness(seconds, memory):
    model = max_cut(18, 2)
    ledger = map_ledger(model, seconds, memory)
    with contextlib.suppress(OverBudget):
        branch_on_spins(ledger, ledger.problem)(ledger.budget)
    verdict = replayed_maximum(model, ledger)
    assert verdict.lower <= reference.joint(model).max() <= verdict.upper
