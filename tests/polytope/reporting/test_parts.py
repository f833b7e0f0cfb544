import base64
import gzip
import math
import threading
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest

from messagepassing import FactorGraph, InputError, Model, generators
from messagepassing.budget import Budget
from messagepassing.display import Displayed
from polytope.reporting import page
from polytope.reporting.accuracy import unbeaten
from polytope.reporting.ladders import rung_of
from polytope.reporting.placement import lattice, place
from polytope.reporting.results import Ladder
from polytope.reporting.sentences import model_finding, overall_finding
from polytope.reporting.stages import NoResult, Stages


def relaxed(name, optimum, inequalities=0):
    """What `relax` would give, if it proved this interval on its optimum."""
    fields = {"value": None, "seconds": 0.0, "certificate": None, "finished": optimum[0] == optimum[1]}
    return SimpleNamespace(
        relaxation=name, optimum=optimum, upper=optimum[1], inequalities=inequalities, **fields
    )


def ladder(lower, upper, local, cycle):
    results = {"local": relaxed("local", local), "cycle": relaxed("cycle", cycle, inequalities=212)}
    rungs = tuple(rung_of(name, result, lower, upper) for name, result in results.items())
    return Ladder("map", "solved" if lower == upper else "bounded", lower, upper, "", rungs, ())


@pytest.mark.parametrize(
    ("truth", "optimum", "expected"),
    [
        ((100, 100), (114, 114), ("loose", 14, 14)),
        ((90, 100), (110, 114), ("loose", 10, 24)),
        ((100, 100), (None, 114), ("unfinished", 0, 14)),  # a timed-out solver would give this bound too
        ((90, 114), (114, 114), ("unfinished", 0, 24)),
        ((-math.inf, 100), (114, 114), ("loose", 14, math.inf)),
        ((100, 100), (None, 100), ("tight", 0, 0)),
        ((2.0**20, 2.0**20), (None, 2**20 + 0.5), ("tight", 0, 0.5)),
        ((2.0**20, 2.0**20), (2**20 + 0.5, 2**20 + 0.5), ("loose", 0.5, 0.5)),
        ((-math.inf, -math.inf), (3, 3), ("loose", math.inf, math.inf)),
    ],
)
def test_a_gap_is_an_interval_whose_verdict_needs_the_right_side(truth, optimum, expected):
    rung = rung_of("local", relaxed("local", optimum), *truth)
    assert (rung.verdict, rung.gap_lower, rung.gap_upper) == expected
    assert rung.tight == (rung.verdict == "tight")


@pytest.mark.parametrize(
    ("truth", "local", "cycle", "words"),
    [
        (
            (100, 100),
            (114, 114),
            (100, 100),
            "at least 14% of that value's size. 212 cycle inequalities close",
        ),
        ((100, 100), (114, 114), (107, 107), "the gap is [7, 7], loose; the solver proves the MAP value."),
        ((100, 100), (114, 114), (None, 107), "the gap is [0, 7], unfinished;"),
        ((90, 100), (114, 114), (None, None), "gave no bound; the MAP value stays open by 10 nats."),
        ((0, 0), (113.99, 114.01), (None, None), "loose: it lies [113.9, 114.1] nats above the MAP value. "),
        ((0, 0), (12420.25, 12470), (None, None), "[12420.2, 12470] nats"),
        ((100, 100), (None, 114), (None, None), "gap is unfinished: it lies [0, 14] nats"),
        ((100, 100), (None, None), (None, None), "The local relaxation gave no bound"),
        ((-math.inf, 100), (114, 114), (None, None), "No assignment of positive weight was found"),
    ],
)
def test_a_finding_claims_no_more_than_is_known(truth, local, cycle, words):
    assert words in model_finding(ladder(*truth, local, cycle), has_evidence=False)


def test_a_comparison_does_not_count_an_unfinished_relaxation_as_loose():
    studies = [
        SimpleNamespace(map=ladder(100, 100, (lower, 114), (None, None))) for lower in (None, None, 114)
    ]
    assert "tight on 0 of 3 models, loose on 1 and unfinished on 2." in overall_finding(studies)


def test_a_method_is_best_only_if_the_intervals_show_it():
    assert unbeaten({"a": (0.1, 0.2), "b": (0.3, 0.4)}) == {"a"}
    assert unbeaten({"a": (0.1, 0.2), "b": (0.15, 0.4), "c": (0.3, 0.3)}) == {"a", "b"}
    assert (
        unbeaten({"a": (0.1, 0.2), "b": (0.15, 0.4)}) == unbeaten({"a": (0.9, 0.9)}) == unbeaten({}) == set()
    )


def test_the_page_carries_files_while_there_is_room(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "COMPRESSED_FROM", 100)
    monkeypatch.setattr(page, "EMBEDDED_BYTES", 200)
    contents = {"a.csv": b"1,2", "b.json": b"0" * 1000, "c #1.cert": np.random.default_rng(0).bytes(300)}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    small, packed, large = page._attachments(tmp_path, list(contents)).values()
    assert small == ("a.csv", "data:text/csv;base64,MSwy", True)
    assert packed.name == "b.json.gz"
    assert gzip.decompress(base64.b64decode(packed.address.partition(",")[2])) == contents["b.json"]
    assert large == ("c #1.cert", "c%20%231.cert", False)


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
