import csv
import json
import pickle
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import polytope
from messagepassing import generators
from messagepassing.errors import InputError
from messagepassing.model import Model
from polytope.cli import run
from polytope.provers import tuning
from polytope.provers.partition.contraction import Planner
from polytope.provers.shared_plan import SharedPlan
from tests import reference
from tests.polytope.proof import recipes

GARDEN = Path(__file__).parents[3] / "examples/sprinkler.bif"
CLEAN = "day,Lawn,Path\n007,soaked,wet\n008,,dry\n009,damp,\n"


@pytest.mark.parametrize("task", ["pr", "mar", "map"])
def test_each_row_gets_its_own_true_and_checkable_answer(task):
    for seed in reference.cases(6, 200):
        model, rng = reference.random_model(seed), np.random.default_rng(seed)
        rows = rng.integers(model.cardinalities, size=(5, len(model.cardinalities)))
        rows[:, 1:][rng.random(rows[:, 1:].shape) < 0.6] = -1
        for row, solution in zip(rows, polytope.solve_rows(model, rows, task), strict=True):
            assert dict(solution.evidence) == {v: state for v, state in enumerate(row) if state >= 0}
            assert solution.status != "bounded"
            recipes.assert_true(model, polytope.check(model, solution.certificate))


def test_an_impossible_row_spoils_no_other():
    model = Model.from_tables([2, 2], [((0, 1), np.diag([1.0, 3.0]))])
    solutions = polytope.solve_rows(model, [{0: 1}, {0: 0, 1: 1}, {}], "mar")
    assert [solution.status for solution in solutions] == ["solved", "infeasible", "solved"]
    assert solutions[2].marginals.estimate[1] == pytest.approx([0.25, 0.75])


def test_rows_share_one_plan(monkeypatch):
    monkeypatch.setattr(tuning, "ROWS_WORTH_ANNEALING", 0)
    searches, search = [], Planner.search
    monkeypatch.setattr(Planner, "search", lambda *given: searches.append(search(*given)))
    solutions = polytope.solve_rows(generators.grid(6), [{v: 0, 35 - v: 1} for v in range(8)])
    assert len(searches) == 1
    assert {solution.status for solution in solutions} == {"solved"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{0: 0}, {0: 5}], "row 1: .*no state 5"),
        ([[0, 1]], "row 0: it has 2 states"),
        ([[0, 1, 0.5]], "row 0: .*no state 0.5"),
        ([0, 1, 0], "row 0: "),
        ({0: 1}, "rows must be"),
    ],
)
def test_a_bad_row_is_named(rows, message):
    with pytest.raises(InputError, match=message):
        polytope.solve_rows(generators.chain(3), rows)


def test_no_rows():
    assert polytope.solve_rows(generators.chain(3), []) == []


def random_rows(model, rng, count):
    """Some variables are observed in every row, some in none."""
    rows = rng.integers(model.cardinalities, size=(count, len(model.cardinalities)))
    rows[rng.random(rows.shape) < rng.choice([0, 0.5, 0.5, 1], rows.shape[1])] = -1
    return rows


@pytest.mark.parametrize("task", ["pr", "mar", "map", "mmap", "joint", "annealed"])
def test_the_table_holds_in_exact_arithmetic(monkeypatch, task):
    monkeypatch.setattr("polytope.provers.rows.solve", lambda *_, **__: pytest.fail("a row was solved alone"))
    monkeypatch.setattr(tuning, "ROWS_WORTH_ANNEALING", 0 if task == "annealed" else np.inf)
    monkeypatch.setattr(tuning, "ENTRIES_PER_PLAIN_SWEEP", 10)
    for seed in reference.cases(8, 400):
        model, rng = reference.random_model(seed, variables=5), np.random.default_rng(seed)
        count, rows = len(model.cardinalities), random_rows(model, rng, rng.choice([1, 3, 40]))
        some = tuple(sorted(rng.permutation(count)[:2].tolist()))
        query = {"mmap": some, "joint": [some, some[:1]]}.get(task)
        scopes = {"mar": [(v,) for v in range(count)], "annealed": [(0,)], "joint": query}.get(task, [])
        maximised = {"map": range(count), "mmap": some}.get(task, ())
        solutions = polytope.solve_rows(model, rows, "mar" if scopes else task, query=query)
        for row, answer in zip(rows[:3], solutions.to_frame().to_dict("records"), strict=False):
            evidence = {v: state for v, state in enumerate(row.tolist()) if state >= 0}
            weight = reference.exact_weight(model, maximised, evidence)
            assert answer["status"] == ("solved" if weight else "infeasible")
            *_, lower, upper, _note = answer.values()
            assert reference.encloses(lower, upper, weight)
            if weight:
                best = {v: int(answer[f"best {v}"]) for v in maximised}
                assert reference.encloses(lower, np.inf, share(model, evidence, best))
                assert_marginals(model, evidence, scopes, answer, weight)
        assert solutions[0].status == solutions.statuses[0]


def share(model, evidence, event):
    agrees = all(evidence.get(variable, state) == state for variable, state in event.items())
    return reference.exact_weight(model, (), evidence | event) if agrees else Fraction(0)


def assert_marginals(model, evidence, scopes, answer, weight):
    for scope in scopes:
        for states in np.ndindex(*model.cardinalities[list(scope)]):
            event = dict(zip(scope, states, strict=True))
            name = f"P({', '.join(f'{variable}={state}' for variable, state in event.items())})"
            assert (
                answer[f"{name} lower"] <= share(model, evidence, event) / weight <= answer[f"{name} upper"]
            )


def test_a_frame_by_labels_with_blanks_and_bad_rows():
    names = {
        "variable_names": ["Noisy", "Stars", "Worn"],
        "state_names": [["True", "False"], ["2", "1", "None"], "ab"],
    }
    table = np.arange(12.0).reshape(2, 3, 2)
    table[1, 1] = 0
    model = Model.from_tables([2, 3, 2], [((0, 1, 2), table)], **names)
    cells = {
        "noisy": [True, None, np.False_, 1, "maybe", "NaN"],
        "Stars": [2, np.nan, 1.0, " none", 2, 0],
        "status": [[1], "=x", 3, 4, 5, 6],
    }
    given = pd.DataFrame(cells, index=list("uvwxyy"))
    solutions = polytope.solve_rows(model, given, "mar", query=["Worn"])
    frame = solutions.to_frame()
    assert frame[list(cells)].equals(given)
    assert list(frame["status_"]) == ["solved", "solved", "infeasible", "solved", "invalid", "invalid"]
    assert [solution.status for solution in solutions] == list(frame["status_"])
    assert np.allclose(frame["P(Worn=b)"], [1, 27 / 49, np.nan, 5 / 9, np.nan, np.nan], equal_nan=True)
    assert frame["note"]["w"].startswith("row w: every assignment")
    assert solutions[4].error == "row y, column noisy: there is no state 'maybe' (it has True, False)"
    assert solutions[3].marginal("Worn").lower[1] == pytest.approx(5 / 9)


def test_evidence_and_likelihoods_hold_in_every_row():
    asked = {"query": ["Rain"], "likelihood": {"Path": [0.2, 0.7]}}
    cells = pd.DataFrame({"Lawn": ["damp", "dry"], "Season": [None, "winter"]})
    solutions = polytope.solve_rows(GARDEN, cells, "mar", evidence={"Season": "spring"}, **asked)
    alone = polytope.solve(GARDEN, "mar", evidence={"Season": "spring", "Lawn": "damp"}, **asked)
    assert solutions.to_frame()["P(Rain=yes)"][0] == pytest.approx(alone.marginal("Rain").estimate[1])
    assert polytope.check(GARDEN, solutions[0].certificate).upper == pytest.approx(alone.upper)
    assert "observed in two states" in solutions[1].error
    assert "evidence in every row: Season=spring\n  likelihood in every row: Path=0.2,0.7" in str(solutions)
    assert pickle.loads(pickle.dumps(solutions))[0].upper == pytest.approx(alone.upper)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n"),
        "\ufeff" + CLEAN.upper().replace(",", " , "),
        "Lawn, and its path\n\nRain,,\n" + CLEAN.replace("\n", "\n \n"),
        CLEAN.replace(",,", ",NA,").replace("soaked", '"soaked"').replace("\n", ",\n"),
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    frames = []
    for content in (CLEAN, text):
        (tmp_path / "cases.csv").write_bytes(content.encode())
        frames.append(polytope.solve_rows(GARDEN, tmp_path / "cases.csv", "mar").to_frame())
    assert frames[0].iloc[:, 3:].equals(frames[1].iloc[:, 3:])
    assert frames[1].iloc[0, 0].strip() == "007"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column is named"),
        ("a,b\n1,2\n", "no column is named"),
        ("x\nLawn,lawn\n", "line 2: two columns"),
    ],
)
def test_a_file_with_no_clear_header_is_refused(tmp_path, text, message):
    (tmp_path / "cases.csv").write_text(text)
    with pytest.raises(InputError, match=f"cases.csv: .*{message}"):
        polytope.solve_rows(GARDEN, tmp_path / "cases.csv")


def test_the_command(tmp_path, capsys):
    cases, output = tmp_path / "cases.csv", tmp_path / "answers.csv"
    cases.write_text("@id,Lawn\n=1+1,soaked\n-5,muddy\nx,dry,extra\n")
    command = ["solve", str(GARDEN), "--rows", str(cases)]
    assert run([*command, "--output", str(output), "--certificate", str(tmp_path / "proofs")]) == 0
    assert capsys.readouterr().out.startswith("3 rows: 2 invalid, 1 solved\n  not variables, and carried")
    rows = list(csv.DictReader(output.read_text().splitlines()))
    assert [row["'@id"] for row in rows] == ["'=1+1", "-5", "x"]
    assert (rows[0]["best Sprinkler"], rows[1]["best Sprinkler"]) == ("on", "")
    assert rows[2]["note"] == "line 4: it has 3 cells, and the header 2"
    proved = polytope.check(GARDEN, tmp_path / "proofs/row-1.json")
    assert proved.upper == pytest.approx(float(rows[0]["MAP value upper"]))
    assert run([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rows"][0][:3] == ["=1+1", "soaked", "solved"]
    assert run([*command, "--output", str(cases)]) == 2


def test_ctrl_c_keeps_the_rows_that_are_done(monkeypatch):
    def interrupt(done, total):
        raise KeyboardInterrupt

    monkeypatch.setattr(tuning, "BLOCK_ENTRIES", 1)
    monkeypatch.setattr(tuning, "LEAST_BLOCK_ROWS", 2)
    solutions = polytope.solve_rows(generators.chain(4), [{v: 0} for v in range(4)], progress=interrupt)
    assert solutions.interrupted
    assert solutions.statuses == ["solved", "solved", "bounded", "bounded"]


def test_ctrl_c_in_the_search_of_the_last_row_is_told(monkeypatch):
    def interrupted(*arguments, **options):
        return replace(polytope.solve(*arguments, **options), interrupted=True)

    monkeypatch.setattr(tuning, "PLANNED_VARIABLES", 0)
    monkeypatch.setattr("polytope.provers.rows.solve", interrupted)
    assert polytope.solve_rows(generators.chain(4), [{0: 1}]).interrupted


def test_rows_beyond_a_plan_are_solved_alone(monkeypatch):
    rows = [{0: 1}, {3: 0}, {0: 1}]
    together = polytope.solve_rows(generators.grid(3), rows, "mar", query=[(2, 1)]).to_frame()
    monkeypatch.setattr(tuning, "PLANNED_VARIABLES", 0)
    alone = polytope.solve_rows(generators.grid(3), rows, "mar", query=[(2, 1)]).to_frame()
    pd.testing.assert_frame_equal(together, alone)


def test_rows_and_prepared_solves_rank_assignments():
    model, unary = generators.chain(3), np.eye(3, 2)
    in_a_row = polytope.solve_rows(model, [{0: 1}], "map", top=3)[0]
    prepared = polytope.prepare(model).solve(evidence={0: 1}, unary=unary, top=3)
    theta = reference.joint(model, {0: 1})
    for solution, scores in ((in_a_row, theta), (prepared, theta + sum(np.ix_(*unary)))):
        assert [each.upper for each in solution.ranking] == pytest.approx(np.sort(scores, None)[:-4:-1])
        assert polytope.check(model, solution.certificate).status == "solved"


def rows_of_text(tmp_path, model, text):
    (tmp_path / "cases.csv").write_text(text)
    return polytope.solve_rows(model, tmp_path / "cases.csv")


@pytest.mark.parametrize(
    ("text", "evidence"),
    [
        ("id,3\n2,7\n1,0\n", [None, ((3, 0),)]),
        (",3\n2,7\n1,0\n", [None, ((3, 0),)]),
        ("id,3\n0,1\n2,1,4\n", [((3, 1),), None]),
        ("Survey 3,,\n\nid;3;note\na;1;1,2,4\nb;2;x,1,1\n", [((3, 1),), ((3, 2),)]),
    ],
)
def test_a_case_is_not_taken_for_numbered_columns(tmp_path, text, evidence):
    solutions = rows_of_text(tmp_path, generators.chain(9, states=3), text)
    assert [getattr(solution, "evidence", None) for solution in solutions] == evidence


def test_a_title_that_could_be_the_header(tmp_path):
    with pytest.raises(InputError, match="line 1 or line 2 could be the header"):
        rows_of_text(tmp_path, generators.chain(9, states=3), "Survey,3,,\nid,0,1,2\n5,1,1,1\n")
    assert rows_of_text(tmp_path, GARDEN, "Lawn,\nday,Lawn\n1,dry\n").statuses == ["solved"]
    later = rows_of_text(tmp_path, GARDEN, "Lawn,cause,seen on\ndry,,\nmuddy,Rain,Path\n")
    assert later.statuses == ["solved", "invalid"]


@pytest.mark.parametrize("end", ["", "\n", "\n\n"])
def test_an_open_quote_hides_no_row_in_silence(tmp_path, end):
    solutions = rows_of_text(tmp_path, GARDEN, f'Lawn,remark\ndry,"a\nb"\ndry,"5 inch\ndamp,x{end}')
    assert solutions.statuses == ["solved", "invalid"]
    assert solutions[1].error.startswith("line 4: a quote is left open")
    assert rows_of_text(tmp_path, GARDEN, f'Lawn,remark\ndry,"a\nb"{end}').statuses == ["solved"]


def test_a_variable_in_the_index_is_observed():
    cells = pd.DataFrame({"id": [1, 2], "Season": ["winter", None], "Lawn": ["dry", "damp"]})
    expected = list(polytope.solve_rows(GARDEN, cells).to_frame()["ln Z upper"])
    for indexed in (
        cells.set_index("Season"),
        cells.set_index("Season", drop=False),
        cells.set_index(["id", "Season", "Lawn"]),
    ):
        assert list(polytope.solve_rows(GARDEN, indexed).to_frame()["ln Z upper"]) == pytest.approx(expected)


def test_a_label_that_pandas_reads_as_a_blank_is_pointed_out(tmp_path):
    model = Model.from_tables([2], [((0,), [1, 3])], variable_names=["Harm"], state_names=[["None", "Mild"]])
    assert rows_of_text(tmp_path, model, "id,Harm\n1,None\n2,\n")[0].evidence == ((0, 0),)
    assert "keep_default_na): 'Harm'" in str(polytope.solve_rows(model, pd.read_csv(tmp_path / "cases.csv")))
    assert "keep_default_na" not in str(polytope.solve_rows(model, pd.DataFrame({"Harm": ["None", None]})))


def test_rows_may_be_the_evidence_of_solutions():
    rows = [((0, 1), (1, 0)), ((1, 1),), ()]
    assert [solution.evidence for solution in polytope.solve_rows(generators.chain(2), rows)] == rows


def test_a_row_that_is_read_later_answers_the_question_as_it_was(monkeypatch):
    likelihood = {0: [1, 2]}
    solutions = polytope.solve_rows(generators.chain(2), [{1: 0}], likelihood=likelihood)
    likelihood[0][1] = 50
    monkeypatch.setattr(SharedPlan, "solution", lambda *_: None)
    assert solutions[0].upper == pytest.approx(solutions.to_frame()["ln Z upper"][0])
