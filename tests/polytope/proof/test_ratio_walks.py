"""The walks in ratios hold the exact marginals and ln Z, and close in on them."""

import numpy as np
import pytest

from messagepassing import Budget, Model, generators
from polytope.proof.derivation import Rejected
from polytope.proof.questions import Question
from polytope.proof.rules import ratio_walks
from polytope.proof.rules.ratio_walks import chain_ratios, localise_ratios, suits_ratios
from polytope.proof.rules.shifts import add_factors, shift
from polytope.proof.rules.splits import meet
from polytope.proof.verdict import conclude, pose
from polytope.provers.ledger import Ledger
from polytope.provers.partition import exact_sum
from polytope.provers.partition.weitz import sum_by_walks
from tests import reference
from tests.polytope.proof import recipes


def binary_model(rng, most=6):
    count, spread = rng.integers(2, most + 1), rng.choice([0, 0.1, 1, 5])
    pairs = [(u, v) for u in range(count) for v in range(count) if u != v and rng.random() < 0.4]
    scopes = [*pairs, *((v,) for v in range(count))]
    tables = [(scope, np.exp(rng.uniform(-spread, spread, [2] * len(scope)))) for scope in scopes]
    return Model.from_tables([2] * count, tables)


def test_any_threshold_is_true_and_the_least_is_exact():
    for seed in reference.cases(40, 2000):
        rng = np.random.default_rng(seed)
        model = binary_model(rng)
        question = Question("mar", recipes.random_question(model, rng).evidence)
        problem = root = pose(model, question, Budget())
        count, last = root.layout.variable_count, root.layout.factor_count - 1
        if last >= count:  # two tables on one pair
            twice = add_factors(root, [2], root.layout.scope(last))
            problem = shift(twice, [last], [last + 1], rng.normal(size=4))
        for threshold in (10 ** rng.uniform(-3, 0), 1e-15):
            marginals = localise_ratios(problem, np.arange(count), threshold)
            value = chain_ratios(problem, rng.integers(root.layout.cardinalities), threshold)
            verdict = conclude(model, question, meet(root, marginals, value).interval)
            recipes.assert_true(model, verdict)
        assert verdict.status == "solved"


def test_neither_blocks_nor_threads_change_the_result(monkeypatch):
    root = pose(generators.grid(6), Question("mar"), Budget())
    whole = localise_ratios(root, np.arange(36), 1e-2).interval.marginals
    monkeypatch.setattr(ratio_walks, "BLOCK_ARCS", 200)
    monkeypatch.setattr(ratio_walks, "BLOCK_ROOTS", 5)
    parts = localise_ratios(root.under(Budget(threads=3)), np.arange(36), 1e-2).interval.marginals
    assert np.array_equal(whole, parts)


@pytest.mark.parametrize("table", [np.eye(2), np.ones((2, 3)), np.ones((2, 2, 2)), 1e-99 + np.eye(2)])
def test_other_tables_are_refused(table):
    root = pose(Model.from_tables(table.shape, [(range(table.ndim), table)]), Question("mar"), Budget())
    assert not suits_ratios(root)
    with pytest.raises(Rejected):
        localise_ratios(root, [0], 0.1)


def test_rounds_of_walks_close_a_weak_sparse_model():
    rng = np.random.default_rng(0)
    pairs = np.argwhere(np.triu(rng.random((40, 40)) < 0.08, 1))
    model = Model.from_tables([2] * 40, [(pairs, rng.uniform(-0.2, 0.2, (len(pairs), 2, 2)))], log=True)
    ledger = Ledger(pose(model, Question("pr"), Budget()))
    sum_by_walks(ledger, ledger.problem, Budget())
    assert ledger.closed
    assert ledger.lower <= exact_sum(ledger.problem).about(ledger.problem.origin).lower <= ledger.upper
