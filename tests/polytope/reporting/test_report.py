import csv
import json
import shlex
import shutil
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest

import messagepassing
import polytope
from messagepassing import InputError, Model, generators
from polytope.cli import run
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


def test_a_bad_model_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="missing"):
        polytope.report([TRIANGLE, "missing.uai"], tmp_path / "out")
    assert not (tmp_path / "out").exists()
