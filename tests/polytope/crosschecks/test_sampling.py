import pytest

from messagepassing import Budget, FactorGraph, Model, generators
from messagepassing.sampling import Gibbs
from polytope.crosschecks.case import Case
from polytope.crosschecks.sampling import PAIRS

GIBBS_PAIRS = [pair for name, pair in PAIRS.items() if name.startswith(("gibbs", "ais"))]


def case_of(model, evidence=None):
    return Case(FactorGraph.of(model, evidence)[0], budget=Budget.of(600))


def test_correct_samplers_pass_with_no_finding():
    case = case_of(generators.spin_glass(2, 3, coupling=0.5), {0: 1, 1: 0})
    outcomes = [pair(case) for pair in PAIRS.values()]
    assert [(outcome.passed, outcome.finding) for outcome in outcomes] == [(True, False)] * 7


def test_a_sampler_at_the_wrong_temperature_is_caught(monkeypatch):
    sweep = Gibbs._sweep
    monkeypatch.setattr(
        Gibbs, "_sweep", lambda self, state, betas, *rest: sweep(self, state, betas / 2, *rest)
    )
    case = case_of(generators.spin_glass(2))
    kernel, annealing, chains = (pair(case) for pair in GIBBS_PAIRS)
    assert (kernel.passed, annealing.finding, chains.finding) == (False, True, True)


def test_weights_that_are_too_large_fail(monkeypatch):
    monkeypatch.setattr(Gibbs, "log_state_count", 40.0)
    outcome = GIBBS_PAIRS[1](case_of(generators.spin_glass(2)))
    assert not outcome.passed
    assert outcome.difference == pytest.approx(40 - 4 * 0.693 - 20.7, abs=0.2)


def test_chains_that_zeros_keep_apart_fail_nothing():
    case = case_of(Model.from_tables([2, 2], [([0, 1], [[1, 0], [0, 9]])]))
    assert all(pair(case).passed for pair in GIBBS_PAIRS)
