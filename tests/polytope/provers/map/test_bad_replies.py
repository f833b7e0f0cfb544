"""A reply that is of no use costs its worker, and never the search."""

import math
import sys
import time

import pytest

import polytope
from messagepassing import generators
from messagepassing.threads import in_background
from polytope.proof.certificate import Certificate, Line
from polytope.proof.questions import Question
from polytope.proof.rules.reductions import compact
from polytope.provers import crew, tuning
from polytope.provers.partition import contraction
from tests import clusters, reference
from tests.clusters import tamper
from tests.polytope.provers.map import test_spreading
from tests.polytope.provers.map.test_spreading import sliced_model
from tests.trees import TREES

cluster, workers_do_the_work = clusters.cluster, test_spreading.workers_do_the_work


def test_a_true_bound_on_another_problem(cluster, monkeypatch, caplog):
    plant, make = TREES["cycles"]
    model, steps = make(), (Line("factorwise", (0,), {}), Line("list", (5,), {}))

    def search(ledger):
        derived = compact(ledger.problem)
        plant(ledger.reporting(derived, None), derived)(ledger.budget)

    monkeypatch.setattr("polytope.provers.map.prove_maximum", search)
    tamper(monkeypatch, lambda _: Certificate("", Question("map"), -math.inf, math.inf, steps).to_bytes())
    solution = polytope.solve(model, scheduler=cluster.scheduler_address, threads=1)
    assert solution.error is None
    assert solution.upper == pytest.approx(reference.joint(model).max(), abs=1e-5)
    assert "its steps were rejected: a bound is about an unrelated problem" in caplog.text


def test_a_trusted_reply_that_is_cut_short(cluster, monkeypatch, caplog):
    model, sum_here = sliced_model(monkeypatch), contraction._SlicedSum._sum_here

    def after_a_reply(*arguments):
        while "rejected" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.01)
        sum_here(*arguments)

    deadline = time.monotonic() + 5
    monkeypatch.setattr(contraction._SlicedSum, "_sum_here", after_a_reply)
    tamper(monkeypatch, lambda reply: reply[: len(reply) // 2])
    solution = polytope.solve(model, "pr", scheduler=cluster.scheduler_address, trust_workers=True, threads=1)
    assert (solution.status, solution.error, solution.rests_on_workers) == ("solved", None, False)
    assert "its steps were rejected" in caplog.text


def test_a_cluster_that_got_nothing_is_mentioned(cluster, caplog):
    assert polytope.solve(generators.grid(3), top=2, scheduler=cluster.scheduler_address).status == "solved"
    assert crew.UNUSED in caplog.text


def test_a_thread_that_is_beaten_to_a_reply_still_stops(cluster, monkeypatch):
    """The crew's thread is woken for a reply, and runs only when that is gone and its wait is over."""

    def search(ledger):
        replies, interval = crew.crew_for(ledger.problem)._returned, sys.getswitchinterval()
        sys.setswitchinterval(5)  # so that this thread keeps Python's lock
        try:
            time.sleep(tuning.LEAF_POLL_SECONDS / 4)
            replies.put(None)
            replies.get_nowait()
            too_late = time.monotonic() + 2 * tuning.LEAF_POLL_SECONDS
            while time.monotonic() < too_late:
                pass
        finally:
            sys.setswitchinterval(interval)

    monkeypatch.setattr("polytope.provers.map.prove_maximum", search)
    model = generators.complete(30)
    solving = in_background(lambda: polytope.solve(model, scheduler=cluster.scheduler_address, threads=1))
    assert solving.result(timeout=60).error is None
