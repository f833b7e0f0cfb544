"""The command as a process: signals, pipes, encodings and faults."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import messagepassing
import polytope
from messagepassing import generators
from polytope.cli import COMMANDS, run

MAIN = "from polytope.cli import main; main()"


@pytest.fixture(autouse=True)
def a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pair.uai").write_text("MARKOV 2 2 2 2 1 0 2 0 1  2 1 3  4 2 0 1 4")


def command(line, before="", **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([sys.executable, "-c", f"{before}\n{MAIN}", *line.split()], **options)


def test_sigterm_keeps_the_proof_even_if_it_comes_twice():
    messagepassing.write(generators.complete(150), "hard.lg")
    before = """
import os, signal
from polytope.proof.certificate import Certificate
from polytope.provers import solving

def search(ledger):
    os.kill(os.getpid(), signal.SIGTERM)
    ledger.budget.stops[-1].wait(60)

def write(self, path, write=Certificate.write):
    os.kill(os.getpid(), signal.SIGTERM)
    write(self, path)

solving.direct_bound = lambda *_, **__: None
solving.prover_for = lambda task: (search, 0.0)
Certificate.write = write"""
    done = command("solve hard.lg --certificate proof --json", before)
    result = json.loads(done.stdout)
    assert (done.returncode, result["stop"]) == (0, "interrupted")
    assert polytope.check("hard.lg", "proof").upper == result["upper"]


def test_sigterm_ends_any_other_command_as_ctrl_c_does():
    before = (
        "import messagepassing, signal; messagepassing.read = lambda *_: signal.raise_signal(signal.SIGTERM)"
    )
    done = command("relax pair.uai", before)
    assert (done.returncode, done.stdout, done.stderr) == (130, b"", b"")


@pytest.mark.parametrize(
    "line",
    [
        "solve pair.uai --certificate proof",
        "solve pair.uai --certificate proof --output /dev/stdout",
        "--help",
    ],
)
def test_a_closed_pipe_ends_quietly_and_loses_no_file(line):
    reading, writing = os.pipe()
    os.close(reading)
    done = command(line, stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
    if "proof" in line:
        assert polytope.check("pair.uai", "proof").status == "solved"


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_output_survives_a_narrow_encoding(encoding):
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    done = command("relax pair.uai", env=environment)
    assert done.returncode == 0
    assert "MAP value <= 2.4849" in done.stdout.decode(encoding)
    every_help = f"""
import polytope.cli as cli
run = cli.run
cli.run = lambda _: print("β") or max(run([name, "--help"]) for name in {list(COMMANDS)})"""
    done = command("", every_help, env=environment)
    assert done.returncode == 0
    assert done.stdout.startswith(rb"\u03b2")
    assert done.stdout.count(b"Usage:") == len(COMMANDS)


@pytest.mark.parametrize("fault", [ZeroDivisionError, EOFError, OSError])
def test_an_unexpected_exception_is_one_line_and_no_answer(monkeypatch, capsys, fault):
    def crash(*_, **__):
        raise fault

    monkeypatch.setattr(polytope, "check", crash)
    assert run(["check", "pair.uai", "proof", "--json"]) == 1
    captured = capsys.readouterr()
    [line] = captured.err.splitlines()
    assert captured.out == ""
    assert f"no answer: {fault.__name__}" in line
