import math
import threading
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest

from messagepassing import FactorGraph, InputError, Model, generators
from messagepassing.budget import Budget
from messagepassing.display import Displayed
from polytope.reporting import sentences
from polytope.reporting.placement import lattice, place
from polytope.reporting.results import Ladder, Rung
from polytope.reporting.sentences import model_finding, overall_finding
from polytope.reporting.stages import NoResult, Stages

LOOSE = Rung("local", 114.0, value=114.0)


@pytest.mark.parametrize(
    ("lower", "upper", "local", "cycle", "words"),
    [
        (
            100,
            100,
            LOOSE,
            Rung("cycle", 100, tight=True, inequalities=212),
            "14%; 212 cycle inequalities close it.",
        ),
        (
            100,
            100,
            LOOSE,
            Rung("cycle", 107, value=107, inequalities=9),
            "close 50% of the gap, and the solver closes the rest.",
        ),
        (
            100,
            100,
            LOOSE,
            Rung("cycle", 107, inequalities=9, unfinished=True),
            "the cycle relaxation was not solved, but closes at least 50% of the gap",
        ),
        (
            100,
            100,
            LOOSE,
            Rung("cycle", 114, value=114),
            "cycle inequalities do not help, and the solver closes it.",
        ),
        (
            90,
            100,
            LOOSE,
            Rung("cycle"),
            "at least 14%; the cycle relaxation was not solved, and the MAP value stays open by 10 nats.",
        ),
        (0, 0, LOOSE, Rung("cycle"), "loose by 114 nats"),
        (90, 114, LOOSE, Rung("cycle"), "gives the best upper bound found"),
        (100, 100, Rung("local", 114.0), Rung("cycle"), "was not solved"),
        (-math.inf, 100, LOOSE, Rung("cycle"), "No assignment of positive weight was found"),
    ],
)
def test_a_finding_claims_no_more_than_is_known(lower, upper, local, cycle, words):
    ladder = Ladder("map", "solved" if lower == upper else "bounded", lower, upper, "", (local, cycle), ())
    assert words in model_finding(ladder, has_evidence=False)


def test_a_comparison_does_not_count_an_unfinished_relaxation_as_loose():
    ladder = Ladder("map", "solved", 100, 100, "", (Rung("local", 114, unfinished=True), Rung("cycle")), ())
    assert "not solved on 2" in overall_finding([SimpleNamespace(map=ladder)] * 2)


def test_a_grid_is_drawn_in_rows_even_if_it_wraps():
    torus, clique = (
        FactorGraph.of(model)[0].layout
        for model in (generators.grid(20, 30, periodic=True), generators.complete(6))
    )
    assert lattice(600, torus.neighbour_pairs())[[1, 30, 599]].tolist() == [1, -1j, 29 - 19j]
    assert lattice(6, clique.neighbour_pairs()) is None


@pytest.mark.parametrize("length", [30, 1200])
def test_a_ring_is_drawn_round(length):
    points = place(length, generators.chain(length, periodic=True).layout.neighbour_pairs())
    assert abs(points - points.mean()) == pytest.approx(length / 2 / math.pi, rel=0.2)


def test_components_do_not_overlap_and_lone_variables_are_left_out():
    model = Model.from_tables([2] * 8, [([0, 1, 2], np.ones((2, 2, 2))), ([[3, 4], [6, 7]], np.ones((2, 2)))])
    points = place(8, model.layout.neighbour_pairs())
    assert np.flatnonzero(np.isnan(points)).tolist() == [5]
    assert np.nanmin(abs(points[:, None] - points) + np.eye(8)) > 0.9


def test_a_stage_that_hangs_or_fails_spoils_no_other(monkeypatch):
    now, release = [0], threading.Event()
    for module in ("polytope.reporting.stages", "messagepassing.budget"):
        monkeypatch.setattr(f"{module}.clock", lambda: now[0])
    weights = {"fails": 1, "refuses": 1, "hangs": 1, "works": 1, "last": 2}
    monkeypatch.setattr("polytope.reporting.stages.WEIGHTS", weights)
    stages = Stages(Budget.of(12), print)

    def hang(time_limit):
        now[0] += 9
        release.wait()

    def refuse(time_limit):
        raise InputError("too wide")

    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        assert "ZeroDivisionError" in stages.run("fails", lambda time_limit: 1 / 0).error
    assert stages.run("refuses", refuse) == NoResult(skipped="too wide")
    assert "overran" in stages.run("hangs", hang).skipped
    assert stages.run("works", lambda time_limit: time_limit) == 1
    assert [error.partition(":")[0] for error in stages.errors] == ["fails"]
    release.set()


def test_a_notebook_shows_fields_as_text_and_cuts_long_lists():
    @dataclass
    class Result(Displayed):
        status: str
        values: np.ndarray
        hidden: str = field(metadata={"json": False})

    shown = Result("<b>x</b>", np.arange(1000) / 2, "secret")._repr_html_()
    assert "Result: &lt;b&gt;x&lt;/b&gt;" in shown
    assert "[0, 0.5, 1, " in shown
    assert "988 more" in shown
    assert "<b>" not in shown
    assert "secret" not in shown


def test_at_least_is_rounded_down():
    assert sentences._figure(373.8, 3, at_least=True) == "at least 373"
    assert sentences._figure(373.8, 3, at_least=False) == "374"
