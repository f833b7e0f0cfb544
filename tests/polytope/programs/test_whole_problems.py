"""`problem` and `constraints` state the same program that `solve` solves."""

import itertools
import math
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

from messagepassing import InputError, Model, generators
from messagepassing.budget import Budget, OverBudget
from polytope import programs
from tests import reference

EXAMPLE = Path(__file__).parents[3] / "examples" / "frustrated.uai"
BUILDERS = [
    programs.local_program,
    programs.cycle_program,
    programs.marginal_program,
    programs.reweighted_program,
]


def frustrated(seed):
    """Long chordless cycles; several states; and wide factors that share pairs of variables."""
    if seed % 3 == 0:
        return generators.grid(3, 4, coupling=4, field=0.3, seed=seed)
    rng = np.random.default_rng(seed)
    if seed % 3 == 1:
        states = 3 + seed // 3 % 3
        shuffles = [((v, (v + 1) % 4), 4 * rng.permutation(np.eye(states))) for v in range(4)]
        return Model.from_tables([states] * 4, shuffles, log=True)
    counts = rng.integers(2, 4, 5)
    scopes = [rng.permutation(5)[:3] for _ in range(6)]
    return Model.from_tables(counts, [(scope, rng.normal(0, 3, counts[scope])) for scope in scopes], log=True)


def test_every_route_to_the_cycle_program_gives_its_value():
    program, best = programs.cycle_program(EXAMPLE), pytest.approx(6.761572769)
    assert program.solve().value == best
    assert program.problem.solve() == best
    assert cp.Problem(cp.Maximize(program.objective), program.constraints).solve() == best
    assert program.plus(0).subject_to(program.marginal(0)[0] <= 1).problem.solve() == best
    assert programs.local_program(EXAMPLE).problem.solve() == pytest.approx(8.371010681)


def test_a_users_objective_ranges_over_the_cycle_polytope():
    ring = [(v, (v + 1) % 7) for v in range(7)]
    program = programs.cycle_program(Model.from_tables([2] * 7, [(ring, np.ones((2, 2)))]))
    cut = sum(1 - cp.trace(program.marginal(*edge)) for edge in ring)
    assert cp.Problem(cp.Maximize(cut), program.constraints).solve() == pytest.approx(6)


def test_triangles_and_cutting_planes_agree():
    tightened = set()
    for seed in reference.cases(18, 300):
        model = frustrated(seed)
        program = programs.cycle_program(model)
        value = program.solve().value
        assert program.problem.solve(cp.HIGHS) == pytest.approx(value, abs=1e-6)
        if value < programs.local_program(model).solve().value - 1e-3:
            tightened.add(seed % 3)
    assert tightened == {0, 1, 2}


@pytest.mark.parametrize("seed", reference.cases(20, 500))
def test_they_agree_with_zeros_and_evidence(seed):
    program = programs.cycle_program(reference.random_model(seed), {0: 0} if seed % 4 == 0 else None)
    assert program.problem.solve(cp.HIGHS) == pytest.approx(program.solve().value, abs=1e-6)


@pytest.mark.parametrize("seed", reference.cases(4, 60))
def test_they_agree_with_entropies(seed):
    program = programs.reweighted_program(frustrated(seed), cycles=True)
    assert program.problem.solve() == pytest.approx(program.solve().value, rel=1e-6)


@pytest.mark.parametrize("seed", [7, 9, 14, 15])
def test_cutting_planes_go_on_while_a_flat_conic_objective_stands_still(seed):
    rng = np.random.default_rng(seed)
    edges = list(itertools.combinations(range(7), 2))
    tables = [(edge, rng.integers(2) * (1 - np.eye(2))) for edge in edges]
    program = programs.cycle_program(Model.from_tables([2] * 7, tables, log=True))
    conic = program.plus(-cp.square(program.marginal(0)[0] - 0.5))
    assert conic.solve().value == pytest.approx(conic.problem.solve(cp.CLARABEL), abs=1e-6)


def test_past_the_memory_limit_only_the_whole_statement_is_refused():
    model = generators.grid(5, coupling=3)
    program = programs.cycle_program(model, budget=Budget(memory=2_000_000))
    with pytest.raises(OverBudget, match=r"^the cycle polytope is too large .* use solve\(\)$"):
        program.plus(1).problem.solve()
    assert program.solve().value == pytest.approx(programs.cycle_program(model).problem.solve())


@pytest.mark.parametrize("build", BUILDERS)
@pytest.mark.parametrize(
    "model",
    [
        Model.from_tables([2], [((), 0.0)]),
        Model.from_tables([], [((), 0.0)]),
        Model.from_tables([2, 2], [((0, 1), np.eye(2)), ([0], [1, 0]), ([1], [0, 1])]),
    ],
)
def test_the_problem_of_an_infeasible_model_is_infeasible(build, model):
    program = build(model)
    assert (program.problem.solve(), program.problem.status) == (-math.inf, "infeasible")
    assert program.solve().status == "infeasible"


def test_constraints_and_duals_have_positions_and_names():
    program = programs.cycle_program(EXAMPLE)
    limit = program.marginal(0)[0] == 0.4
    program = program.subject_to(program.marginal(1)[0] <= 1, limit=limit)
    duals = program.solve().duals
    assert list(duals.by_name) == ["consistency", "1", "limit", "cycles"]
    assert duals[0] is duals["consistency"]
    assert program.constraints[2] is program.constraints["limit"] is limit
    program.problem.solve()
    assert duals[2] == duals["limit"] == pytest.approx(limit.dual_value, abs=1e-6)
    for name in ("limit", "cycles"):
        with pytest.raises(InputError, match="is taken"):
            program.subject_to(**{name: limit})


def test_entropies_of_regions_build_the_exact_free_energy_of_a_chain():
    rng = np.random.default_rng(0)
    tables = [((0, 1), rng.random((2, 3)) * [[1, 1, 0], [1, 1, 1]]), ((1, 2), rng.random((3, 4)))]
    model = Model.from_tables([2, 3, 4], tables)
    program = programs.local_program(model)
    forwards = program.entropy((0, 1)) + program.entropy(2, given=1)
    backwards = program.entropy(2) + program.entropy(1, given=2) + program.entropy([0], given=[1])
    for entropy in (forwards, backwards):
        assert program.plus(entropy).solve().value == pytest.approx(reference.value(model))
