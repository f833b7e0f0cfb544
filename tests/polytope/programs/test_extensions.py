"""Programs that a user extended, against enumeration of the assignments that meet the constraints."""

import json
import math
import pickle
from dataclasses import replace
from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import logsumexp

import messagepassing
import polytope
from messagepassing import Budget, InputError, Model, generators
from messagepassing.factors import Parity
from polytope import programs
from polytope.cli import run
from polytope.programs import extensions
from tests import reference
from tests.proving import rechecked

GRID = generators.grid(3, coupling=2, seed=1)
ONES = np.indices([2] * 9).sum(axis=0)
BUILDERS = {
    "local": (programs.local_program, np.max),
    "cycle": (programs.cycle_program, np.max),
    "marginal": (programs.marginal_program, np.max),
    "trw": (programs.reweighted_program, logsumexp),
    "trw-cycle": (partial(programs.reweighted_program, cycles=True), logsumexp),
    "sdp": (programs.sdp_program, np.max),
    "sdp-cycle": (partial(programs.sdp_program, cycles=True), np.max),
    "log-det": (programs.log_det_program, logsumexp),
}


def ones(program):
    return cp.sum([program.marginal(variable)[1] for variable in range(9)])


@pytest.mark.parametrize("name", BUILDERS)
def test_the_bound_meets_the_value_and_covers_the_constrained_assignments(name):
    build, reduce = BUILDERS[name]
    program = build(GRID)
    solution = program.subject_to(ones(program) >= 8, same=program.marginal(0, 1)[0, 1] == 0).solve()
    x = np.indices([2] * 9)
    exact = reduce(reference.joint(GRID)[(ONES >= 8) & ~((x[0] == 0) & (x[1] == 1))])
    assert solution.upper == pytest.approx(solution.value, abs=1e-4)
    assert solution.upper < program.solve().upper - 0.1
    verdict = rechecked(GRID, solution.certificate)
    assert verdict.lower - 1e-12 <= exact <= verdict.upper + 1e-12
    assert (verdict.upper, len(verdict.constraints)) == (solution.upper, 2)


@pytest.mark.parametrize("name", BUILDERS)
def test_constraints_that_nothing_meets_are_proved_so(name):
    program = BUILDERS[name][0](GRID)
    solution = program.subject_to(ones(program) <= 2, ones(program) == 2.5).solve()
    assert (solution.status, solution.upper) == ("infeasible", -math.inf)
    assert polytope.check(GRID, solution.certificate).status == "infeasible"


@pytest.mark.parametrize("seed", reference.cases(12, 300))
def test_tables_of_constraints_on_models_with_zeros_and_evidence(seed):
    rng = np.random.default_rng(seed)
    model = generators.random_factor_graph(6, 5, zeros=0.15, seed=seed)
    program = programs.local_program(model, {0: 1})
    first, second = program.regions.layout.scopes()[-1][:2] if program.regions.parents.size else (1, 2)
    pair = program.marginal(second, first)
    allowed = rng.random(pair.shape) < 0.7
    solution = program.subject_to(pair <= allowed, cp.NonNeg(program.marginal(0)[1] - 1)).solve()
    x = np.indices(model.cardinalities)
    exact = np.where(allowed[x[second], x[first]], reference.joint(model, {0: 1}), -np.inf).max()
    verdict = polytope.check(model, solution.certificate)
    assert verdict.lower - 1e-12 <= exact <= verdict.upper + 1e-12
    assert verdict.upper == pytest.approx(solution.value, abs=1e-6)


@pytest.mark.parametrize("axis", [0, 1])
def test_running_sums_are_stated_as_they_were_written(axis):
    program, limits = programs.local_program(GRID), np.array([[0, 1, 1], [1, 1, 2], [1, 2, 2]])
    states = cp.reshape(cp.hstack([program.marginal(v)[1] for v in range(9)]), (3, 3), order="C")
    solution = program.subject_to(cp.cumsum(states, axis) <= limits).solve()
    assert program.beliefs.value == pytest.approx(solution.beliefs)
    assert solution.upper == pytest.approx(solution.value, abs=1e-6)
    last = ["[2=1] + [5=1] + [8=1] ≤ 2", "[6=1] + [7=1] + [8=1] ≤ 2"][axis]
    assert polytope.check(GRID, solution.certificate).constraints[-1] == last
    x = np.indices([2] * 9).reshape(3, 3, -1)
    met = (x.cumsum(axis) <= limits[..., None]).all(axis=(0, 1))
    assert reference.joint(GRID).ravel()[met].max() <= solution.upper


def test_rows_that_were_misread_prove_nothing(monkeypatch):
    compiled, program = extensions._compiled, programs.local_program(GRID)
    monkeypatch.setattr(extensions, "_compiled", lambda sides, x: compiled(-sides, x))
    solution = program.subject_to(ones(program) <= 2).solve()
    assert solution.upper is None
    assert "read back" in solution.note


@pytest.mark.parametrize("state", [0, 1])
def test_an_observed_variable_keeps_its_states(state):
    program, x = programs.marginal_program(GRID, {4: state}), np.indices([2] * 9)
    zeros = cp.sum([program.marginal(variable)[0] for variable in range(9)])
    solution = program.subject_to(zeros <= state, program.marginal(4, 1)[1, 1] == 0).solve()
    met = (state >= 9 - ONES) & ~((x[4] == 1) & (x[1] == 1))
    assert solution.upper == pytest.approx(reference.joint(GRID, {4: state})[met].max(initial=-np.inf))


def test_variables_are_given_as_in_a_query():
    model = replace(generators.chain(3), variable_names=("1", "2", "3"))
    program = programs.local_program(model)
    solution = program.subject_to(program.marginal("2")[1] == 0).solve()
    assert polytope.check(model, solution.certificate).constraints == ("[2=1] = 0",)
    with pytest.raises(InputError, match="a label or an index"):
        program.marginal(2)
    with pytest.raises(InputError, match="one cvxpy constraint"):
        program.subject_to([program.marginal("2")[1] == 0])


def test_other_extensions_are_estimates():
    program = programs.local_program(GRID)
    spare = cp.Variable()
    for reason, extended in {
        "added to the objective": program.plus(program.entropy(0)),
        "is not linear": program.subject_to(program.entropy(0) >= 0.5),
        "other than the beliefs": program.subject_to(ones(program) <= spare, spare <= 2),
        "named relaxation": programs.local_program(reference.graph_of(GRID)),
    }.items():
        solution = extended.solve()
        assert (solution.upper, solution.certificate) == (None, None)
        assert reason in solution.note
        assert "estimate" in solution.note


def test_the_certificate_states_a_parameter_as_it_was_when_solved():
    program, most = programs.local_program(GRID), cp.Parameter(value=2.0)
    solution = pickle.loads(pickle.dumps(program.subject_to(ones(program) <= most).solve()))
    most.value = 7.0
    assert polytope.check(GRID, solution.certificate).constraints[0].endswith("[8=1] ≤ 2")


def test_an_unfinished_solution_still_has_a_true_bound():
    program = programs.local_program(GRID)
    solution = program.subject_to(ones(program) <= 2).solve(Budget.of(1e-9))
    assert solution.status == "unfinished"
    assert reference.joint(GRID)[ONES <= 2].max() <= solution.upper < math.inf


def test_check_prints_the_constraints(tmp_path, capsys):
    model = Model.from_tables([2, 2], [((0, 1), [[0, 1], [2, 5]])], log=True)
    paths = [str(tmp_path / "model.LG"), str(tmp_path / "proof")]
    messagepassing.write(model, paths[0])
    program = programs.local_program(model)
    program.subject_to(0.5 * program.marginal(0, 1)[1, 1] == 0).solve().certificate.write(paths[1])
    assert run(["check", *paths]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("solved: MAP value under the constraints in [2, 2.0000")
    assert "0.5·[0=1, 1=1] = 0" in printed
    assert run(["check", *paths, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["constraints"] == ["0.5·[0=1, 1=1] = 0"]
    program.subject_to(program.marginal(0)[0] >= 2).solve().certificate.write(paths[1])
    assert run(["check", *paths]) == 0
    assert capsys.readouterr().out.startswith("infeasible: under the constraints, every assignment has")


def test_a_constraint_on_a_helper_variable_is_an_estimate():
    program = programs.local_program(Model.from_tables([2] * 12, [Parity(range(12))]))
    solution = program.subject_to(cp.sum(program.beliefs) >= 0).solve()
    assert solution.upper is None
    assert "helper variable" in solution.note
