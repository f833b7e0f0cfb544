import numpy as np
import pytest

import polytope
from messagepassing import Budget, Model, generators
from polytope.proof.questions import Question
from polytope.proof.verdict import pose
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.primal_heuristics import satisfy
from polytope.provers.partition import strategy, witnesses
from polytope.provers.presolve import presolve
from tests import reference


def planted_formula(variables, clauses):
    """Random 3-SAT, of the clauses that a hidden assignment and its opposite both satisfy."""
    rng, tables = np.random.default_rng(0), []
    hidden = rng.integers(2, size=variables)
    while len(tables) < clauses:
        scope, forbidden = rng.choice(variables, 3, replace=False), rng.integers(2, size=3)
        if 0 < (forbidden == hidden[scope]).sum() < 3:
            table = np.ones((2, 2, 2))
            table[tuple(forbidden)] = 0
            tables.append((scope, table))
    return Model.from_tables([2] * variables, tables)


@pytest.fixture
def no_decoding(monkeypatch):
    def first_states(graph, *_, **__):
        return np.zeros(graph.layout.variable_count, np.int64)

    monkeypatch.setattr(witnesses, "decode", first_states)
    monkeypatch.setattr("polytope.provers.mini_buckets.sums.decode", first_states)
    monkeypatch.setattr(tuning, "MOST_COUNTED_BOOLEANS", 0)


def sums_of(model):
    ledger = Ledger(pose(model, Question("pr"), Budget()))
    return ledger, witnesses.WitnessSums(ledger, presolve(ledger.problem))


def test_a_feasible_model_gets_a_true_lower_bound_and_then_one_above_its_maximum(no_decoding):
    for seed in reference.cases(40, 2000):
        model = reference.random_model(seed, variables=7, factors=18, arity=3)
        ledger, sums = sums_of(model)
        weight = reference.exact_weight(model)
        sums.satisfy(Budget())
        assert (ledger.lower > -np.inf) == (weight > 0)
        sums.most_probable(Budget())
        assert reference.encloses(ledger.lower, ledger.upper, weight)
        maximum = reference.value(model, range(len(model.cardinalities)))
        assert ledger.lower >= maximum - 1e-5 * (1 + abs(maximum))


def test_the_sum_around_a_witness_passes_it_where_variables_must_be_fixed(monkeypatch):
    monkeypatch.setattr(tuning, "WITNESS_SUM_LOG_WORK", 6)
    model = planted_formula(18, 40)
    ledger, sums = sums_of(model)
    sums.satisfy(Budget())
    assert ledger.lower_label == "an exact sum around an assignment"
    assert 0 < ledger.lower < reference.value(model)


def test_a_formula_that_decoding_fails_on_gets_a_checked_lower_bound(no_decoding):
    model = planted_formula(170, 730)
    solution = polytope.solve(model, "pr", time_limit=20, until=lambda found: found.lower > -np.inf)
    assert solution.history[-1].label == "a possible assignment"
    assert polytope.check(model, solution.certificate).lower == solution.lower > -1e-9


def test_a_wrong_witness_proves_nothing(no_decoding, monkeypatch):
    monkeypatch.setattr(witnesses, "possible_assignment", lambda graph, budget, near: near)
    pairs = [(a, b) for a in range(6) for b in range(a)]
    ledger, sums = sums_of(Model.from_tables([5] * 6, [(pairs, 1 - np.eye(5))]))
    sums.satisfy(Budget())
    assert ledger.lower == -np.inf


def test_solve_ends_with_the_most_probable_assignment_if_nothing_else_beats_it(monkeypatch):
    monkeypatch.setattr(strategy, "_bounding", lambda *_: [])
    monkeypatch.setattr(strategy.mini_buckets, "bound_sum", lambda *_, **__: False)
    model = generators.complete(45)
    best = polytope.solve(model, "map", time_limit=0.2).lower
    assert polytope.solve(model, "pr", time_limit=10, until=lambda found: found.lower >= best).lower >= best


def test_a_formula_within_exact_reach_needs_no_sat_solver(no_decoding, monkeypatch):
    monkeypatch.setattr(witnesses, "possible_assignment", lambda *_: pytest.fail("it was called"))
    assert polytope.solve(planted_formula(40, 120), "pr").status == "solved"


def test_map_takes_a_possible_assignment_from_the_sat_solver():
    model = planted_formula(150, 600)
    ledger = Ledger(pose(model, Question("map"), Budget()))
    assert ledger.lower == -np.inf
    satisfy(ledger, ledger.problem, Budget())
    assert ledger.lower == 0
