"""The low-rank relaxation, its inequalities and its rounding, against cvxpy and enumeration."""

import itertools

import cvxpy as cp
import numpy as np
import pytest

from messagepassing import Budget
from messagepassing.maxcut.hypermetric import Hypermetrics, violated
from messagepassing.maxcut.hyperplanes import best_spins
from messagepassing.maxcut.low_rank import LowRankRelaxation, random_vectors


def couplings(count, seed):
    upper = np.triu(np.random.default_rng(seed).normal(size=(count, count)), 1)
    return upper + upper.T


def all_spins(count):
    return np.array(list(itertools.product([1.0, -1.0], repeat=count)))


def coefficients(pool, count):
    """A row b_c for each inequality."""
    rows = np.zeros((len(pool.sizes), count))
    for row, size, members in zip(rows, pool.sizes, pool.members, strict=True):
        np.add.at(row, members[:size] // 2, 1 - 2 * (members[:size] % 2))
    return rows


def test_without_inequalities_the_dual_is_the_plain_programs_value():
    matrix = couplings(12, 0)
    moments = cp.Variable((12, 12), PSD=True)
    program = cp.Problem(cp.Maximize(cp.trace(matrix @ moments)), [cp.diag(moments) == 1])
    relaxation = LowRankRelaxation(matrix, random_vectors(12), Hypermetrics.blank())
    relaxation.tighten(Budget())
    relaxation.settle(500, Budget())
    assert relaxation.dual().bound == pytest.approx(program.solve(cp.CLARABEL), rel=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_every_dual_is_definite_and_the_last_meets_the_best_spins(seed):
    matrix, spins = couplings(12, seed), all_spins(12)
    best = ((spins @ matrix) * spins).sum(axis=1).max()
    relaxation = LowRankRelaxation(matrix, random_vectors(12), Hypermetrics.blank())
    for _ in range(30):
        relaxation.tighten(Budget())
        relaxation.settle(50, Budget())
        dual = relaxation.dual()
        rows = coefficients(dual.pool, 12)
        squares = rows.T * dual.pool.multipliers * 2.0**dual.exponent @ rows
        assert np.linalg.eigvalsh(np.diag(dual.diagonal) - matrix - squares)[0] > 0
    assert best <= dual.bound < 1.001 * best
    found = best_spins(matrix, relaxation.vectors, 4, relaxation.random)
    assert found @ matrix @ found == pytest.approx(best)


@pytest.mark.parametrize("count", [3, 4, 6, 20])
def test_separation_finds_odd_violated_and_new_inequalities(count):
    angles = 2 * np.pi * np.arange(count) / (count + 0.3)
    vectors = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
    pool = Hypermetrics.blank()
    for seed in range(3):
        pool = pool.extended(violated(vectors, np.arange(count), pool, 200, 30, seed))
    rows = coefficients(pool, count)
    assert len(rows) > 0
    assert np.all(np.abs(rows).sum(axis=1) % 2 == 1)
    assert np.all(np.linalg.norm(rows @ vectors, axis=1) < 1)
    assert len(np.unique(np.vstack([rows, -rows]) + 0.0, axis=0)) == 2 * len(rows)


def test_merging_cancels_opposite_members_and_drops_what_becomes_trivial():
    pool = Hypermetrics.of(np.array([3, 5]), np.array([0, 1, 2, 0, 1, 2, 3, -5]), np.ones(2))
    merged = pool.renamed(np.array([0, 0, 1, 2, 3]), np.arange(5) == 1)
    assert coefficients(merged, 4).tolist() == [[0, 1, 1, -1]]
    assert pool.tight_at(np.array([1.0, 1, 1, -1, 1])).sizes.tolist() == [5]
