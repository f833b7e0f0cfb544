"""Models that one step of the checker closes."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import polytope
from messagepassing import Budget, Model, generators
from polytope.proof.derivation import Rejected
from polytope.proof.questions import Question
from polytope.proof.rounding import Balls
from polytope.proof.rules.elimination import EliminationPlan, eliminate_all
from polytope.proof.verdict import pose
from polytope.provers import solving, tuning
from polytope.provers.ledger import Ledger
from tests import reference
from tests.polytope.proof import recipes

TASKS = ["map", "pr", "mar", "mmap"]
LOADED = """
import sys, threading
from polytope.cli import run
threading.Thread.start = None
for task in ("map", "pr", "mar"):
    assert run(["solve", "examples/sprinkler.bif", "--task", task]) == 0
import polytope
assert polytope.solve("examples/sprinkler.bif", "mmap", query=["Rain"]).status == "solved"
assert not {"numba", "scipy.sparse", "cvxpy"} & set(sys.modules)
"""


@pytest.fixture
def no_search(monkeypatch):
    monkeypatch.setattr(solving, "prover_for", None)


def cliques(count, states=2, seed=0):
    pairs = np.array(list(itertools.combinations(range(5), 2)))
    scopes = (5 * np.arange(count)[:, None, None] + pairs).reshape(-1, 2)
    tables = np.random.default_rng(seed).normal(size=(len(scopes), states, states))
    return Model.from_tables([states] * 5 * count, [(scopes, tables)], log=True)


def two_copies(model, rng):
    """Of its graph, each with weights of its own."""
    count, tables = len(model.cardinalities), []
    for first in (0, count):
        for scope, logs in model.factors:
            tables.append((first + np.array(scope, int), np.exp(logs) * rng.integers(1, 4, logs.shape)))
    return Model.from_tables(np.tile(model.cardinalities, 2), tables)


@pytest.mark.usefixtures("no_search")
@pytest.mark.parametrize("most_variables", [tuning.DIRECT_VARIABLES, 6])
def test_answers_hold_in_exact_arithmetic(monkeypatch, most_variables):
    """Two copies of a small model have more than 6 variables, and are then taken as rows."""
    monkeypatch.setattr(tuning, "DIRECT_VARIABLES", most_variables)
    for seed in reference.cases(40, 2000):
        rng = np.random.default_rng(seed)
        model = reference.random_model(seed)
        if most_variables == 6:
            model = two_copies(reference.random_model(seed, variables=4, states=2), rng)
        question = recipes.random_question(model, rng)
        solution = polytope.solve(model, question.task, evidence=question.evidence, query=question.query)
        verdict = polytope.check(model, solution.certificate)
        assert solution.status == verdict.status != "bounded"
        assert (solution.lower, solution.upper) == (verdict.lower, verdict.upper)
        recipes.assert_true(model, verdict)


@pytest.mark.usefixtures("no_search")
@pytest.mark.parametrize("task", TASKS)
def test_many_components_are_solved_together(task):
    count, model = 250, cliques(250)
    query = np.flatnonzero(np.random.default_rng(0).random(5 * count) < 0.4) if task == "mmap" else None
    solution = polytope.solve(model, task, query=query, evidence={7: 1})
    maximised = set(range(5 * count) if task == "map" else [] if query is None else query.tolist())
    total = 0.0
    for clique in range(count):
        factors = [(np.subtract(s, 5 * clique), t) for s, t in model.factors[10 * clique : 10 * clique + 10]]
        alone, evidence = Model.from_tables([2] * 5, factors, log=True), {2: 1} if clique == 1 else {}
        total += reference.value(alone, [v for v in range(5) if 5 * clique + v in maximised], evidence)
        if task == "mar":
            found = solution.marginals.lower[5 * clique : 5 * clique + 5]
            assert np.allclose(found, reference.marginals(alone, evidence), rtol=0, atol=1e-9)
    assert solution.status == "solved"
    assert solution.lower <= total <= solution.upper
    assert polytope.check(model, solution.certificate).upper == solution.upper


@pytest.mark.usefixtures("no_search")
@pytest.mark.parametrize("task", ["map", "mar"])
def test_a_huge_penalty_that_is_avoided_costs_nothing(task):
    table = np.array([[-1e30, 0.3], [0.7, -1e30]])
    model = Model.from_tables([2] * 4, [([[0, 1], [1, 2], [2, 3], [0, 3]], table)], log=True)
    solution = polytope.solve(model, task, evidence={0: 1})
    assert solution.status == "solved"
    assert solution.upper - solution.lower < 1e-12


@pytest.mark.usefixtures("no_search")
def test_whole_numbers_give_one_number():
    solution = polytope.solve(
        Model.from_tables([2] * 3, [([[0, 1], [0, 2], [1, 2]], 1 - np.eye(2))], log=True)
    )
    assert solution.lower == solution.upper == 2


def test_a_small_model_loads_no_compiler_and_starts_no_thread():
    subprocess.run(
        [sys.executable, "-c", LOADED], cwd=Path(__file__).parents[3], check=True, capture_output=True
    )


@pytest.mark.parametrize(
    ("order", "widths", "copies", "message"),
    [
        ([0, 1, 2, 2], [4], [1], "each variable once"),
        ([0, 1, 2, 3], [3], [1], "do not cover"),
        ([0, 1, 2, 3], [4, 1], [1, 0], "is empty"),
        ([0, 2, 1, 3], [2], [2], "joins two runs"),
        ([0, 1, 3, 2], [2], [2], "differ"),
        ([1, 0, 2, 3], [2], [2], "differ"),
        ([1, 0, 3, 2], [2], [2], "a sum must go first"),
    ],
)
def test_a_wrong_order_is_rejected(order, widths, copies, message):
    model = Model.from_tables([2] * 4, [([[0, 1], [2, 3]], [[1, 2], [3, 4]])])
    problem = pose(model, Question("mmap", (), (1, 3)), Budget())
    assert eliminate_all(problem, [0, 1, 2, 3], [2], [2], False).upper == pytest.approx(np.log(36))
    with pytest.raises(Rejected, match=message):
        eliminate_all(problem, order, widths, copies, False)


def test_a_wide_model_is_left_to_the_search():
    assert polytope.solve(generators.grid(30), time_limit=0.3).upper_from != "elimination"


@pytest.mark.usefixtures("no_search")
def test_a_wider_model_is_answered_rather_than_compiled_for(monkeypatch):
    monkeypatch.setattr(tuning, "DIRECT_ENTRIES", 10)
    monkeypatch.setattr(solving, "is_compiled", lambda task: False)
    assert polytope.solve(generators.grid(4)).status == "solved"


def test_small_components_beside_others_are_closed_when_a_search_splits_them_off():
    problem = pose(cliques(250), Question("pr"), Budget())
    many, last = Ledger(problem).split(problem, (np.arange(1250) >= 1245).astype(int))
    assert (many.closed, last.closed) == (True, False)


def test_the_clock_is_read_for_each_table_of_a_large_bucket(monkeypatch):
    """Each of them costs a pass over the bucket, and a certificate can add any number."""
    polls, leaves = [], 100
    scopes = [*itertools.combinations(range(13), 2), *((0, 13 + leaf) for leaf in range(leaves))]
    plan = EliminationPlan([2] * 113, [False] * 113, scopes, [*range(13, 113), *range(13)], Budget())
    monkeypatch.setattr(Budget, "require", lambda *_: polls.append(1))
    plan.run(Balls(*np.zeros((2, 4 * len(scopes), 1))), True, Budget())
    assert len(polls) > len(plan.buckets) + len(scopes) + 2 * leaves
