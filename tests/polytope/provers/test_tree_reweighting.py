import math

import numpy as np
import pytest

from messagepassing import Budget, FactorGraph, generators
from messagepassing.regions import greedy_cover
from messagepassing.sumproduct.trw import TrwDual
from polytope import programs
from polytope.proof.questions import Question
from polytope.proof.verdict import pose
from polytope.provers.ledger import Ledger
from polytope.provers.tree_reweighting import prove_by_reweighting, warm_up
from tests import reference


def proved(model, query):
    ledger = Ledger(pose(model, Question("mmap", (), query) if query else Question("pr"), Budget()))
    prove_by_reweighting(ledger, ledger.problem, ledger.budget)
    return ledger.upper


@pytest.mark.parametrize("seed", reference.cases(10, 500))
def test_the_bound_is_true(seed):
    model = reference.random_model(seed)
    query = tuple(v for v in range(len(model.cardinalities)) if seed >> v & 1)
    assert reference.encloses(-math.inf, proved(model, query), reference.exact_weight(model, query))


def test_it_beats_the_program_with_fixed_forests():
    warm_up()
    model = generators.grid(4, coupling=5)
    fixed = programs.reweighted_program(model, cycles=True).solve().value
    assert reference.value(model) < proved(model, ()) < fixed


def test_it_is_close_for_marginal_map_on_a_frustrated_grid():
    model, query = generators.grid(4, coupling=5), tuple(range(0, 16, 3))
    assert 0 < proved(model, query) - reference.value(model, query) < 1


def test_no_descent_starts_once_the_budget_is_spent():
    graph, spent = reference.graph_of(generators.grid(3)), Budget()
    spent.stop()
    dual = TrwDual(graph, np.zeros(9, bool), greedy_cover(graph))
    value = dual.minimise(10, spent)
    assert not dual.messages.any()
    assert value > dual.minimise(10, Budget())


@pytest.mark.parametrize("seed", range(4))
def test_the_beliefs_are_the_gradient(seed):
    graph = FactorGraph.of(generators.random_factor_graph(7, 7, states=3, seed=seed))[0]
    rng = np.random.default_rng(seed)
    maximised, direction = rng.random(7) < seed / 4, 1e-6 * rng.normal(size=len(graph.theta))
    dual = TrwDual(graph, maximised, greedy_cover(graph, maximised, by_strength=True))
    rise = dual.evaluate(graph.theta + direction, 0.3)[0] - dual.evaluate(graph.theta - direction, 0.3)[0]
    assert rise == pytest.approx(2 * dual.evaluate(graph.theta, 0.3)[1] @ direction, rel=1e-6)
