from dataclasses import replace

import pytest

import polytope
from messagepassing import Model, generators

TRIANGLE = Model.from_tables([2] * 3, [([[0, 1], [0, 2], [1, 2]], [[0, 1], [1, 0]])], log=True)
TREE = generators.chain(3)


@pytest.mark.parametrize(
    ("shifts", "outcome"), [((-0.01, 0.01), "finding"), ((-9, 9), "skipped"), ((-20, -19), "broken")]
)
def test_an_open_interval_on_the_sum_is_reused_as_far_as_it_tells(shifts, outcome):
    solved = polytope.solve(TRIANGLE, "mar")
    opened = replace(solved, status="bounded", lower=solved.lower + shifts[0], upper=solved.upper + shifts[1])
    result = polytope.crosscheck(TRIANGLE, only="mean-field vs exact", reuse=[opened])
    outcomes = [
        "finding" if check.finding else "passed" if check.passed else "broken" for check in result.checks
    ]
    assert outcomes + ["skipped"] * len(result.skipped) == [outcome]


@pytest.mark.parametrize(("task", "pair"), [("map", "cycle LP vs"), ("mar", "elimination vs enumeration")])
def test_a_result_solved_to_a_wide_gap_is_not_taken_as_exact(task, pair):
    solved = polytope.solve(TREE, task, gap=2)
    rough = replace(solved, lower=solved.lower - 1)
    assert polytope.crosscheck(TREE, only=pair, reuse=[rough]).passed


def test_an_unfinished_program_is_not_solved_again():
    local = polytope.relax(TRIANGLE, "local")
    unfinished = replace(local, status=type(local.status).UNFINISHED)
    [skipped] = polytope.crosscheck(TRIANGLE, only="mplp vs local LP", reuse=[unfinished]).skipped
    assert skipped.reason == "the local relaxation was left unfinished"
