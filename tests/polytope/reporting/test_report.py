import csv
import json
import os
import re
import shlex
import signal
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import messagepassing
import polytope
from messagepassing import InputError, Model, generators
from messagepassing.factors import Parity
from polytope.cli import run
from polytope.provers import solving
from polytope.reporting.sentences import gap_text
from tests import reference
from tests.polytope.reporting.conftest import CONTRADICTION, HOSTILE, SPRINKLER, TRIANGLE


def refuse(*_, **__):
    raise InputError("not needed")


def table(report, name):
    with open(Path(report.page).with_name(f"{name}.csv"), newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def compared(report, column):
    """The text of the comparison's first row."""
    cell = re.search(f'data-label="{column}">(.*?)</td>', report.html, re.DOTALL)[1]
    return " ".join(re.sub("<[^>]*>", "", cell).split())


def test_the_findings(written):
    assert [study.finding for study in written.models] == [
        "The local relaxation is loose: it lies [0.9999, 1.001] nats above the MAP value, "
        "which is at least 39.9% of that value's size. 1 cycle inequality closes the gap.",
        f"The local relaxation is tight: it lies {gap_text(written.models[1].map.rung('local'))} "
        "nats above the MAP value.",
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
            assert 0 <= rung.gap_lower <= rung.gap + 1e-9 <= rung.gap_upper + 1e-6 < rung.gap_lower + 1e-4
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


def test_every_state_has_its_marginal_and_every_method_its_worst_variables(sprinkler):
    model = messagepassing.read(SPRINKLER)
    truth = {
        (model.variable_name(variable), model.state_name(variable, state)): probability
        for variable, marginal in enumerate(reference.marginals(model))
        for state, probability in enumerate(marginal)
    }
    rows = table(sprinkler, "marginals")
    assert [(row["variable"], row["state"]) for row in rows] == list(truth)
    for row, probability in zip(rows, truth.values(), strict=True):
        assert (
            float(row["probability_lower"]) - 1e-12 <= probability <= float(row["probability_upper"]) + 1e-12
        )
    data = json.loads(Path(sprinkler.page).with_name("report.json").read_text())
    assert len(data["models"][0]["marginals"]) == 12

    estimates = np.concatenate(polytope.infer(model, "bp").marginals)
    errors = dict(zip(truth, np.abs(estimates - list(truth.values())), strict=True))
    worst = next(row for row in table(sprinkler, "errors") if row["method"] == "bp")
    assert (worst["variable"], worst["state"]) == max(errors, key=errors.get)
    assert float(worst["error_at_least"]) == pytest.approx(max(errors.values()))
    assert f"Belief propagation: worst on variable {worst['variable']}" in sprinkler.html
    assert [row.method for row in sprinkler.models[0].methods if row.best_marginals] == ["gbp", "double-loop"]
    assert "Best on the marginals: Generalised BP and Double-loop Kikuchi" in sprinkler.html


def test_the_cross_checks_use_the_bounds_on_the_page(tmp_path, monkeypatch):
    def forbidden(*_, **__):
        pytest.fail("it was solved again")

    def only_these(model, **options):
        for name in ("case.exact_sum", "case.eliminate", "sampler_pairs.solve"):
            monkeypatch.setattr(f"polytope.crosschecks.{name}", forbidden)
        monkeypatch.setattr(polytope.programs.Program, "solve", forbidden)
        return crosscheck(model, only=pairs, **options)

    pairs = [
        "mplp vs local LP",
        "max-product vs exact",
        "mean-field vs exact",
        "gibbs vs certified",
        "trw programs",
    ]
    crosscheck = polytope.crosscheck
    monkeypatch.setattr(polytope, "crosscheck", only_these)
    monkeypatch.setattr(polytope, "infer", refuse)
    # The evidence and a zero each remove a state, and leave a constant.
    extra = [([3, 4], [[1, 2, 0], [3, 1, 0]]), ([0, 4], [[1, 5, 1], [2, 1, 1]]), ([3], [7, 9])]
    model = Model.from_tables([2, 2, 2, 2, 3], [([[0, 1], [0, 2], [1, 2]], [[1, 2], [3, 1]]), *extra])
    [study] = polytope.report(model, tmp_path, evidence={3: 1}, time_limit=600).models
    assert len(study.crosschecks) == len(pairs)
    assert {check.outcome for check in study.crosschecks} <= {"passed", "differs"}
    assert next(check for check in study.crosschecks if "gibbs" in check.name).difference < 0.1


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (TRIANGLE, {"evidence": {0: 1}}, "other evidence"),
        (TRIANGLE, {"likelihood": {0: [1, 2]}}, "other likelihoods"),
        (generators.chain(4), {}, "another model"),
    ],
)
def test_a_result_of_another_question_is_not_reused(model, options, words):
    with pytest.raises(InputError, match=words):
        polytope.crosscheck(TRIANGLE, reuse=[polytope.solve(model, **options)])


def test_an_unconverged_method_has_no_difference(tmp_path, monkeypatch):
    crosscheck = polytope.crosscheck
    monkeypatch.setattr(polytope, "crosscheck", partial(crosscheck, only=["bp vs exact"]))
    monkeypatch.setattr(polytope, "infer", refuse)
    monkeypatch.setattr("polytope.crosschecks.case.Settings", partial(messagepassing.Settings, 1))
    [study] = polytope.report(generators.complete(4), tmp_path, time_limit=600).models
    check = next(check for check in study.crosschecks if check.name == "bp vs exact")
    assert (check.outcome, check.difference) == ("unconverged", None)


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
        optimum = local.optimum._replace(lower=None)
        return replace(local, status=type(local.status).UNFINISHED, optimum=optimum)

    monkeypatch.setattr(polytope, "relax", cut_short)
    report = polytope.report([TRIANGLE, TRIANGLE], tmp_path, time_limit=600)
    rung = report.models[0].map.rung("cycle")
    assert (rung.upper, rung.gap, rung.value, rung.unfinished) == (pytest.approx(3.5), None, None, True)
    rows = [row for row in table(report, "ladders") if row["name"] == "cycle"]
    assert [(row["gap"], row["value"], row["unfinished"]) for row in rows] == [("", "", "True")] * 2
    assert [row["verdict"] for row in rows] == ["unfinished"] * 2
    assert compared(report, "Local gap") == "[0.9999, 1.001] loose"
    assert compared(report, "Cycle gap") == "[0, 1.001] unfinished"


@pytest.mark.usefixtures("without_estimates")
def test_the_comparison_shows_an_open_map_value_as_a_bound(tmp_path, monkeypatch):
    def search(ledger):
        ledger.offer_assignment(ledger.problem, np.array([0, 0, 0, 1]), "a guess")

    monkeypatch.setattr(
        solving, "prover_for", lambda task: (search if task == "map" else lambda _: None, 0.0)
    )
    report = polytope.report([TRIANGLE, TRIANGLE], tmp_path, time_limit=600)
    ladder = report.models[0].map
    shown, _, status = compared(report, "MAP value").rpartition(" ")
    lower, upper = json.loads(shown)
    assert ladder.status == status == "bounded"
    assert ladder.lower - 1e-5 < lower <= ladder.lower < 2 < ladder.upper <= upper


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


@pytest.mark.usefixtures("without_estimates")
def test_each_model_takes_its_own_evidence_or_says_that_it_did_not(tmp_path, capsys, caplog):
    paths = [tmp_path / "a.uai", tmp_path / "b.uai"]
    for path in paths:
        path.write_text("MARKOV 1 2 1 1 0 2 1 3")
    (tmp_path / "a.uai.evid").write_text("1 0 0")
    command = ["report", *map(str, paths), "--output", str(tmp_path / "out")]
    assert run([*command, "--own-evidence", "--json"]) == 0
    first, second = json.loads(capsys.readouterr().out)["models"]
    assert [first["log_z"]["upper"], second["log_z"]["upper"]] == pytest.approx([0, np.log(4)], abs=1e-9)
    assert (first["evidence_file"], second["observed"]) == (f"{paths[0]}.evid", "none")
    assert "there is no" in caplog.text

    assert run(command) == 0
    assert capsys.readouterr().out.count("to use it, give --own-evidence") == 1
    assert "No evidence was used, though there is a file" in (tmp_path / "out/index.html").read_text("utf-8")
    assert run([*command, "--own-evidence", "--observe", "0=1"]) == 2

    paired = polytope.report([(paths[0], {0: 1}), (TRIANGLE, {3: 0}), paths[1]], tmp_path / "out")
    assert [study.evidence for study in paired.models] == [((0, 1),), ((3, 0),), ()]
    with pytest.raises(InputError, match="only a model's file"):
        polytope.report(TRIANGLE, tmp_path / "out", own_evidence=True)


def test_likelihoods_are_stated_and_reach_every_stage(tmp_path):
    model = Model.from_tables([2], [([0], [1, 3])], variable_names=["x"])
    report = polytope.report(model, tmp_path, likelihood={"x": [2, 0.5]}, time_limit=600)
    [study] = report.models
    assert "likelihood: x=2,0.5" in report.html
    values = [study.log_z.upper, study.log_z.rung("trw").upper, study.methods[0].log_z]
    assert values == pytest.approx([np.log(3.5)] * 3)
    assert {check.outcome for check in study.crosschecks} <= {"passed", "skipped", "differs"}
    assert study.crosschecks[0].name != "all"


@pytest.mark.usefixtures("without_estimates")
def test_helper_variables_stay_hidden(tmp_path):
    model = Model.from_tables([2] * 9, [Parity(range(9)), ([0], [1, 2])])
    [study] = polytope.report(model, tmp_path, time_limit=600).models
    assert (study.error, len(study.variables), len(study.marginals)) == (None, 9, 18)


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
