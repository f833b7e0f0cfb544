"""Every command and function, on a model whose variables and states are numbered from 1."""

import json
import math

import numpy as np
import pytest

import polytope
from messagepassing import InputError, Model, write
from polytope import programs, testing
from polytope.cli import run

TABLES = [([0], [0.1, 0.9]), ([0, 1], [[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]]), ([0, 2], [[0.8, 0.2], [0.4, 0.6]])]
MODEL = Model.from_tables([2, 3, 2], TABLES, variable_names="123", state_names=["12", "123", "12"])
SEEN = {"2": "2"}
PAIRS = ((1, 1),)
LOG_Z = math.log(0.1 * 0.3 + 0.9 * 0.2)
MARGINALS = [[1 / 7, 6 / 7], [0, 1, 0], [3.2 / 7, 3.8 / 7]]
BEST = (1, 1, 1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(MODEL, "m.bif")
    for name, text in {"m.evid": "1 1 1", "m.query": "2 2 0", "m.MAP": "MAP 3 1 1 1"}.items():
        (tmp_path / name).write_text(text)


@pytest.mark.parametrize(
    "call",
    [
        lambda evidence: polytope.solve(MODEL, "pr", evidence=evidence),
        lambda evidence: polytope.solve_rows(MODEL, [evidence], "map")[0],
        lambda evidence: polytope.infer(MODEL, "bp", evidence=evidence),
        lambda evidence: polytope.relax(MODEL, evidence=evidence),
        lambda evidence: polytope.audit(MODEL, log_z=LOG_Z, evidence=evidence),
        lambda evidence: polytope.crosscheck(MODEL, evidence=evidence, time_limit=1e-9),
    ],
)
def test_functions_take_labels_and_their_own_evidence(call):
    result = call(SEEN)
    assert result.evidence == call(dict(result.evidence)).evidence == PAIRS
    with pytest.raises(InputError, match="could be a label or an index"):
        call({"2": 2})


def test_programs():
    value = programs.local_program(MODEL, SEEN).problem.solve()
    assert value == pytest.approx(math.log(0.9 * 0.2 * 0.6), abs=1e-6)


def test_a_checked_question_can_be_asked_again():
    solution = polytope.solve(MODEL, "mmap", evidence=SEEN, query=["2", "3"], certificate="proof")
    for result in (solution, polytope.check(MODEL, "proof")):
        for evidence in (result.evidence, dict(result.evidence)):
            again = polytope.solve(MODEL, "mmap", evidence=evidence, query=result.query)
            assert again.assignment == (None, 1, 1)


def test_lists_and_arrays_stay_indices():
    for rows in ([[-1, 1, -1]], np.array([[-1, 1, -1]])):
        assert polytope.solve_rows(MODEL, rows)[0].upper == pytest.approx(LOG_Z)
    assert polytope.solve(MODEL, evidence=SEEN, start=BEST).assignment == BEST
    testing.assert_map(MODEL, BEST, evidence=SEEN)
    testing.assert_map(MODEL, {"1": "2", "3": 2}, evidence=SEEN)
    testing.assert_marginal_map(MODEL, [None, None, 1], evidence=SEEN)
    testing.assert_marginal_map(MODEL, {"3": "2"}, ["3"], evidence=SEEN)
    testing.assert_marginals(MODEL, MARGINALS, evidence=SEEN)
    testing.assert_realisable(MODEL, MARGINALS, evidence=SEEN)
    beliefs = polytope.infer(MODEL, "bp", evidence=SEEN)
    testing.assert_fixed_point(MODEL, beliefs, evidence=SEEN)
    assert polytope.audit(MODEL, beliefs=beliefs, evidence=SEEN).verdict == "confirmed"
    assert polytope.audit(MODEL, assignment=[0, 1, 0], evidence=SEEN).verdict == "refuted"


def test_merlins_states_follow_the_order_of_the_query(tmp_path):
    (tmp_path / "m.MMAP").write_text("MMAP\n2 0 1")  # variable 2 is 0, and variable 0 is 1
    result = polytope.audit(MODEL, "m.MMAP", evidence={"3": "1"}, query="m.query")
    assert (result.verdict, result.query) == ("confirmed", (0, 2))


@pytest.mark.parametrize("evidence", ["--observe 2=2", "--observe @1=@1", "--evidence m.evid"])
@pytest.mark.parametrize(
    "command",
    [
        "solve m.bif",
        "solve m.bif --task mmap --query m.query",
        "infer m.bif --method bp",
        "relax m.bif",
        "audit m.bif m.MAP",
        "crosscheck m.bif --time-limit 1e-9",
    ],
)
def test_commands(capsys, command, evidence):
    assert run(f"{command} {evidence} --json".split()) in (0, 3)
    assert json.loads(capsys.readouterr().out)["evidence"] == [[1, 1]]
    assert run(f"{command} --observe 2=0".split()) == 2


def test_reports_and_batches():
    assert run(["report", "m.bif", "--output", "report", "--observe", "2=2"]) == 0
    [entry] = polytope.batch("m.bif", "batch", task="pr", evidence="m.evid", workers=1).results
    assert entry.upper == pytest.approx(LOG_Z)
