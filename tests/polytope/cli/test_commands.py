"""solve, check and infer, as a user runs them."""

import json
import math
import os
import signal
import subprocess
import sys
import threading
from decimal import Decimal
from importlib.metadata import version
from pathlib import Path

import pytest

import messagepassing
import polytope
from messagepassing import generators
from messagepassing.methods import METHODS
from polytope.cli import run
from polytope.cli.infer import METHOD_HELP
from polytope.output.wording import interval

PAIR = "MARKOV 2 2 2 2 1 0 2 0 1  2 1 3  4 2 0 1 4"  # weights 2, 0, 3, 12


@pytest.fixture
def polytope_json(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("pair.uai").write_text(PAIR)
    Path("query").write_text("1 1")

    def call(line, status=0):
        assert run([*line.split(), "--json"]) == status
        captured = capsys.readouterr()
        return json.loads(captured.out, parse_constant=pytest.fail) if status != 2 else captured.err

    return call


@pytest.mark.parametrize(
    ("question", "weight", "assignment"),
    [
        ("", 12, [1, 1]),
        ("--observe 1=0", 3, [1, 0]),
        ("--task pr", 17, None),
        ("--task MAR", 17, None),
        ("--task mmap --query query", 12, [None, 1]),
        ("--task mmap --query query --observe 1=0", 5, [None, 0]),
    ],
)
def test_check_proves_what_solve_printed(polytope_json, question, weight, assignment):
    solved = polytope_json(f"solve pair.uai {question} --certificate proof --output answer")
    checked = polytope_json("check pair.uai proof")
    assert (solved["status"], solved["assignment"]) == ("solved", assignment)
    assert solved["lower"] <= math.log(weight) <= solved["upper"]
    if solved["marginals"]:
        assert solved["marginals"].pop("estimate")[0] == pytest.approx([2 / 17, 15 / 17])
    assert checked == {key: solved[key] for key in checked}
    assert Path("answer").read_text().split()[0] in ("MAP", "MPE", "PR", "MAR", "MMAP")


@pytest.mark.parametrize("task", ["map", "pr", "mar", "mmap --query query"])
def test_impossible_evidence_is_proved_infeasible(polytope_json, task):
    solved = polytope_json(f"solve pair.uai --task {task} --observe 0=0 --observe 1=1 --certificate proof")
    assert (solved["status"], solved["lower"], solved["upper"]) == ("infeasible", None, None)
    assert solved["upper_from"].startswith("factor 1 is zero")
    assert polytope_json("check pair.uai proof")["status"] == "infeasible"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("solve missing.uai", "missing.uai"),
        ("solve pair.uai --observe 0=2", "no state 2"),
        ("solve pair.uai --observe 0", "NAME=VALUE"),
        ("solve pair.uai --task mmap", "needs a query"),
        ("solve pair.uai --task mode", "no task"),
        ("solve pair.uai --time-limit nan", "time limit"),
        ("solve pair.uai --time-limit soon", "--time-limit"),
        ("solve", "MODEL"),
        ("prove pair.uai", "prove"),
        ("solve pair.uai --gap -1", "gap"),
        ("solve pair.uai --memory lots", "memory"),
        ("solve pair.uai --certificate pair.uai", "already uses"),
        ("solve pair.uai --certificate no/such/folder", "no/such"),
        ("check pair.uai missing", "missing"),
        ("infer pair.uai --method magic", "no method"),
        ("infer pair.uai --method hybrid", "needs a query"),
        ("infer pair.uai --method exact --damping 0.5", "no option"),
        ("infer pair.uai --method bp --option damping=much", "damping"),
        ("infer pair.uai --method bp --option seed=1", "seed is not one"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(polytope_json, line, cause):
    (message,) = polytope_json(line, status=2).splitlines()
    assert cause in message
    assert Path("pair.uai").read_text() == PAIR


def test_a_damaged_certificate_exits_1(polytope_json):
    polytope_json("solve pair.uai --certificate proof")
    Path("proof").write_bytes(Path("proof").read_bytes()[:-9])
    assert "cut short" in polytope_json("check pair.uai proof", status=1)["reason"]


def test_infer_answers_in_the_models_own_states(polytope_json):
    result = polytope_json("infer pair.uai --method bp --observe 1=0")
    assert result["log_z"] == pytest.approx(math.log(5))
    assert result["marginals"] == [pytest.approx([0.4, 0.6]), [1, 0]]


def test_the_version_is_printed(capsys):
    assert run(["--version"]) == 0
    assert capsys.readouterr().out == f"polytope {version('polytope-certify')}\n"


def test_the_help_names_every_method():
    assert set(METHODS) <= {word.strip(",;.") for word in METHOD_HELP.split()}


def test_printed_bounds_round_outward():
    assert interval(2 / 3, 2 / 3, 3) == "[0.666, 0.667]"
    assert interval(-math.inf, 500.0) == "[-inf, 500]"
    assert interval(-0.0, Decimal("-0")) == "[0, 0]"
    huge = Decimal("1.2345e2000000")  # a count of models may be far past any double
    assert interval(huge, huge, 3) == "[1.23e+2000000, 1.24e+2000000]"


def test_ctrl_c_returns_the_checked_interval_so_far():
    model, once = generators.complete(150), threading.Lock()

    def interrupt(now):
        if now.lower > -math.inf and once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)

    result = polytope.solve(model, progress=interrupt)
    assert (result.interrupted, result.status) == (True, "bounded")
    assert polytope.check(model, result.certificate).upper == result.upper


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["--help"], "numpy"), (["check", "pair.uai", "proof"], "numba scipy cvxpy rich")],
)
def test_light_commands_stay_light(polytope_json, arguments, unwanted):
    polytope_json("solve pair.uai --certificate proof")
    script = f"import sys, polytope.cli; print(polytope.cli.run({arguments}), *sys.modules, file=sys.stderr)"
    status, *modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    ).stderr.split()
    assert status == "0"
    assert not set(unwanted.split()) & set(modules)


@pytest.mark.parametrize("package", [messagepassing, polytope])
def test_every_public_name_is_a_function_a_class_or_a_documented_module(package):
    assert {name for name in package.__all__ if not callable(getattr(package, name))} <= {
        "factors",
        "generators",
        "programs",
    }
