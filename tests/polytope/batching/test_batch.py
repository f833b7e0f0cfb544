import csv
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import mkdtemp

import psutil
import pytest

import messagepassing
import polytope
from messagepassing import InputError, generators
from polytope.batching import pools
from polytope.batching.worker import work
from polytope.cli import run
from polytope.provers import solving
from tests import reference

PAIR = "MARKOV 2 2 2 1 2 0 1 4 {} 0 1 4"
RELEASED = Path(__file__).with_name("released")  # written by version 0.1.0
COMMAND = [sys.executable, "-c", "from polytope.cli import main; main()"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def in_process(monkeypatch, tmp_path):
    """Skips starting workers, for the tests that are not about them."""
    monkeypatch.setattr(pools.LocalPool, "run", lambda _, parcel, __: work(parcel, mkdtemp(dir=tmp_path)))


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


@pytest.mark.usefixtures("in_process")
def test_own_evidence_that_is_missing_does_not_pass_in_silence(caplog, capsys):
    models = [write(f"{name}.uai", PAIR.format(7)) for name in "abc"]
    with pytest.raises(InputError, match=r"a\.uai\.evid"):
        polytope.batch(models, "out", own_evidence=True)
    assert not Path("out").exists()
    write("b.uai.evid", "1 0 1")
    assert run(["batch", *models, "--output", "out", "--own-evidence"]) == 0
    assert [message.partition(":")[0] for message in caplog.messages] == ["a.uai", "c.uai"]
    assert "in 1 of 3 jobs" in capsys.readouterr().out
    assert [(row["evidence"], row["observed_count"]) for row in summary()] == [
        ("", "0"),
        ("b.uai.evid", "1"),
        ("", "0"),
    ]


@pytest.mark.usefixtures("in_process")
def test_results_state_their_query_and_why_they_stopped(capsys):
    write("m.uai.query", "1 1")
    assert run(["batch", write("m.uai", PAIR.format(7)), "--output", "out", "--task", "mmap"]) == 0
    words = capsys.readouterr().out.split()
    assert words[2:6] == ["evidence", "none", "query", "m.uai.query"]
    assert [(row["query"], row["stop"]) for row in summary()] == [("m.uai.query", "answered")]


def test_an_index_in_an_evidence_file_is_not_read_as_a_label():
    network = """network n {}
    variable Stars { type discrete [3] {1, 2, 3}; }
    probability (Stars) { table 0.5, 0.3, 0.2; }"""
    evidence = [write("index.evid", "1 0 2"), write("label.evid", "Stars=2")]
    done = polytope.batch(write("m.bif", network), "out", evidence=evidence, workers=1)
    assert [math.exp(entry.upper) for entry in done.results] == pytest.approx([0.2, 0.3])


@pytest.mark.parametrize(
    "taken", ["summary.csv", "results/m.uai+m.uai.json", "certificates/m.uai+m.uai.cert"]
)
def test_no_input_is_overwritten(taken):
    Path("out").mkdir()
    Path("m.uai").symlink_to(write(f"out/{taken}", PAIR.format(7)))
    with pytest.raises(InputError, match="already uses"):
        polytope.batch("m.uai", "out", evidence=write("evidence/m.uai", "0"))
    assert Path("m.uai").read_text() == PAIR.format(7)


@pytest.mark.usefixtures("in_process")
@pytest.mark.filterwarnings("ignore:the search stopped early")
def test_a_crashed_search_keeps_its_bounds_fails_and_is_redone(monkeypatch):
    messagepassing.write(generators.spin_glass(3), "m.lg")
    with monkeypatch.context() as patch:
        patch.setattr(solving, "prover_for", lambda task: (lambda ledger: 1 / 0, 0.0))
        assert run(["batch", "m.lg", "--output", "out"]) == 1
    [row] = summary()
    assert (row["status"], row["stop"]) == ("failed", "error")
    assert "ZeroDivisionError" in row["error"]
    assert polytope.check("m.lg", Path("out", row["certificate"])).upper == float(row["upper"])
    [again] = polytope.batch("m.lg", "out").results
    assert not again.resumed
    assert_right_and_checked(again)


@pytest.mark.usefixtures("in_process")
def test_a_released_folder_resumes(monkeypatch):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    monkeypatch.setattr(polytope, "solve", lambda *_, **__: pytest.fail("it was solved again"))
    shutil.move("map", "out")
    before = summary()
    done = polytope.batch(["pair.uai", "grid.lg"], "out", own_evidence=True)
    assert [(entry.stop, entry.observed_count) for entry in done.results] == [
        ("answered", 1),
        ("answered", 0),
    ]
    for entry, old, new in zip(done.results, before, summary(), strict=True):
        assert_right_and_checked(entry)
        assert {column: new[column] for column in old} == old | {"resumed": "True"}

    # It says `solved`, with every marginal at [0, 1].
    assert json.loads(Path("mar/results/clique.lg.json").read_text())["status"] == "solved"
    for _ in range(2):
        [entry] = polytope.batch("clique.lg", "mar", task="mar", memory="20kB", gap=0.2).results
        assert (entry.resumed, entry.status) == (True, "bounded")
        assert json.loads(Path("mar", entry.result).read_text())["status"] == "bounded"
        monkeypatch.setattr(polytope, "check", lambda *_, **__: pytest.fail("it was checked again"))


@pytest.mark.usefixtures("in_process")
def test_a_released_answer_to_what_is_now_another_question_is_redone(monkeypatch):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    monkeypatch.setattr("polytope.provers.asking.as_evidence", lambda *_: {0: 0})
    [entry] = polytope.batch("pair.uai", "map", own_evidence=True).results
    assert not entry.resumed
    assert entry.upper == pytest.approx(math.log(7))


def worker_that(monkeypatch, misdeed):
    """Local workers that run a statement before each job, with the model's file name in `name`."""
    script = f"""
import os, signal, time
from polytope.batching import worker
def work(parcel, folder):
    name = parcel.job.files["model"].name
    {misdeed}
    bounds = dict(lower=0.0, upper=0.0, seconds=0.0)
    return worker.Solved(dict(status="solved", stop="answered", error=None, evidence=[], **bounds), b"")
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


def eventually(condition):
    """Its first true value. The deadline only keeps a failure from hanging."""
    deadline = time.monotonic() + 240
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder for the temporary files of any process that a test starts."""
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


def stop_a_long_batch(scratch, number, *options, hosts=()):
    """Signal the command during its job, and see that nothing is left, here or under the hosts."""
    messagepassing.write(generators.complete(150), "hard.lg")
    arguments = ["batch", "hard.lg", "--output", "out", "--time-limit", "3600", *options]
    command = subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    workers = []
    try:
        eventually(lambda: list(scratch.glob("polytope-*/model-*")))
        for parent in (command, *hosts):
            workers += psutil.Process(parent.pid).children()
        assert len(workers) == 1
        command.send_signal(number)
        assert command.wait() == (-number if number == signal.SIGKILL else 130)
        eventually(lambda: has_ended(workers[0]) and not list(scratch.glob("polytope-*")))
        assert command.communicate()[1] == b""
        assert [row["status"] for row in summary()] == ["pending"]
    finally:
        command.kill()
        for worker in workers:
            if not has_ended(worker):
                worker.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_or_temporary_folder_outlives_the_batch(scratch, number):
    stop_a_long_batch(scratch, number, "--workers", "1")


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
def cluster(tmp_path, scratch, request):
    """A scheduler and two workers on loopback. In their folder the models' paths lead nowhere.

    The scheduler cannot import Polytope. A parameter names what the workers cannot import.
    """
    distributed = pytest.importorskip("distributed")
    elsewhere, processes = tmp_path / "elsewhere", []
    elsewhere.mkdir()
    lacking = getattr(request, "param", ())

    def start(*arguments, hidden):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        script = f"import sys; sys.modules |= dict.fromkeys({hidden}); from dask.__main__ import main; main()"
        command = [sys.executable, "-c", script, *arguments, *local]
        processes.append(subprocess.Popen(command, cwd=elsewhere, stderr=subprocess.DEVNULL))

    try:
        start(
            "scheduler",
            "--port",
            "0",
            "--scheduler-file",
            "address.json",
            hidden=("polytope", "messagepassing"),
        )
        while not (elsewhere / "address.json").exists() or not (elsewhere / "address.json").stat().st_size:
            assert processes[0].poll() is None
            time.sleep(0.05)
        address = json.loads((elsewhere / "address.json").read_text())["address"]
        for _ in range(2):
            start(
                "worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", ".", hidden=lacking
            )
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, *processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_clusters_jobs_end_with_the_batch(cluster, scratch, number):
    address, _, *hosts = cluster
    stop_a_long_batch(scratch, number, "--scheduler", address, hosts=hosts)
    assert all(host.poll() is None for host in hosts)


@pytest.mark.parametrize("cluster", [("polytope",)], indirect=True)
def test_workers_without_polytope_are_named_as_the_cause(cluster):
    [entry] = polytope.batch(write("m.uai", PAIR.format(7)), "out", scheduler=cluster[0]).results
    assert entry.error.startswith("Dask's workers need Polytope")


def test_a_cluster_finishes_though_a_worker_is_killed_midway(cluster):
    address, scheduler, victim, _ = cluster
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
