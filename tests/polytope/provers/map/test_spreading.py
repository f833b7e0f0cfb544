"""One question on a loopback cluster: leaves, slices, components and checking."""

import itertools
import json
import math
import threading
import time
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest

import polytope
from messagepassing import InputError, generators, write
from messagepassing.cluster import WorkerLost
from messagepassing.maxcut.low_rank import random_vectors
from polytope.cli import run
from polytope.provers import errands, tuning
from polytope.provers.crew import Primed
from polytope.provers.map import branch_and_bound, branch_on_spins, farming
from polytope.provers.partition import contraction
from polytope.provers.scheduler import Policy, Scheduler
from polytope.provers.searches import SEARCHES, prover_for
from tests import clusters, reference
from tests.clusters import answered, loopback_cluster, tamper, worker_process
from tests.proving import verdict_or_failure
from tests.trees import TREES, only_tree, side_by_side

cluster, requests = clusters.cluster, clusters.requests


@pytest.fixture(autouse=True)
def workers_do_the_work(monkeypatch):
    """While the cluster has a worker, this machine leaves it every part that may be sent."""
    take, claim = branch_and_bound.BranchAndBound.take, errands.Errands.claim

    def take_only_staying(tree, wait=False, to_send=False):
        if tree._crew and tree._crew.threads and not (to_send or tree._open.staying):
            time.sleep(0.005)
            return None
        return take(tree, wait=wait, to_send=to_send)

    def claim_only_tried(self, index):
        asked.setdefault(self, time.monotonic())
        return (self._away or index not in self._waiting or time.monotonic() > asked[self] + 5) and claim(
            self, index
        )

    asked = {}
    monkeypatch.setattr(branch_and_bound.BranchAndBound, "take", take_only_staying)
    monkeypatch.setattr(errands.Errands, "claim", claim_only_tried)
    monkeypatch.setattr(tuning, "JOB_SECONDS", 0.02)


def assert_optimal(model, solution):
    assert (solution.status, solution.error) == ("solved", None)
    assert solution.lower == pytest.approx(reference.joint(model).max(), abs=1e-6)
    assert polytope.check(model, solution.certificate).status == "solved"


@pytest.mark.parametrize("name", TREES)
def test_workers_grow_a_tree_into_one_certificate(name, cluster, requests, monkeypatch, caplog):
    model = only_tree(monkeypatch, name)
    assert_optimal(model, polytope.solve(model, scheduler=cluster.scheduler_address, threads=1))
    assert answered(requests)
    assert "Going on" not in caplog.text


def test_leaves_take_their_vectors_with_them(cluster, requests, monkeypatch):
    model, cold_starts = only_tree(monkeypatch, "spins"), []
    monkeypatch.setattr(tuning, "JOB_SECONDS", 0.0)  # so that every leaf travels
    monkeypatch.setattr(tuning, "JOB_SECONDS_PER_THREAD", 1e-3)
    monkeypatch.setattr(
        branch_on_spins, "random_vectors", lambda n: cold_starts.append(n) or random_vectors(n)
    )
    assert_optimal(model, polytope.solve(model, scheduler=cluster.scheduler_address, threads=1))
    assert answered(requests) > 2  # the root's children went out, and theirs came back and went out
    assert len(cold_starts) == 1


@pytest.mark.parametrize(
    "spoil",
    [
        np.zeros_like,
        lambda start: np.full_like(start, -128),
        lambda start: start[1:],
        lambda start: start * 1e300,
        lambda start: start.astype(np.int64) << 50,
    ],
    ids=["zeros", "all alike", "short", "huge doubles", "huge integers"],
)
def test_a_spoilt_warm_start_changes_no_verdict(spoil, cluster, requests, monkeypatch):
    def spoilt(bound, start):
        return (
            bound
            if start is None
            else Primed(bound.origin, bound.interval, bound.step, warm_start=spoil(start))
        )

    model = only_tree(monkeypatch, "spins")
    monkeypatch.setattr(tuning, "JOB_SECONDS", 0.0)
    monkeypatch.setattr(farming, "primed", spoilt)
    assert_optimal(model, polytope.solve(model, scheduler=cluster.scheduler_address, threads=1))
    assert answered(requests)


def test_a_worker_that_is_killed_costs_only_its_part(requests, monkeypatch, tmp_path, caplog):
    model = only_tree(monkeypatch, "cycles")
    submit = clusters.Cluster.submit
    with loopback_cluster(0) as cluster, worker_process(cluster, tmp_path) as victim:

        def kill_with_the_second_job(*arguments):
            reply = submit(*arguments)
            if answered(requests) and victim.poll() is None:
                victim.kill()
                victim.wait()
            return reply

        monkeypatch.setattr(clusters.Cluster, "submit", kill_with_the_second_job)
        solution = polytope.solve(model, scheduler=cluster.scheduler_address, threads=1, time_limit=300)
        assert victim.poll() is not None
    assert_optimal(model, solution)
    assert "Going on without the worker" in caplog.text


def damaged(reply, rng):
    """Cut short, or with a step changed: its premises, its rule, or an argument."""
    fields = json.loads(reply)
    steps = fields["steps"]
    step, kind = steps[rng.integers(len(steps))], rng.integers(6)
    if kind == 0:
        return reply[: len(reply) // 2]
    if kind == 1:
        step["premises"] = rng.integers(len(steps) + 5, size=len(step["premises"])).tolist()
    elif kind == 2:
        step["rule"] = str(rng.choice(["factorwise", "meet", "join", "inherit", "vouched"]))
    elif kind == 3:  # each split loses its other branch
        for step in steps:
            if step["rule"] == "join":
                step["premises"] = step["premises"][:1] * len(step["premises"])
    elif kind == 4:  # the leaves get each other's bounds
        for step in steps:
            if step["rule"] == "meet":
                step["premises"][1] = int(rng.integers(step["premises"][1] + 1))
    else:
        for step in steps:
            step["arguments"] = {name: not_quite(value, rng) for name, value in step["arguments"].items()}
    return json.dumps(fields).encode()


def not_quite(value, rng):
    if isinstance(value, dict):
        [(packing, text)] = value.items()
        place = int(rng.integers(len(text) - 4))
        return {packing: text[:place] + "A" + text[place + 1 :]}
    return value


@pytest.mark.parametrize("seed", reference.cases(3, 60))
def test_damaged_steps_make_no_false_bound(seed, cluster, requests, monkeypatch):
    model, rng, heard = only_tree(monkeypatch, "cycles"), np.random.default_rng(seed), []
    tamper(monkeypatch, lambda reply: damaged(reply, rng))
    solution = polytope.solve(model, scheduler=cluster.scheduler_address, threads=1, progress=heard.append)
    assert answered(requests)
    assert_optimal(model, solution)
    assert all(each.lower <= solution.upper and solution.lower <= each.upper for each in heard)


def test_a_worker_that_claims_too_much_is_named(cluster, monkeypatch, caplog):
    model = only_tree(monkeypatch, "cycles")
    tamper(monkeypatch, lambda reply: reply.replace(b'"rule": "meet"', b'"rule": "vouched"'))
    assert_optimal(model, polytope.solve(model, scheduler=cluster.scheduler_address, threads=1))
    assert "its steps were rejected" in caplog.text


@pytest.mark.parametrize("ending", ["time limit", "interrupted"])
def test_the_workers_stop_with_the_client(ending, cluster, monkeypatch):
    model, working, stopped = only_tree(monkeypatch, "cycles"), threading.Event(), threading.Event()

    def endless(_, share, limit):
        working.set()
        while not limit.stops[0].is_set():
            time.sleep(0.01)
        stopped.set()

    def finishes(future, given_up):
        assert working.wait(60)
        if ending == "interrupted":
            raise KeyboardInterrupt
        future.exception()

    monkeypatch.setattr(branch_and_bound.BranchAndBound, "expand_whole_leaves", endless)
    monkeypatch.setattr("polytope.provers.supervising.finishes", finishes)
    limit = 60 if ending == "interrupted" else 1.5
    solution = polytope.solve(model, scheduler=cluster.scheduler_address, time_limit=limit)
    assert (solution.status, solution.stop) == ("bounded", ending)
    assert stopped.wait(10)


def sliced_model(monkeypatch):
    monkeypatch.setattr(tuning, "SLICED_SECONDS", 0.0)
    monkeypatch.setattr(tuning, "CHEAP_SLICING", math.inf)
    monkeypatch.setattr(tuning, "WORKERS_SLICING", math.inf)
    return generators.complete(12)


@pytest.mark.parametrize("task", ["pr", "mar"])
def test_trusted_workers_share_a_sum(task, cluster, requests, monkeypatch):
    model, sum_here = sliced_model(monkeypatch), contraction._SlicedSum._sum_here

    def after_a_worker(*arguments):
        deadline = time.monotonic() + 10
        while not answered(requests) and time.monotonic() < deadline:
            time.sleep(0.01)
        sum_here(*arguments)

    monkeypatch.setattr(contraction._SlicedSum, "_sum_here", after_a_worker)
    solution = polytope.solve(model, task, scheduler=cluster.scheduler_address, trust_workers=True, threads=1)
    assert answered(requests)
    assert solution.rests_on_workers
    assert "the workers' arithmetic" in str(solution)
    verdict = polytope.check(model, solution.certificate)
    assert (solution.status, solution.lower, solution.upper) == ("solved", verdict.lower, verdict.upper)
    assert solution.lower == pytest.approx(np.logaddexp.reduce(reference.joint(model), axis=None))
    if task == "mar":
        assert np.array_equal(solution.marginals.lower, verdict.marginals.lower)


def test_a_sum_is_not_left_to_untrusted_workers(cluster, requests, monkeypatch, caplog):
    solution = polytope.solve(sliced_model(monkeypatch), "pr", scheduler=cluster.scheduler_address)
    assert solution.status == "solved"
    assert not requests
    assert not solution.rests_on_workers
    assert "stays on this machine" in caplog.text


@pytest.mark.parametrize("task", ["map", "pr"])
def test_workers_take_components(task, cluster, requests, monkeypatch, caplog):
    pieces = [generators.complete(5, states=3, seed=seed) for seed in range(3)]
    model, search = side_by_side(pieces), prover_for(task)[0]

    def by_components(ledger):
        if ledger.problem.layout.variable_count == 5:
            return search(ledger)
        ledgers = ledger.split(ledger.problem, np.repeat(range(3), 5))
        provers = errands.spread_components(
            ledgers, [lambda _, each=each: search(each) for each in ledgers], task
        )
        return Scheduler(ledger, [(prover, 1.0) for prover in provers], Policy.IN_ORDER)(ledger.budget)

    monkeypatch.setattr("polytope.provers.{}.{}".format(*SEARCHES[task]), by_components)
    monkeypatch.setattr("polytope.provers.ledger.Ledger.offer_direct", lambda _: None)
    solution = polytope.solve(model, task, scheduler=cluster.scheduler_address, threads=1)
    total = np.max if task == "map" else lambda joint: np.logaddexp.reduce(joint, axis=None)
    assert solution.lower == pytest.approx(sum(total(reference.joint(piece)) for piece in pieces))
    assert polytope.check(model, solution.certificate).status == "solved"
    assert answered(requests)
    assert "Going on" not in caplog.text


@pytest.fixture(params=["sound", "every request hangs", "some hang and some are lost", "every setup hangs"])
def health(request, requests, monkeypatch):
    """The state of the cluster during a check. A check that waited for it would run out of time."""
    submit, turns = clusters.Cluster.submit, itertools.count()

    def unreliable(*arguments):
        reply, turn = Future(), next(turns) % 3
        if turn == 1:
            reply.set_exception(WorkerLost())
        return submit(*arguments) if turn == 0 else reply

    if request.param != "sound":
        monkeypatch.setattr("polytope.proof.remote.SILENT_SECONDS", 0.0)
        is_ready = request.param != "every setup hangs"
        monkeypatch.setattr(clusters.Cluster, "vacancy", lambda self: self.present[0] if is_ready else None)
        hangs = request.param == "every request hangs"
        monkeypatch.setattr(clusters.Cluster, "submit", (lambda *_: Future()) if hangs else unreliable)
    return request.param


def on_cluster(model, certificate, cluster):
    return verdict_or_failure(model, certificate, scheduler=cluster.scheduler_address, time_limit=120)


@pytest.mark.parametrize("name", ["cycles", "states"])
def test_a_cluster_changes_neither_the_verdict_nor_the_first_failure(
    name, health, cluster, requests, monkeypatch
):
    model, rejections = only_tree(monkeypatch, name), 0
    certificate = polytope.solve(model, threads=1).certificate
    for seed in reference.cases(2, 150 if health == "sound" else 25):
        rng, steps = np.random.default_rng(seed), list(certificate.steps)
        place = rng.integers(len(steps))
        premises = list(steps[place].premises)
        premises[rng.integers(len(premises))] = int(rng.integers(-1, place + 3))
        steps[place] = steps[place]._replace(premises=tuple(premises))
        changed = replace(certificate, steps=tuple(steps))
        expected = verdict_or_failure(model, changed)
        assert on_cluster(model, changed, cluster) == expected
        rejections += isinstance(expected, str)
    assert rejections
    if health == "sound":
        assert answered(requests)


def test_only_lost_leaves_are_left_to_the_last_replay(health, cluster, monkeypatch):
    model, left = only_tree(monkeypatch, "cycles"), []
    certificate = polytope.solve(model).certificate
    expected, replay = verdict_or_failure(model, certificate), polytope.proof.checking.replay

    def recorded(given, lines, *rest, **options):
        left.extend(line.rule for line in lines.values())
        return replay(given, lines, *rest, **options)

    monkeypatch.setattr("polytope.proof.checking.replay", recorded)
    assert on_cluster(model, certificate, cluster) == expected
    assert ("add_cycles" in left) == (health == "some hang and some are lost")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"trust_workers": True}, "without a scheduler"), ({"scheduler": ""}, "empty")],
)
def test_bad_options_are_refused(options, message):
    pytest.importorskip("distributed")
    with pytest.raises(InputError, match=message):
        polytope.solve(generators.grid(2), **options)


def test_the_commands_take_a_scheduler(cluster, requests, monkeypatch, tmp_path, capsys):
    model, proof = str(tmp_path / "model.lg"), str(tmp_path / "proof.json")
    write(only_tree(monkeypatch, "cycles"), model)
    assert run(["solve", model, "--certificate", proof, "--scheduler", cluster.scheduler_address]) == 0
    assert answered(requests)
    assert run(["check", model, proof, "--scheduler", cluster.scheduler_address]) == 0
    assert "verified with the workers" in capsys.readouterr().out
