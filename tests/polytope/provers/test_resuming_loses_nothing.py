"""However a resumed run ends, the file that it replaces proves no less than before."""

from unittest.mock import Mock

import numpy as np
import pytest

import messagepassing
import polytope
from messagepassing import InputError, OverBudget, from_check_matrix, from_image, generators
from polytope.cli import run
from polytope.provers import ranking
from tests import reference


def test_a_ranking_keeps_its_list(monkeypatch, tmp_path):
    model, path = generators.complete(8, frustration=1.0), tmp_path / "proof.json"
    joint = reference.joint(model)
    order = np.argsort(-joint, axis=None)
    assignments = np.stack(np.unravel_index(order, joint.shape), axis=1)

    def solve_finding(found, **options):
        def cut_short(shortlist, *_):
            shortlist.add(found)
            shortlist.ledger.budget.stop()
            raise OverBudget

        monkeypatch.setattr(ranking, "_enumerate", cut_short)
        assert polytope.solve(model, top=3, certificate=path, **options).error is None
        return [each.lower for each in polytope.check(model, path).ranking]

    best = pytest.approx(joint.ravel()[order[:3]])
    assert solve_finding(assignments[:3]) == best
    assert solve_finding(assignments[-2:], resume=path) == best


@pytest.mark.parametrize("task", ["map", "mar"])
@pytest.mark.filterwarnings("ignore:the search stopped early")
def test_a_run_that_ends_at_once_keeps_the_bounds(task, tmp_path):
    model, path, heard = generators.complete(40, frustration=1.0), tmp_path / "proof.json", []
    polytope.solve(model, task, certificate=path, progress=heard.append, until=lambda _: len(heard) > 3)
    before = polytope.check(model, path)
    for fault in (KeyboardInterrupt, RuntimeError):
        polytope.solve(model, task, certificate=path, resume=path, progress=Mock(side_effect=fault))
        after = polytope.check(model, path)
        assert before.lower <= after.lower <= after.upper <= before.upper
        if task == "mar":
            assert np.all(np.hstack(before.marginals.lower) <= np.hstack(after.marginals.lower))
            assert np.all(np.hstack(before.marginals.upper) >= np.hstack(after.marginals.upper))


def question_of(kind):
    """A model, a question, and a change that makes it another."""
    grid, potentials = generators.grid(3), np.linspace(-1, 1, 18).reshape(9, 2)
    field = from_image(np.linspace(-1, 1, 18).reshape(2, 3, 3), np.eye(3))
    code = from_check_matrix(np.array([[1, 1, 0, 1], [0, 1, 1, 1]]), 0.1)
    return {
        "top": (grid, {"top": 3}, {"top": 2}),
        "likelihood": (grid, {"likelihood": {0: [1, 2]}}, {"likelihood": {0: [1, 3]}}),
        "unary": (grid, {"unary": potentials}, {"unary": -potentials}),
        "mmap": (grid, {"task": "mmap", "query": [4, 1]}, {"query": [1]}),
        "joint": (grid, {"task": "mar", "query": [(4, 1), 2]}, {"query": [2]}),
        "factors": (grid, {"task": "mar", "factor_marginals": True}, {"factor_marginals": False}),
        "field": (field, {"evidence": {3: 1, 0: 2}}, {"evidence": {0: 2}}),
        "code": (code, {"evidence": {4: 1, 5: 0}}, {"evidence": {4: 1, 5: 1}}),
    }[kind]


@pytest.mark.parametrize("kind", ["top", "likelihood", "unary", "mmap", "joint", "factors", "field", "code"])
def test_a_closed_proof_answers_its_own_question_alone(kind, monkeypatch, tmp_path):
    monkeypatch.setattr("messagepassing.fields.field.LARGE_ENTRIES", 0)
    (model, options, change), path = question_of(kind), tmp_path / "proof.json"
    first = polytope.solve(model, certificate=path, **options)
    second = polytope.solve(model, certificate=path, resume=path, **options)
    assert second.status == polytope.check(model, path).status == "solved"
    assert (second.lower, second.upper) == (first.lower, first.upper)
    saved = path.read_bytes()
    with pytest.raises(InputError, match="cannot resume"):
        polytope.solve(model, certificate=path, resume=path, **options | change)
    assert path.read_bytes() == saved


@pytest.mark.parametrize("source", ["missing.json", ".", "model.lg", "empty.json"])
def test_what_is_no_certificate_is_one_line_of_bad_input(source, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    messagepassing.write(generators.grid(3), "model.lg")
    (tmp_path / "empty.json").touch()
    assert run(["solve", "model.lg", "--resume", source, "--certificate", "proof.json"]) == 2
    assert capsys.readouterr().err.count("\n") == 1
    assert not (tmp_path / "proof.json").exists()


@pytest.mark.parametrize(
    "option", [["--resume", "proof.json"], ["--scheduler", ""], ["--top", "0"], ["--trust-workers"]]
)
def test_rows_refuse_what_they_would_ignore(option, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    messagepassing.write(generators.grid(3), "model.lg")
    assert run(["solve", "model.lg", "--rows", "rows.csv", *option]) == 2
    assert f"--rows does not go with {option[0]}" in capsys.readouterr().err
