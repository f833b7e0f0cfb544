import csv
import json
import os
import re
import shlex
import shutil
import signal
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest

import messagepassing
import polytope
from messagepassing import InputError, Model, generators
from polytope.cli import run
from polytope.provers import solving
from tests import reference

HOSTILE = ["<b>x</b>", "</svg><script>alert(1)</script>", r"$\broken{$", "=1+1"]
TRIANGLE = Model.from_tables(
    [2] * 4,
    [([[0, 1], [0, 2], [1, 2]], [[0, 1], [1, 0]]), ([3], [0, 0.5])],
    log=True,
    variable_names=HOSTILE,
    state_names=[["<i>off", "on"]] * 4,
)
CONTRADICTION = "MARKOV 2 2 2 2 1 0 2 0 1 2 1 0 4 0 0 1 1"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    chain, infeasible = folder / "it's a <chain> #1.lg", folder / "=1+1.uai"
    messagepassing.write(generators.chain(3), chain)
    infeasible.write_text(CONTRADICTION)
    return polytope.report([TRIANGLE, chain, infeasible], folder / "out", time_limit=600)


def table(report, name):
    with open(Path(report.page).with_name(f"{name}.csv"), newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_findings(written):
    assert [study.finding for study in written.models] == [
        "The local relaxation is loose by 40%; 1 cycle inequality closes it.",
        "The local relaxation is tight: it proves the MAP value by itself.",
        "The model is infeasible: every assignment has weight zero.",
    ]
    triangle = written.models[0]
    assert (triangle.fractional_count, triangle.violated_cycle_count) == (3, 1)
    assert triangle.map.rung("marginal").skipped == "the cycle relaxation is already tight"
    assert all("infeasible" in method.skipped for method in written.models[2].methods)


def test_bounds_and_errors_agree_with_enumeration(written):
    study = written.models[0]
    for ladder, truth in [(study.map, 2.5), (study.log_z, reference.value(TRIANGLE))]:
        assert ladder.lower <= truth + 1e-12
        for rung in (rung for rung in ladder.rungs if not rung.skipped):
            assert rung.upper >= truth - 1e-12
            assert rung.gap == pytest.approx(rung.upper - truth, abs=1e-6)
    field = polytope.infer(TRIANGLE, "mean-field")
    error = np.abs(np.array(field.marginals) - reference.marginals(TRIANGLE)).max()
    [shown] = (method for method in study.methods if method.method == "mean-field")
    assert shown.error_at_least - 1e-12 <= error <= shown.error_at_most + 1e-12 < shown.error_at_least + 1e-6
    assert shown.log_z_excess == pytest.approx(field.log_z - reference.value(TRIANGLE))


def test_the_commands_shown_check_the_certificates(written, capsys):
    rungs = [r for s in written.models[1:] for r in (*s.map.rungs, *s.log_z.rungs) if r.certificate]
    assert len(rungs) >= 6
    for rung in rungs:
        assert run([*shlex.split(rung.command)[1:], "--json"]) == 0
        assert (json.loads(capsys.readouterr().out)["upper"] or -np.inf) == pytest.approx(rung.upper)


def test_the_data_files_hold_the_same_figures_and_no_formula(written):
    data = json.loads(Path(written.page).with_name("report.json").read_text(), parse_constant=pytest.fail)
    rungs = [rung for study in data["models"] for task in ("map", "log_z") for rung in study[task]["rungs"]]
    assert [float(row["upper"]) if row["upper"] else None for row in table(written, "ladders")] == [
        rung["upper"] for rung in rungs
    ]
    assert table(written, "summary")[2]["model"] == "'=1+1.uai"
    assert [row["name"] for row in table(written, "variables")[:4]] == [*HOSTILE[:3], "'=1+1"]


def test_names_stay_text(written):
    assert "&lt;b&gt;x&lt;/b&gt;" in written.html
    assert not any(markup in written.html for markup in ("<b>", "<i>", "<chain>", "<script>alert"))
    assert written._repr_html_().count("<") == 2


def test_a_browser_loads_and_sorts_the_page_with_no_error_or_request(written):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    address, problems, requests = Path(written.page).as_uri(), [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        page = browser.new_page(viewport={"width": 360, "height": 800})
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator("td.name", has_text="<b>x</b>").count() == 1
        assert page.locator("svg text", has_text="<b>x</b>").count() == 1
        for expected in (["2", "3", "4"], ["4", "3", "2"]):
            page.get_by_role("button", name="Variables").click()
            assert page.locator(".sortable td:nth-child(2)").all_inner_texts() == expected
        for link in page.locator("a:not([href^='#'])").all():
            assert Path(written.page).parent.joinpath(unquote(link.get_attribute("href"))).exists()
    assert (problems, requests) == ([], [address])


def test_with_no_time_every_rung_says_so(tmp_path, capsys):
    (tmp_path / "m.uai").write_text(CONTRADICTION)
    assert (
        run(["report", str(tmp_path / "m.uai"), "--output", str(tmp_path), "--time-limit", "0.01", "--json"])
        == 0
    )
    [study] = json.loads(capsys.readouterr().out)["models"]
    assert all("time limit" in rung["skipped"] for rung in study["map"]["rungs"] + study["methods"])
    assert "Skipped: the time limit left no room" in (tmp_path / "index.html").read_text()


def test_ctrl_c_writes_what_there_is(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(polytope, "relax", interrupt)
    report = polytope.report([TRIANGLE, TRIANGLE], tmp_path)
    [study] = report.models
    assert report.interrupted
    assert (study.map.status, study.map.rung("cycle").skipped) == ("solved", "the run was interrupted")


def test_ctrl_c_during_a_search_keeps_its_proof(tmp_path, monkeypatch):
    def search(ledger):
        os.kill(os.getpid(), signal.SIGINT)
        ledger.budget.stops[-1].wait(60)

    monkeypatch.setattr(solving, "prover_for", lambda task: (search, 0.0))
    report = polytope.report(TRIANGLE, tmp_path, time_limit=600)
    rung = report.models[0].map.rung("solve")
    assert report.interrupted
    assert polytope.check(TRIANGLE, tmp_path / rung.certificate).upper == rung.upper


@pytest.fixture
def without_estimates(monkeypatch):
    """Skips the stages that a test is not about."""

    def refuse(*_, **__):
        raise InputError("not needed")

    for function in ("infer", "crosscheck"):
        monkeypatch.setattr(polytope, function, refuse)


@pytest.mark.usefixtures("without_estimates")
def test_ctrl_c_between_stages_keeps_the_earlier_models(tmp_path):
    def interrupt(stage, _):
        if stage.startswith("model-2"):
            raise KeyboardInterrupt

    report = polytope.report([TRIANGLE, TRIANGLE], tmp_path, time_limit=600, progress=interrupt)
    assert report.interrupted
    assert [row["model"] for row in table(report, "summary")] == ["model-1"]


@pytest.mark.usefixtures("without_estimates")
def test_an_unfinished_relaxation_has_no_gap_and_no_value(tmp_path, monkeypatch):
    relax = polytope.relax

    def cut_short(model, name, **options):
        """The cycle LP stops at the local one's bound, 1 above its own optimum."""
        if name != "cycle":
            return relax(model, name, **options)
        local = relax(model, "local", **options)
        return replace(local, status=type(local.status).UNFINISHED)

    monkeypatch.setattr(polytope, "relax", cut_short)
    report = polytope.report([TRIANGLE, TRIANGLE], tmp_path, time_limit=600)
    rung = report.models[0].map.rung("cycle")
    assert (rung.upper, rung.gap, rung.value, rung.unfinished) == (pytest.approx(3.5), None, None, True)
    rows = [row for row in table(report, "ladders") if row["name"] == "cycle"]
    assert [(row["gap"], row["value"], row["unfinished"]) for row in rows] == [("", "", "True")] * 2
    cells = re.findall(r'data-value="([^"]*)">([^<]*)<', report.html)
    assert [text.strip() for _, text in cells[2:5]] == ["1", "unfinished", "tight"]
    assert cells[3][0] == ""


@pytest.mark.usefixtures("without_estimates")
def test_the_comparison_shows_an_open_map_value_as_a_bound(tmp_path, monkeypatch):
    def search(ledger):
        ledger.offer_assignment(ledger.problem, np.array([0, 0, 0, 1]), "a guess")

    monkeypatch.setattr(
        solving, "prover_for", lambda task: (search if task == "map" else lambda _: None, 0.0)
    )
    report = polytope.report([TRIANGLE, TRIANGLE], tmp_path, time_limit=600)
    ladder = report.models[0].map
    sign, shown = re.findall(r'data-value="[^"]*">([^<]*)<', report.html)[1].split()
    assert (ladder.status, sign) == ("bounded", "≥")
    assert ladder.lower - 1e-6 < float(shown) <= ladder.lower < 2


@pytest.mark.usefixtures("without_estimates")
@pytest.mark.parametrize(
    ("crashing", "stage"), [("search", "MAP"), ("relax", "local relaxation"), ("infer", "bp")]
)
def test_a_crash_is_an_error_and_exits_1(tmp_path, monkeypatch, capsys, crashing, stage):
    def crash(*_, **__):
        raise ZeroDivisionError

    if crashing == "search":
        monkeypatch.setattr(solving, "prover_for", lambda task: (crash, 0.0))
    else:
        monkeypatch.setattr(polytope, crashing, crash)
    messagepassing.write(generators.chain(3), tmp_path / "m.lg")
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        status = run(
            ["report", str(tmp_path / "m.lg"), "--output", str(tmp_path), "--time-limit", "600", "--json"]
        )
    result = json.loads(capsys.readouterr().out)
    assert status == 1
    assert result["error"].startswith(f"m.lg: {stage}: ZeroDivisionError")
    assert result["models"][0]["map"]["rungs"][-1]["upper"] is not None
    page = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert f"Error in {stage}: ZeroDivisionError" in page
    assert not re.search("Skipped[^<]*ZeroDivisionError", page)


def test_the_evidence_is_stated_and_reaches_every_stage_as_it_was_meant(tmp_path, written):
    assert "evidence: none" in written.html
    assert table(written, "summary")[0]["observed"] == "none"
    names = {"variable_names": ["Stars", "Worn"], "state_names": [["1", "2", "3"], ["no", "yes"]]}
    model = Model.from_tables([3, 2], [([0, 1], [[1, 2], [3, 4], [5, 6]])], **names)
    report = polytope.report(model, tmp_path, evidence={"Stars": "2"}, time_limit=600)
    [study] = report.models
    assert (study.evidence, table(report, "summary")[0]["observed"]) == (((0, 1),), "Stars=2")
    assert "evidence: Stars=2" in report.html
    assert [rung.upper for rung in study.map.rungs[:2]] == pytest.approx([np.log(4)] * 2)
    assert [study.log_z.upper, study.methods[0].log_z] == pytest.approx([np.log(7)] * 2)
    assert study.crosschecks[0].name != "all"


@pytest.mark.parametrize("taken", ["index.html", "methods.csv", "certificates/m.uai.map-solve.cert"])
def test_no_input_is_overwritten(tmp_path, taken):
    (tmp_path / "certificates").mkdir()
    (tmp_path / "m.uai").write_text(CONTRADICTION)
    (tmp_path / taken).write_text("1 0 0")
    with pytest.raises(InputError, match="already uses"):
        polytope.report(tmp_path / "m.uai", tmp_path, evidence=tmp_path / taken)
    assert (tmp_path / taken).read_text() == "1 0 0"


def test_a_bad_model_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="missing"):
        polytope.report([TRIANGLE, "missing.uai"], tmp_path / "out")
    assert not (tmp_path / "out").exists()
