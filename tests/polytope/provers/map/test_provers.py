"""Each MAP prover, alone, against exact arithmetic and through a replayed certificate."""

import contextlib
import functools
import itertools
import math
import subprocess
import sys

import numpy as np
import pytest

import polytope
from messagepassing import generators
from messagepassing.budget import Budget, OverBudget
from messagepassing.model import Model
from polytope.proof.derivation import Rejected
from polytope.proof.questions import Question
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.squares import add_squares
from polytope.proof.verdict import pose
from polytope.provers.map import prove_maximum
from polytope.provers.map.branch_on_states import branch_on_states
from polytope.provers.map.local_relaxation import tighten_with_clusters
from polytope.provers.map.primal_heuristics import seek_assignments
from polytope.provers.map.reducing import Reduced, without_dominated
from polytope.provers.map.sum_of_squares import SumOfSquares
from polytope.provers.presolve import tidy
from tests import reference
from tests.proving import map_ledger, replayed_maximum

MAP = Question("map")
PROVERS = {
    "branching": lambda reduced: branch_on_states(reduced.ledger, reduced.problem, math.inf),
    "tightening": lambda reduced: functools.partial(tighten_with_clusters, reduced),
    "squaring": lambda reduced: SumOfSquares(reduced.ledger, reduced.problem),
    "improvement": lambda reduced: functools.partial(seek_assignments, reduced, itertools.count(1)),
}


def frustrated_model(seed):
    """Dense enough to survive presolve, with ties, zeros and, at times, weights from 1e-300 to 1e300."""
    rng = np.random.default_rng(seed)
    states = rng.integers(2, 4, 6)
    spread, zeros = rng.choice([0, 1, 300]), rng.choice([0, 0.1, 0.25])
    tables = []
    for scope in [*itertools.combinations(range(6), 2), *(rng.permutation(6)[:3] for _ in range(seed % 3))]:
        shape = states[list(scope)]
        table = 10.0 ** rng.uniform(-spread, spread, shape) if spread else rng.integers(1, 4, shape)
        tables.append((scope, table * (rng.random(shape) >= zeros)))
    return Model.from_tables(states, tables)


def assert_sound(model, ledger):
    verdict = replayed_maximum(model, ledger)
    weight = reference.exact_weight(model, range(len(model.cardinalities)))
    assert reference.encloses(verdict.lower, verdict.upper, weight)


def test_random_models_are_solved_soundly():
    for seed in reference.cases(30, 2000):
        model = frustrated_model(seed) if seed % 2 else reference.random_model(seed, factors=14)
        ledger = map_ledger(model)
        prove_maximum(ledger)
        assert ledger.closed, seed
        assert_sound(model, ledger)


@pytest.mark.parametrize("name", PROVERS)
def test_each_prover_is_sound_alone(name):
    for seed in reference.cases(5, 200):
        model = frustrated_model(seed)
        ledger = map_ledger(model)
        problem = tidy(ledger.problem)
        if factorwise(problem).upper == -math.inf or not problem.layout.variable_count:
            continue
        prover = PROVERS[name](Reduced(ledger, problem))
        for _ in range(2):
            if ledger.closed or not prover(Budget().within(60 if name == "branching" else 0.02)):
                break
        assert ledger.closed or name != "branching"
        assert_sound(model, ledger)


@pytest.mark.parametrize("memory", [15_000, 40_000, 100_000])
def test_tiny_memory_costs_only_tightness(memory):
    for seed in reference.cases(2, 50):
        model = frustrated_model(seed)
        ledger = map_ledger(model, 0.1, memory)
        with contextlib.suppress(OverBudget):
            prove_maximum(ledger)
        assert_sound(model, ledger)


@pytest.mark.parametrize("scale", [1e-90, 1e12, 1e90])
def test_extreme_logs_give_an_interval_round_the_optimum(scale):
    plain = generators.complete(7, states=3, tables="random")
    model = Model(plain.layout, plain.entries * scale, is_log=True)
    solution, best = polytope.solve(model, time_limit=60), reference.joint(model).max()
    assert solution.status == "solved"
    assert solution.lower - 1e-14 * abs(best) <= best <= solution.upper + 1e-14 * abs(best)


def test_branching_says_when_memory_ends_it():
    ledger = map_ledger(generators.complete(12, states=3, tables="random"))
    with pytest.raises(OverBudget):
        branch_on_states(ledger, ledger.problem, math.inf)(ledger.budget.within(memory=100_000))
    assert ledger.budget.shortage.is_set()


def test_branching_on_two_threads_finds_the_optimum():
    model = generators.complete(9, states=3, tables="random")
    ledger = map_ledger(model)
    branch_on_states(ledger, ledger.problem, math.inf)(ledger.budget.within(threads=2))
    assert ledger.closed
    assert ledger.lower == pytest.approx(reference.joint(model).max())


def test_clusters_close_the_gap_of_a_potts_glass():
    model = generators.grid(6, states=3, field=0.1, seed=2)
    ledger = map_ledger(model)
    reduced = Reduced(ledger, ledger.problem)
    for _ in range(10):
        if not ledger.closed:
            tighten_with_clusters(reduced, Budget())
    assert ledger.closed
    assert ledger.upper < polytope.relax(model, "local").value - 0.1


def test_squares_see_that_six_variables_cannot_differ_in_three_states():
    """The local relaxation allows all 15 pairs to differ. The optimum is 12, and so is the SDP's."""
    pairs = list(itertools.combinations(range(6), 2))
    ledger = map_ledger(Model.from_tables([3] * 6, [(pairs, (1 - np.eye(3)) / 3)], log=True))
    SumOfSquares(ledger, ledger.problem)(Budget())
    assert 4 <= ledger.upper < 4.02


def test_squares_are_added_to_every_assignment():
    problem = pose(generators.random_factor_graph(4, 3, states=3), MAP, Budget())
    forms = np.random.default_rng(0).integers(-9, 10, (2, 13))
    squared = add_squares(problem, forms.ravel(), -3)
    for x in map(np.array, itertools.product(range(3), repeat=4)):
        added = ((forms[:, 3 * np.arange(4) + x].sum(axis=1) + forms[:, -1]) ** 2).sum() / 8
        assert squared.graph.score(x) == pytest.approx(problem.graph.score(x) + added)
    for coefficients, exponent in [
        ([1] * 12, 0),
        ([2**20 + 1] * 13, 0),
        ([1] * 13, -401),
        ([0] * 13 * 2049, 0),
    ]:
        with pytest.raises(Rejected):
            add_squares(problem, coefficients, exponent)


def test_dominated_states_go_and_an_optimum_stays():
    removed = 0
    for seed in range(60):
        model = reference.random_model(seed)
        problem = tidy(pose(model, MAP, Budget()))
        graph = without_dominated(problem).graph
        removed += np.count_nonzero(graph.unary != problem.graph.unary)
        assignments = itertools.product(*map(range, graph.layout.cardinalities))
        best = max(graph.score(np.array(x, np.int64)) for x in assignments)
        assert best == pytest.approx(reference.joint(model).max())
    assert removed > 100


@pytest.mark.parametrize("threads", [1, 2])
def test_components_are_solved_apart(threads):
    pairs = np.array(list(itertools.combinations(range(7), 2)))
    tables = np.random.default_rng(0).normal(size=(len(pairs), 4, 4))
    one = Model.from_tables([4] * 7, [(pairs, tables)], log=True)
    many = Model.from_tables([4] * 28, [(pairs + 7 * k, tables) for k in range(4)], log=True)
    solution = polytope.solve(many, threads=threads)
    assert solution.status == "solved"
    assert solution.lower == pytest.approx(4 * reference.joint(one).max())


def test_the_provers_load_without_scipy_matrices():
    program = """
import sys
import polytope.provers.map
assert "scipy.sparse" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
