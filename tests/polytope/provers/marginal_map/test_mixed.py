import math

import numpy as np
import pytest

import polytope
from messagepassing import generators
from messagepassing.budget import Budget
from messagepassing.inference import Settings
from messagepassing.marginalmap import Split, neighbourhood_step
from messagepassing.model import Model
from polytope.proof.questions import Question
from polytope.proof.verdict import pose
from polytope.provers.ledger import Ledger
from polytope.provers.marginal_map.portfolio import Methods, Witnesses
from tests import reference
from tests.polytope.proof.recipes import assert_true, random_question


@pytest.mark.parametrize("memory", [None, 3000, 30_000])
def test_random_models(memory):
    for seed in reference.cases(25, 2000):
        model, rng = reference.random_model(seed, factors=12), np.random.default_rng(seed)
        query = np.flatnonzero(rng.random(len(model.cardinalities)) < 0.5).tolist()
        evidence = dict(random_question(model, rng).evidence)
        solution = polytope.solve(model, "mmap", query=query, evidence=evidence, memory=memory, time_limit=20)
        assert_true(model, solution)
        assert polytope.check(model, solution.certificate).upper == solution.upper
        assert memory or solution.status != "bounded"


def test_a_grid_too_wide_for_memory_is_solved_by_search():
    model, query = generators.grid(9, coupling=4, seed=2), range(0, 81, 3)
    solution = polytope.solve(model, "mmap", query=query, memory=4 * 10**6)
    assert solution.status == "solved"
    assert "search" in {line.rule for line in solution.certificate.steps}
    exact = polytope.solve(model, "pr", evidence={v: solution.assignment[v] for v in query})
    assert exact.lower == pytest.approx(solution.lower, abs=1e-8)


def test_a_summed_hub_with_many_queried_neighbours():
    tables = np.random.default_rng(0).normal(size=(60, 2, 2))
    model = Model.from_tables([2] * 61, [([(0, leaf) for leaf in range(1, 61)], tables)], log=True)
    solution = polytope.solve(model, "mmap", query=range(1, 61))
    # A convex function of two sums peaks where some mixture of them does.
    mixtures = np.linspace(0, 1, 2001)[:, None, None]
    states = (mixtures * tables[:, 0] + (1 - mixtures) * tables[:, 1]).argmax(axis=2)
    best = np.logaddexp(*(tables[np.arange(60), hub, states].sum(axis=1) for hub in (0, 1))).max()
    assert (solution.status, solution.lower) == ("solved", pytest.approx(best, abs=1e-6))


@pytest.mark.parametrize("name", ["most_probable", "pass_messages", "reweigh"])
def test_each_method_alone_improves_the_ledger_soundly(name):
    model, query = generators.grid(4, coupling=2, seed=3), (0, 5, 10, 12)
    ledger = Ledger(pose(model, Question("mmap", (), query), Budget().within(5)))
    getattr(Methods(Witnesses(ledger, ledger.problem)), name)(ledger.budget)
    assert ledger.lower <= reference.value(model, query) <= ledger.upper
    assert ledger.lower > -math.inf or ledger.upper_label != "table maxima"


def test_local_search_finds_the_optimum_when_one_cell_holds_the_model():
    model, query = generators.grid(4, coupling=2, seed=3), (0, 5, 10, 12)
    problem = pose(model, Question("mmap", (), query), Budget())
    split = Split(problem.graph, Settings(maximised=problem.maximised))
    found = neighbourhood_step(split, np.where(problem.maximised, 0, -1), np.random.default_rng(0))
    value = reference.value(model, (), {v: found[v] for v in query})
    assert reference.value(model, (), dict.fromkeys(query, 0)) < value
    assert value == pytest.approx(reference.value(model, query))


def test_ln_z_bounds_a_wheel_whose_query_is_too_wide_to_eliminate():
    rim = np.arange(1, 301)
    edges = np.vstack([np.column_stack([0 * rim, rim]), np.column_stack([rim, np.roll(rim, 1)])])
    model = generators.on_graph(301, edges)
    ledger = Ledger(pose(model, Question("mmap", (), tuple(range(1, 301, 3))), Budget()))
    Methods(Witnesses(ledger, ledger.problem)).sum_everything(ledger.budget)
    assert ledger.upper == pytest.approx(polytope.infer(model, "exact").log_z)
    assert ledger.lower == -math.inf
