import itertools
import json
import math
import threading
import time

import numpy as np
import pytest

import polytope
from messagepassing import InputError, Model, generators, write
from messagepassing.inference import Beliefs, Stop
from polytope.cli import run
from polytope.provers import solving
from tests import reference
from tests.polytope.proof import recipes


@pytest.mark.usefixtures("route")
def test_answers_to_random_questions_hold_in_exact_arithmetic():
    for seed in reference.cases(24, 2000):
        model = reference.random_model(seed, factors=12)
        question = recipes.random_question(model, np.random.default_rng(seed))
        solution = polytope.solve(
            model, question.task, evidence=dict(question.evidence), query=question.query
        )
        verdict = polytope.check(model, solution.certificate)
        assert solution.status == verdict.status != "bounded"
        recipes.assert_true(model, verdict)


@pytest.mark.parametrize(
    ("task", "query", "maximised"),
    [("map", None, range(9)), ("pr", None, ()), ("mar", None, ()), ("mmap", [1, 5], [1, 5])],
)
def test_a_prover_that_got_nowhere_still_leaves_two_finite_ends(monkeypatch, task, query, maximised):
    monkeypatch.setattr(solving, "prover_for", lambda _: (lambda ledger: None, 0.0))
    model, evidence = generators.grid(3, states=3), {4: 2}
    result = polytope.solve(model, task, evidence=evidence, query=query)
    assert -math.inf < result.lower <= reference.value(model, maximised, evidence) <= result.upper < math.inf
    assert polytope.check(model, result.certificate).lower == result.lower


def searching_with(monkeypatch, search):
    monkeypatch.setattr(solving, "prover_for", lambda _: (search, 0.0))


def crash(ledger):
    ledger.offer_assignment(ledger.problem, np.zeros(ledger.problem.layout.variable_count))
    raise IndexError("planted")


def test_a_crashed_search_keeps_its_checked_bounds_and_says_so(monkeypatch, tmp_path):
    searching_with(monkeypatch, crash)
    model = generators.grid(3)
    with pytest.warns(RuntimeWarning, match="planted"):
        result = polytope.solve(model, certificate=tmp_path / "proof")
    assert (result.status, result.stop, result.error) == ("bounded", "error", "IndexError('planted')")
    assert polytope.check(model, tmp_path / "proof").lower == result.lower > -math.inf


def test_a_crash_fails_any_test_that_does_not_expect_it(monkeypatch):
    searching_with(monkeypatch, crash)
    with pytest.raises(RuntimeWarning):
        polytope.solve(generators.grid(3))


def test_a_crashed_search_exits_1(monkeypatch, tmp_path, capsys):
    searching_with(monkeypatch, crash)
    write(generators.grid(3), tmp_path / "grid.LG")
    with pytest.warns(RuntimeWarning):
        assert run(["solve", str(tmp_path / "grid.LG"), "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["error"] == "IndexError('planted')"


def until_stopped(ledger):
    while not ledger.budget.spent:
        time.sleep(0.001)


def test_results_say_why_they_stopped(monkeypatch):
    model = generators.grid(3)
    assert polytope.solve(model).stop == "answered"
    assert polytope.solve(model, until=lambda verdict: True).stop == "until"
    searching_with(monkeypatch, until_stopped)
    assert polytope.solve(model, time_limit=0.05).stop == "time limit"
    searching_with(monkeypatch, lambda ledger: None)
    assert polytope.solve(model).stop == "no method can do more"
    searching_with(monkeypatch, lambda ledger: ledger.budget.within(1).require(10**12))
    result = polytope.solve(model)
    assert (result.stop, result.short_of_memory, result.error) == ("memory limit", True, None)


def test_no_thread_outlives_the_call(monkeypatch):
    ended = threading.Event()

    def slow_to_stop(ledger):
        until_stopped(ledger)
        time.sleep(0.5)
        ended.set()

    searching_with(monkeypatch, slow_to_stop)
    polytope.solve(generators.grid(3), time_limit=0.2, until=lambda verdict: False)
    assert ended.is_set()


@pytest.mark.parametrize("target", ["output", "certificate"])
@pytest.mark.parametrize("source", ["model.LG", "evidence", "query"])
def test_no_input_is_overwritten(tmp_path, target, source):
    write(generators.grid(2), tmp_path / "model.LG")
    (tmp_path / "evidence").write_text("1 0 1")
    (tmp_path / "query").write_text("1 2")
    before = (tmp_path / source).read_bytes()
    files = {"evidence": tmp_path / "evidence", "query": tmp_path / "query", target: tmp_path / source}
    with pytest.raises(InputError, match="already uses"):
        polytope.solve(tmp_path / "model.LG", "mmap", **files)
    assert (tmp_path / source).read_bytes() == before


def test_an_open_sum_is_written_as_the_estimate_with_its_largest_error(monkeypatch, tmp_path, caplog):
    model = generators.grid(3)
    truth = reference.value(model, (), {})

    def estimating(ledger):
        ledger.estimate = Beliefs(Stop.CONVERGED, 1, log_z=truth + 0.01)

    searching_with(monkeypatch, estimating)
    result = polytope.solve(model, "pr", output=tmp_path / "answer")
    assert result.status == "bounded"
    assert result.estimate == truth + 0.01
    assert float((tmp_path / "answer").read_text().split()[1]) * math.log(10) == pytest.approx(truth + 0.01)
    assert result.estimate_error >= max(result.upper - result.estimate, result.estimate - result.lower)
    assert "holds an estimate, which may miss ln Z by up to" in caplog.text


def test_an_upper_bound_below_every_score_is_infeasible():
    """Twelve pigeons in eleven holes."""
    pairs = list(itertools.combinations(range(12), 2))
    model = Model.from_tables([11] * 12, [(pairs, 1 - np.eye(11))])
    result = polytope.solve(model)
    assert result.status == polytope.check(model, result.certificate).status == "infeasible"


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("task", ["map", "pr", "mar", "mmap"])
@pytest.mark.parametrize("memory", [100, 3000, 30_000])
def test_too_little_memory_is_reported_and_still_enough_to_check(task, memory):
    model, query = generators.grid(12, states=3), [0, 3, 5] if task == "mmap" else None
    result = polytope.solve(model, task, query=query, memory=memory, time_limit=0.3, threads=1)
    assert result.short_of_memory
    assert polytope.check(model, result.certificate, memory=memory).upper == result.upper


def test_a_run_with_no_time_limit_does_not_blame_the_time(monkeypatch):
    searching_with(monkeypatch, lambda ledger: None)
    assert polytope.solve(generators.grid(3), time_limit=math.inf).stop == "no method can do more"


def test_a_callback_that_raises_loses_no_proof(monkeypatch, tmp_path):
    def progress(now):
        if now.lower > -math.inf:
            raise ValueError("planted")

    searching_with(monkeypatch, lambda ledger: None)
    with pytest.warns(RuntimeWarning, match="planted"):
        result = polytope.solve(generators.grid(3), progress=progress, certificate=tmp_path / "proof")
    assert result.stop == "error"
    assert polytope.check(generators.grid(3), tmp_path / "proof").lower == result.lower > -math.inf


def test_an_earlier_answer_does_not_pass_for_a_run_that_has_none(tmp_path):
    polytope.solve(generators.grid(2), output=tmp_path / "answer")
    with pytest.warns(UserWarning, match="no answer of positive weight exists"):
        polytope.solve(Model.from_tables([2], [([0], [0, 0])]), output=tmp_path / "answer")
    assert not (tmp_path / "answer").read_text()


def test_a_mask_is_not_taken_for_a_query():
    with pytest.raises(InputError, match="not a flag"):
        polytope.solve(generators.chain(2), "mmap", query=np.array([False, True]))
