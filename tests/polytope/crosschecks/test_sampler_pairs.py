import math
from dataclasses import replace

import pytest

from messagepassing import Budget, FactorGraph, Model, generators
from messagepassing.inference import Stop
from messagepassing.sampling import Gibbs
from polytope import crosscheck, solve
from polytope.crosschecks import sampler_pairs
from polytope.crosschecks.case import Case
from polytope.crosschecks.sampler_pairs import PAIRS
from tests import reference

GIBBS_PAIRS = [pair for name, pair in PAIRS.items() if name.startswith(("gibbs", "ais"))]


def case_of(model, evidence=None):
    return Case(FactorGraph.of(model, evidence)[0], budget=Budget.of(600))


def test_correct_samplers_pass_with_no_finding():
    case = case_of(generators.spin_glass(2, 3, coupling=0.5), {0: 1, 1: 0})
    outcomes = [pair(case) for pair in PAIRS.values()]
    assert [(outcome.passed, outcome.finding) for outcome in outcomes] == [(True, False)] * 8


def test_a_sampler_at_the_wrong_temperature_is_caught(monkeypatch):
    sweep = Gibbs._sweep
    monkeypatch.setattr(
        Gibbs, "_sweep", lambda self, run, rng: sweep(self, run._replace(betas=run.betas / 2), rng)
    )
    case = case_of(generators.spin_glass(2))
    kernel, annealing, chains = (pair(case) for pair in GIBBS_PAIRS)
    assert (kernel.passed, annealing.finding, chains.finding) == (False, True, True)


def test_weights_that_are_too_large_fail(monkeypatch):
    monkeypatch.setattr(Gibbs, "log_state_count", 40.0)
    outcome = GIBBS_PAIRS[1](case_of(generators.spin_glass(2)))
    assert not outcome.passed
    assert outcome.difference == pytest.approx(40 - 4 * 0.693, abs=0.2)


def widen(monkeypatch, below, above):
    """Have `solve` prove less: a wider interval for ln Z, and about [0, 1] for each marginal."""

    def loosely(*arguments, **options):
        solution = solve(*arguments, **options)
        lower = tuple(table / 10 for table in solution.marginals.lower)
        upper = tuple(0.9 + table / 10 for table in solution.marginals.upper)
        marginals = replace(solution.marginals, lower=lower, upper=upper)
        return replace(
            solution, lower=solution.lower - below, upper=solution.upper + above, marginals=marginals
        )

    monkeypatch.setattr(sampler_pairs, "solve", loosely)


@pytest.mark.parametrize("below", [3, math.inf])
def test_a_wide_interval_confirms_nothing(monkeypatch, below):
    widen(monkeypatch, below, 3)
    monkeypatch.setattr(Gibbs, "log_state_count", 4 * math.log(2) - 2.6)
    result = crosscheck(generators.spin_glass(2), only=["ais vs", "gibbs vs certified"], time_limit=600)
    assert (result.verdict, result.checks) == ("undecided", ())
    assert all("too wide to tell" in skip.reason for skip in result.skipped)


@pytest.mark.parametrize(("error", "is_finding"), [(0.002, False), (2.6, True)])
def test_the_difference_is_the_distance_from_the_truth(monkeypatch, error, is_finding):
    model = generators.spin_glass(2)
    widen(monkeypatch, 0.004, 0.004)
    ais = sampler_pairs.ais

    def off(*arguments, **options):
        return replace(ais(*arguments, **options), log_z=reference.value(model) - error)

    monkeypatch.setattr(sampler_pairs, "ais", off)
    (check,) = crosscheck(model, only="ais vs", time_limit=600).checks
    assert check.difference == pytest.approx(error)
    assert check.finding == is_finding


def test_a_crash_of_solve_fails_every_pair_that_needs_it(monkeypatch):
    def crashed(*arguments, **options):
        return replace(solve(*arguments, **options), error="IndexError")

    monkeypatch.setattr(sampler_pairs, "solve", crashed)
    result = crosscheck(generators.spin_glass(2), only=["ais vs", "gibbs vs certified"], time_limit=600)
    assert result.verdict == "failed"
    assert [check.note for check in result.checks] == ["solve crashed: IndexError"] * 2


def test_chains_that_zeros_keep_apart_fail_nothing():
    model = Model.from_tables([2, 2], [([0, 1], [[1, 0], [0, 9]])])
    result = crosscheck(model, only=["gibbs vs", "ais vs"], time_limit=600)
    assert [check.passed for check in result.checks] == [True] * 3


@pytest.mark.parametrize("stop", [Stop.NOT_MIXED, Stop.TIME_LIMIT, Stop.ITERATION_LIMIT])
@pytest.mark.parametrize(("function", "pair"), [("ais", "ais vs"), ("run_chains", "gibbs vs certified")])
def test_an_estimate_with_no_standard_error_passes_nothing(monkeypatch, function, pair, stop):
    sample = getattr(sampler_pairs, function)

    def without_errors(*arguments, **options):
        return replace(sample(*arguments, **options), stop=stop, residual=math.inf)

    monkeypatch.setattr(sampler_pairs, function, without_errors)
    result = crosscheck(generators.spin_glass(2), only=pair, time_limit=600)
    assert result.verdict == "undecided"
    assert [check.finding for check in result.checks] == [True]
