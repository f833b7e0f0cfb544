import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import messagepassing
import polytope
from messagepassing import InputError, generators
from polytope.batching import pools
from polytope.batching.worker import work
from polytope.cli import run
from tests import reference

PAIR = "MARKOV 2 2 2 1 2 0 1 4 {} 0 1 4"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def in_process(monkeypatch):
    """Skips starting workers, for the tests that are not about them."""
    monkeypatch.setattr(pools.LocalPool, "run", lambda _, parcel: work(parcel))


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def summary():
    with open("out/summary.csv", newline="") as file:
        return list(csv.DictReader(file))


def assert_right_and_checked(entry):
    model = messagepassing.read(entry.model)
    evidence = messagepassing.formats.as_evidence(model, entry.evidence)
    maximised = range(len(model.cardinalities)) if entry.task == "map" else ()
    assert entry.lower - 1e-9 <= reference.value(model, maximised, evidence) <= entry.upper + 1e-9
    assert polytope.check(model, Path("out", entry.certificate)).status == entry.status == "solved"
    assert json.loads(Path("out", entry.result).read_text())["upper"] == entry.upper


def test_the_command_survives_bad_models_and_equal_names(capsys):
    models = [
        write("a/m.uai", PAIR.format(7)),
        write("b/M.uai", PAIR.format(9)),
        write("=1+1.uai", PAIR.format(2)),
    ]
    bad = [write("a/cut.uai", "MARKOV 2 2"), "missing.uai"]
    assert run(["batch", *models, *bad, "./a/m.uai", "--output", "out", "--workers", "1"]) == 1
    assert capsys.readouterr().out.startswith("3 solved, 2 failed")
    rows = summary()
    assert [row["model"] for row in rows] == [*models[:2], "'=1+1.uai", *bad]
    assert [row["error"].partition(":")[0] for row in rows] == ["", "", "", *bad]
    again = polytope.batch(models, "out")
    assert again.resumed == 3
    for entry in again.results:
        assert_right_and_checked(entry)


@pytest.mark.usefixtures("in_process")
def test_a_second_run_redoes_just_what_changed():
    models = [write(f"{number}.uai", PAIR.format(number)) for number in range(6)]
    first = polytope.batch(models, "out").results
    before = os.stat(models[0])
    os.utime(write(models[0], PAIR.format(9)), ns=(before.st_atime_ns, before.st_mtime_ns))
    Path("out", first[1].certificate).unlink()
    Path("out", first[2].result).write_text(
        json.dumps(json.loads(Path("out", first[2].result).read_text()) | {"upper": 0})
    )
    Path(models[3]).touch()
    write(models[5], "broken")
    second = polytope.batch(models, "out").results
    assert [entry.resumed for entry in second] == [False, False, False, True, True, False]
    for entry in second[:5]:
        assert_right_and_checked(entry)
    assert not Path("out", first[5].result).exists()
    assert polytope.batch(models, "out", time_limit=5).resumed == 0


@pytest.mark.usefixtures("in_process")
def test_many_evidence_files_and_a_models_own(capsys):
    model, files = (
        write("m.uai", PAIR.format(7)),
        [write("m.uai.evid", "1 0 1"), write("e.evid", "2 0 0 1 1")],
    )
    assert run(["batch", model, "--output", "out", "--evidence", *files, "--json"]) == 0
    assert [entry["status"] for entry in json.loads(capsys.readouterr().out)["results"]] == [
        "solved",
        "infeasible",
    ]
    write("e.evid", "1 1 1")
    own, changed = polytope.batch(model, "out", evidence=files).results
    assert (own.resumed, changed.resumed) == (True, False)
    assert_right_and_checked(changed)
    assert polytope.batch(model, "out", own_evidence=True).results[0].upper == own.upper


def worker_that(monkeypatch, misdeed):
    """Local workers that run a statement before each job, with the model's file name in `name`."""
    script = f"""
import os, signal, time
from polytope.batching import worker
def work(parcel):
    name = parcel.files["model"].path.name
    {misdeed}
    return worker.Solved(dict(status="solved", lower=0.0, upper=0.0, seconds=0.0), b"")
worker.work = work
worker.serve()"""
    monkeypatch.setattr(pools, "WORKER_COMMAND", [sys.executable, "-c", script])


def test_a_dead_worker_spoils_nothing_else(monkeypatch):
    worker_that(
        monkeypatch,
        "print('noise', flush=True)\n"
        "    if name == 'always' or name == 'once' and not os.path.exists('died'):\n"
        "        open('died', 'w'); os.kill(os.getpid(), signal.SIGKILL)",
    )
    result = polytope.batch([write(name, "") for name in ("once", "always", "never")], "out", workers=1)
    assert [entry.status for entry in result.results] == ["solved", "failed", "solved"]
    assert "worker died" in result.results[1].error


def test_ctrl_c_keeps_what_finished_and_ends_the_workers(monkeypatch):
    worker_that(
        monkeypatch,
        "if name == 'slow':\n"
        "        with open('pid', 'w') as file: file.write(str(os.getpid()))\n"
        "        while not os.path.exists('seen'): time.sleep(0.01)\n"
        "        time.sleep(0.1); os.kill(os.getppid(), signal.SIGINT); time.sleep(600)",
    )
    models = [write(name, "") for name in ("quick", "slow", "never")]
    result = polytope.batch(models, "out", workers=1, progress=lambda *_: Path("seen").touch())
    assert (result.interrupted, result.failed) == (True, 0)
    assert [row["status"] for row in summary()] == ["solved", "pending", "pending"]
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "mode"}, "no task"),
        ({"query": "q"}, "no other task takes one"),
        ({"time_limit": 0}, "time limit"),
        ({"workers": 0}, "from 1 to"),
        ({"output": "m.uai"}, "cannot make this folder"),
    ],
)
def test_bad_options_are_refused_before_any_job(options, message):
    with pytest.raises(InputError, match=message):
        polytope.batch([write("m.uai", PAIR.format(1))], **{"output": "out"} | options)


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and two workers on loopback. In their folder the models' paths lead nowhere."""
    distributed = pytest.importorskip("distributed")
    elsewhere, processes = tmp_path / "elsewhere", []
    elsewhere.mkdir()

    def start(*arguments):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *local]
        processes.append(subprocess.Popen(command, cwd=elsewhere, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port", "0", "--scheduler-file", "address.json")
        while not (elsewhere / "address.json").exists() or not (elsewhere / "address.json").stat().st_size:
            assert processes[0].poll() is None
            time.sleep(0.05)
        address = json.loads((elsewhere / "address.json").read_text())["address"]
        for _ in range(2):
            start("worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", ".")
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, *processes[:2]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_finishes_though_a_worker_is_killed_midway(cluster):
    address, scheduler, victim = cluster
    models = [f"{seed}.lg" for seed in range(24)]
    for seed, name in enumerate(models):
        messagepassing.write(generators.spin_glass(3, seed=seed), name)
    finished = []

    def kill_after_three(entry, _):
        finished.append(entry)
        if len(finished) == 3:
            victim.kill()

    result = polytope.batch(
        [*models, write("cut.uai", "MARKOV")], "out", scheduler=address, progress=kill_after_three
    )
    assert victim.wait() == -signal.SIGKILL
    assert result.failed == 1
    assert result.results[-1].error.startswith("cut.uai: ")
    for entry in result.results[:-1]:
        assert_right_and_checked(entry)

    def kill_the_scheduler(*_):
        scheduler.kill()

    orphaned = polytope.batch(models, "again", scheduler=address, progress=kill_the_scheduler)
    assert 0 < orphaned.failed < len(models)
    assert "scheduler" in orphaned.results[-1].error
