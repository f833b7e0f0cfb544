import numpy as np
import pytest

import polytope
from messagepassing import generators
from messagepassing.errors import InputError
from messagepassing.model import Model
from polytope.provers.partition.contraction import Planner
from tests import reference
from tests.polytope.proof import recipes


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
