"""Z is stated as a whole number only where the weights make it one and the interval leaves no other."""

import json

import numpy as np
import pytest

import polytope
from messagepassing import Model, write
from messagepassing.factors import Clause, Count, NoisyOr, Parity
from messagepassing.likelihoods import weighted
from polytope import programs
from polytope.cli import run
from tests import reference

DIFFERENT = 1 - np.eye(3)
TRIANGLE = [(0, 1), (1, 2), (0, 2)]


def stated(states, tables, log=False, **options):
    objective = polytope.solve(Model.from_tables(states, tables, log=log), "pr", **options).objective
    return objective and objective.exact


def test_solve_and_check_print_it(tmp_path, capsys):
    path, proof = str(tmp_path / "model.uai"), str(tmp_path / "proof")
    write(Model.from_tables([3] * 3, [(TRIANGLE, DIFFERENT)]), path)
    for command in (["solve", path, "--task", "mar", "--certificate", proof], ["check", path, proof]):
        assert run(command) == 0
        assert " Z 6\n" in capsys.readouterr().out
        assert run([*command, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["objective"]["exact"] == 6


@pytest.mark.parametrize("seed", reference.cases(20, 500))
def test_it_is_the_exact_sum(seed):
    shape = reference.random_model(seed)
    entries = np.random.default_rng(seed).integers(1, 9, len(shape.entries)) * (shape.entries > 0)
    model = Model(shape.layout, entries.astype(float), is_log=False)
    objective = polytope.solve(model, "pr").objective
    assert (objective.exact if objective else 0) == reference.exact_weight(model)


def test_each_kind_of_whole_weight_counts():
    assert stated([3] * 3, [(TRIANGLE, DIFFERENT)], evidence={0: 1}) == 2
    assert stated([3] * 3, [(TRIANGLE, np.where(DIFFERENT, 0, -np.inf))], log=True) == 6
    assert stated([2] * 3, [Parity([0, 1, 2]), Count([0, 1], [1, 2, 3]), Clause([2], [1], 5)]) == 24


def test_nothing_is_stated_unless_z_must_be_whole():
    assert stated([2], [((0,), [0.5, 0.5])]) is None
    assert stated([2], [((0,), [1, 1 + 2.0**-52])]) is None
    assert stated([2], [((0,), np.log([2, 3]))], log=True) is None
    assert stated([2], [((0,), [1, 1])], likelihood={0: [0.5, 0.5 + 2.0**-50]}) is None
    assert stated([2], [((0,), [1, 1])], unary=[[0, 1e-15]]) is None
    assert stated([2] * 2, [NoisyOr([0], 1, [0.5])]) is None
    assert stated([2] * 2, [Clause([0, 1], [0, 0], 1e-300)]) is None
    assert stated([2] * 55, []) is None


def test_nothing_is_stated_of_a_model_that_carries_a_likelihood():
    model = weighted(Model.from_tables([2], [((0,), [1, 1])]), {0: [0.5, 0.5 + 2.0**-50]})
    solution = polytope.solve(model, "pr")
    assert solution.objective is None
    assert polytope.check(model, solution.certificate).objective is None


def test_nothing_is_stated_under_constraints():
    """The bound on the constrained sum is below 1, which would read as a Z of 0. The model's is 6."""
    model = Model.from_tables([3] * 3, [(TRIANGLE, DIFFERENT)])
    program = programs.reweighted_program(model)
    first, second = (program.marginal(variable)[0] for variable in (0, 1))
    solution = program.subject_to(first + second >= 1.5).solve()
    verdict = polytope.check(model, solution.certificate)
    assert verdict.upper < 0
    assert verdict.objective is None
