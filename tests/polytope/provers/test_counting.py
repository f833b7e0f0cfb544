"""`solve` answers models that are too wide for contraction, but full of zeros."""

import math

import numpy as np
import pytest

import polytope
from messagepassing import Budget, Model
from messagepassing.budget import clock
from messagepassing.cubes import Cubes
from messagepassing.factors import Clause
from polytope.proof.questions import Question
from polytope.proof.verdict import pose
from polytope.provers import tuning
from polytope.provers.counting import Counting, Halt
from polytope.provers.ledger import Ledger
from polytope.provers.logic import with_whole_clauses
from polytope.provers.partition import zeros
from polytope.provers.searches import prover_for
from tests import reference
from tests.polytope.proof.test_counting import model_with_zeros


def queens(size, weights=None):
    rows = np.arange(size)
    apart = np.abs(rows[:, None] - rows)
    tables = [((a, b), 1.0 * ((apart != 0) & (apart != b - a))) for b in rows for a in range(b)]
    own = [] if weights is None else [((row,), weights[row]) for row in rows]
    return Model.from_tables([size] * size, tables + own)


def placements(size, placed=()):
    if len(placed) == size:
        yield placed
    for column in range(size):
        if all(abs(column - other) not in (0, len(placed) - row) for row, other in enumerate(placed)):
            yield from placements(size, (*placed, column))


def random_formula(variables, clauses, seed):
    rng = np.random.default_rng(seed)
    tables = 1 - np.eye(8)[rng.integers(8, size=clauses)].reshape(-1, 2, 2, 2)
    return Model.from_tables([2] * variables, [(rng.permutation(variables)[:3], each) for each in tables])


def test_weighted_queens_have_the_value_and_marginals_of_their_placements():
    weights, boards = np.random.default_rng(0).uniform(0.2, 3, (10, 10)), np.array(list(placements(10)))
    masses = weights[np.arange(10), boards].prod(axis=1)
    model = queens(10, weights)
    solution = polytope.solve(model, "mar")
    verdict = polytope.check(model, solution.certificate)
    assert verdict.status == "solved"
    assert "count" in {step.rule for step in solution.certificate.steps}
    assert verdict.lower <= math.log(masses.sum()) <= verdict.upper
    for row in range(10):
        marginal = np.bincount(boards[:, row], masses, 10) / masses.sum()
        assert verdict.marginals.lower[row] == pytest.approx(marginal, abs=1e-9)


def test_a_loose_formula_is_counted_with_leaves_unless_marginals_are_wanted(monkeypatch):
    monkeypatch.setattr(tuning, "LEAF_PLAN_ENTRIES", 2000)  # so that a small formula has some
    monkeypatch.setattr(tuning, "LEAF_TABLE_ENTRIES", 30)
    monkeypatch.setattr(tuning, "REFUSED_LEAF_ENTRIES", 2000)
    model, found = random_formula(36, 70, 0), {}
    for task in ("pr", "mar"):
        ledger = Ledger(pose(model, Question(task), Budget()), wants_marginals=task == "mar")
        counting = Counting(ledger, ledger.problem)
        assert counting.run(Budget()) is Halt.FINISHED
        found[task] = ledger.lower, ledger.upper
        assert (counting._counter.effort > counting._counter.item_count) == (task == "pr")
    assert found["pr"] == pytest.approx(found["mar"], abs=1e-9)


def test_an_unsatisfiable_formula_is_proved_infeasible():
    model = random_formula(120, 700, 0)
    assert polytope.check(model, polytope.solve(model, "pr").certificate).status == "infeasible"


def test_the_prover_reports_the_best_query_and_its_value():
    for seed in reference.cases(25, 2000):
        rng = np.random.default_rng(seed)
        model = model_with_zeros(rng)
        query = tuple(rng.permutation(len(model.cardinalities))[: rng.integers(1, 4)].tolist())
        ledger, found = Ledger(pose(model, Question("mmap", (), query), Budget())), []
        counting = Counting(ledger, ledger.problem, lambda states, *_, found=found: found.append(states))
        assert counting.run(Budget()) is Halt.FINISHED
        value = reference.value(model, query, {})
        assert ledger.upper == pytest.approx(value, abs=1e-9)
        if value > -math.inf:
            assert reference.value(model, (), {v: found[-1][v] for v in query}) == pytest.approx(value)


def test_a_formula_that_defeats_clause_learning_is_left_to_contraction(monkeypatch):
    """Tseitin's parities on a torus have an odd total, and no short proof by resolution."""
    monkeypatch.setattr(zeros, "_is_narrow", lambda _: False)
    edges = np.arange(2 * 8 * 8).reshape(2, 8, 8)
    scopes = np.stack([*edges, np.roll(edges[0], 1, 0), np.roll(edges[1], 1, 1)], -1).reshape(-1, 4)
    odd = np.indices([2] * 4).sum(axis=0) % 2
    model = Model.from_tables([2] * edges.size, [(scopes[:1], odd), (scopes[1:], 1 - odd)])
    solution = polytope.solve(model, "pr", time_limit=60)
    assert solution.status == "infeasible"
    assert solution.seconds < 15


def test_long_clauses_are_put_together_again():
    rng = np.random.default_rng(0)
    clauses = [Clause(rng.permutation(12)[:10].tolist(), rng.integers(2, size=10).tolist()) for _ in range(6)]
    model = Model.from_tables([2] * 12, clauses)
    whole = with_whole_clauses(pose(model, Question("pr"), Budget()))
    assert Cubes.of(whole.graph, Budget()).lengths.tolist() == [10] * 6
    assert polytope.solve(model, "pr").lower == pytest.approx(reference.value(model.tabulated(), (), {}))


@pytest.mark.usefixtures("cpu_clock")
def test_a_search_that_cannot_end_stops_in_time_with_a_lower_bound():
    prover_for("pr")  # loading the kernels would take the whole turn
    model = random_formula(150, 400, 0)
    ledger = Ledger(pose(model, Question("pr"), Budget.of(time_limit=30)))
    began = clock()
    assert Counting(ledger, ledger.problem).run(ledger.budget.within(0.3)) is not Halt.FINISHED
    assert clock() - began < 5
    assert 0 < ledger.lower < ledger.upper


def test_a_search_pauses_when_its_turn_ends_and_gives_up_without_memory():
    ledger = Ledger(pose(random_formula(36, 70, 0), Question("pr"), Budget.of(time_limit=600)))
    counting = Counting(ledger, ledger.problem)
    assert counting.reduce(ledger.budget) is Halt.FINISHED
    assert counting.search(ledger.budget.within(0)) is Halt.PAUSED
    assert counting.search(ledger.budget.within(memory=1)) is Halt.GAVE_UP
    assert counting.search(ledger.budget) is Halt.FINISHED
    assert ledger.closed


def test_a_search_that_takes_all_the_time_still_leaves_a_rough_bound(monkeypatch):
    turns = []

    def search(counting, turn):
        turns.append(turn)
        if len(turns) == 3:  # the brief turn, the first long one, and the rest
            ledger.budget.stop()
        return Halt.PAUSED

    monkeypatch.setattr(Counting, "search", search)
    ledger = Ledger(pose(random_formula(150, 400, 0), Question("pr"), Budget.of(time_limit=30)))
    zeros.count_logical(ledger)
    assert len(turns) == 3
    assert 0 <= ledger.lower < ledger.upper < 0.9 * 150 * math.log(2)


def test_a_search_keeps_to_a_small_memory():
    model = random_formula(150, 400, 0)
    solution = polytope.solve(model, "pr", time_limit=0.5, memory="20MB")
    assert (solution.status, solution.error) == ("bounded", None)
    assert polytope.check(model, solution.certificate, memory="20MB").upper == solution.upper
