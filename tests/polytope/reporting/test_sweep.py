import csv
import json
import math
from dataclasses import replace

import numpy as np
import pytest

import messagepassing
import polytope
from messagepassing import InputError, Model, generators
from polytope.cli import run
from polytope.provers.relaxations.table import RELAXERS
from tests import reference


def triangle(repulsion, seed=0):
    """If its edges repel, an assignment cuts two of them, and the local polytope all three."""
    weight = repulsion * (1 + seed)
    return Model.from_tables([2] * 3, [([[0, 1], [0, 2], [1, 2]], [[0, weight], [weight, 0]])], log=True)


def test_the_gaps_are_those_known_in_closed_form(tmp_path):
    result = polytope.sweep(triangle, "repulsion", np.array([2, -1, 0.5]), tmp_path, seeds=2)
    for point in result.points:
        gap = 1.5 * max(point.value, 0) if point.relaxation == "local" else 0
        assert gap - 1e-6 < point.mean_gap_lower <= gap <= point.mean_gap_upper < gap + 1e-6
        assert (point.tight, point.loose, point.unfinished) == ((0, 2, 0) if gap else (2, 0, 0))
    local = result.figure().axes[0].lines[0]
    assert local.get_xydata() == pytest.approx(np.array([[-1, 0], [0.5, 0.75], [2, 3]]), abs=1e-6)

    data = json.loads((tmp_path / "sweep.json").read_text(), parse_constant=pytest.fail)
    for name, key, column, count in [
        ("sweep", "points", "mean_gap_upper", 6),
        ("runs", "runs", "gap_upper", 12),
    ]:
        with open(tmp_path / f"{name}.csv", newline="") as file:
            rows = list(csv.DictReader(file))
        assert len(rows) == count
        assert [float(row[column]) for row in rows] == [row[column] for row in data[key]]
    for suffix, start in {"pdf": b"%PDF", "png": b"\x89PNG", "svg": b"<?xml"}.items():
        assert (tmp_path / f"sweep.{suffix}").read_bytes().startswith(start)


def test_it_takes_every_relaxation_and_measures_each_from_its_own_task():
    names = [f"{name}:3" if name.startswith("sherali") else name for name in RELAXERS]
    result = polytope.sweep("complete", "coupling", [2], relaxations=names, options={"variables": 4})
    model = generators.complete(4, coupling=2)
    truths = {"map": reference.value(model, range(4)), "pr": reference.value(model)}
    assert sorted(run.relaxation for run in result.runs) == sorted(names)
    for row in result.runs:
        assert row.true_lower - 1e-9 <= truths[row.task] <= row.true_upper + 1e-9
        gap = polytope.relax(model, row.relaxation).value - truths[row.task]
        assert row.gap_lower - 1e-4 <= gap <= row.gap_upper + 1e-4


def test_a_relaxation_that_is_refused_leaves_its_point_unfinished(monkeypatch):
    def refuse(*_, **__):
        raise InputError("too large")

    monkeypatch.setattr(polytope, "relax", refuse)
    result = polytope.sweep(lambda kind: triangle(1), "kind", ["<b>", "$\\x{$"], relaxations="local")
    assert [(point.unfinished, point.mean_gap_upper) for point in result.points] == [(1, math.inf)] * 2
    assert "local: too large (2)" in "\n".join(result.lines())
    assert "<b>" not in result._repr_html_()


def test_a_crash_is_an_error_and_the_sweep_goes_on(monkeypatch, capsys):
    monkeypatch.setattr(polytope, "relax", lambda *_, **__: 1 / 0)
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        assert run(["sweep", "chain", "--vary", "length=2,3", "--relaxation", "local", "--json"]) == 1
    runs = json.loads(capsys.readouterr().out)["runs"]
    assert [(row["verdict"], row["error"][:4]) for row in runs] == [("unfinished", "Zero")] * 2


def test_ctrl_c_keeps_the_models_that_were_done(monkeypatch):
    solve = polytope.solve
    answers = iter([False, True])
    monkeypatch.setattr(polytope, "solve", lambda *a, **k: replace(solve(*a, **k), interrupted=next(answers)))
    result = polytope.sweep(triangle, "repulsion", [1, 2, 3])
    assert result.interrupted
    assert {point.value for point in result.points} == {1}


def test_the_command_takes_a_generator_or_files(tmp_path, capsys):
    for text in ("0.50", "1"):
        messagepassing.write(triangle(float(text)), tmp_path / f"t-{text}.lg")
    assert (
        run(["sweep", str(tmp_path / "t-{w}.lg"), "--vary", "w=0.50,1", "--relaxation", "local", "--json"])
        == 0
    )
    points = json.loads(capsys.readouterr().out)["points"]
    assert [point["mean_gap_lower"] for point in points] == pytest.approx([0.5, 1])
    assert run(["sweep", "chain", "--vary", "length=2, 3", "--set", "periodic=false", "--seeds", "2"]) == 0
    assert capsys.readouterr().out.startswith("8 tight, 0 loose, 0 unfinished")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("lattice --vary rows=2", "no family 'lattice'"),
        ("grid --vary coupling=1", "rows"),
        ("grid --vary rows=2 --set colour=1", "colour"),
        ("grid --vary rows=2,many", "many"),
        ("grid --vary rows=2,", "--vary takes"),
        ("grid --vary rows=2,2", "twice"),
        ("grid --vary rows=2,nan", "finite"),
        ("grid --vary rows=2 --set rows=3", "both varied and set"),
        ("grid --vary rows=2 --seeds 0", "seeds must be"),
        ("grid --vary rows=2 --relaxation best", "no relaxation 'best'"),
        ("grid --vary frustration=0,2 --set rows=2", "probability"),
        ("m-{a}.uai --vary b=1", "has no {b}"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(tmp_path, capsys, arguments, words):
    assert run(["sweep", *arguments.split(), "--output", str(tmp_path / "out")]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert words in line
    assert not (tmp_path / "out").exists()
