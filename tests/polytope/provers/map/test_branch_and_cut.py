import itertools
import math

import numpy as np
import pytest

from messagepassing import generators
from messagepassing.budget import Budget, OverBudget
from messagepassing.maxcut.cycle_relaxation import CycleRelaxation
from messagepassing.model import Model
from polytope.proof.questions import Question, Status
from polytope.proof.rules.maxima import factorwise
from polytope.proof.verdict import pose
from polytope.provers.ledger import Ledger
from polytope.provers.map.branch_and_cut import branch_and_cut
from polytope.provers.presolve import tidy
from tests.proving import replayed_maximum
from tests.reference import cases, encloses, exact_weight, joint, random_model

MAP = Question("map")
PATIENCE = 60  # seconds, so that a search that never ends fails


def posed(model, gap=None, **limits):
    return Ledger(pose(model, MAP, Budget.of(PATIENCE).within(**limits)), gap)


def replayed(model, ledger):
    assert not ledger.budget.spent
    return replayed_maximum(model, ledger)


def solved(model, **options):
    ledger = posed(model, **options)
    problem = tidy(ledger.problem)
    ledger.offer(factorwise(problem), "table maxima")
    if problem.layout.variable_count == 0:
        ledger.offer_assignment(problem, np.zeros(0, np.int64))
    elif not ledger.closed:
        branch_and_cut(ledger, problem)(problem.budget)
    return replayed(model, ledger), ledger.upper_label


def max_cut(count, edges, weights):
    tables = np.multiply.outer(weights, [[0, 1], [1, 0]])
    return Model.from_tables([2] * count, [(edges, tables)], log=True)


def dense_max_cut(seed, count=11):
    """Nearly equal positive weights, for which the cycle relaxation is weak."""
    rng, edges = np.random.default_rng(seed), list(itertools.combinations(range(count), 2))
    return max_cut(count, edges, rng.uniform(2, 4, len(edges)).round(seed % 2 * 6))


def test_intervals_hold_the_exact_maximum():
    for seed in cases(100, 2000):
        model = random_model(seed, variables=8, states=2, factors=24, arity=2)
        verdict, weight = solved(model)[0], exact_weight(model, range(len(model.cardinalities)))
        assert encloses(verdict.lower, verdict.upper, weight)
        assert verdict.status is Status.SOLVED or weight == 0


@pytest.mark.parametrize("seed", cases(4, 100))
def test_branching_closes_what_cycles_cannot(seed):
    model = dense_max_cut(seed)
    verdict, label = solved(model, threads=1 + seed // 2 % 2)
    assert label.startswith("branch and cut")
    assert verdict.status is Status.SOLVED
    assert verdict.lower == pytest.approx(joint(model).max(), abs=1e-6)


@pytest.mark.parametrize("seed", cases(3, 100))
def test_branching_with_fields_and_zeros(seed):
    rng = np.random.default_rng(seed)
    extras = [([v], rng.normal(0, 0.2, 2)) for v in range(11)]
    extras += [(rng.permutation(11)[:2], [[0, 0], [-np.inf, 0]]) for _ in range(3)]
    model = Model.from_tables([2] * 11, [*dense_max_cut(seed).factors, *extras], log=True)
    verdict = solved(model)[0]
    assert verdict.status is Status.SOLVED
    assert verdict.lower == pytest.approx(joint(model).max(), abs=1e-6)


@pytest.mark.parametrize("spread", ["glass", "ties", "near ties", "six decades"])
def test_tori_are_solved_whatever_their_weights(spread):
    layout, rng = generators.grid(12, periodic=True).layout, np.random.default_rng(0)
    edges = layout.scope_variables[144:].reshape(-1, 2)
    draws = rng.uniform(-1, 1, len(edges))
    sizes = {"glass": 1 + draws, "ties": 0.37, "near ties": 1 + 1e-4 * draws, "six decades": 1000**draws}
    model = max_cut(144, edges, rng.choice([-1, 1], len(edges)) * sizes[spread])
    assert solved(model)[0].status is Status.SOLVED


def test_the_relaxation_converges_where_thousands_of_cycles_share_a_link():
    rim = np.arange(1, 3000)
    edges = np.concatenate([np.stack([0 * rim, rim], axis=1), np.stack([rim[:-1], rim[1:]], axis=1)])
    ledger = posed(generators.on_graph(3000, edges, coupling=3))
    branch_and_cut(ledger, ledger.problem)(ledger.budget, branchings=1)
    assert ledger.closed


def test_a_search_ends_when_no_witness_can_close_it():
    differ = [[-np.inf, 0.0], [0.5, -np.inf]]
    infeasible = Model.from_tables([2] * 5, [([[v, (v + 1) % 5] for v in range(5)], differ)], log=True)
    assert solved(infeasible)[0].lower == -math.inf
    assert solved(generators.spin_glass(6), gap=0.0)[0].status is Status.SOLVED


def test_a_stopped_search_goes_on_where_it_was():
    model, budgets = dense_max_cut(1), []
    ledger = Ledger(posed(model).problem, listener=lambda *_: budgets and budgets[-1].stop())
    search = branch_and_cut(ledger, ledger.problem)
    while not ledger.done:
        budgets.append(ledger.budget.within())
        search(budgets[-1])
        assert ledger.lower <= joint(model).max() + 1e-9 <= ledger.upper + 2e-9
    assert len(budgets) > 3
    assert replayed(model, ledger).status is Status.SOLVED


def test_the_root_alone_stalls_near_the_value_of_the_cycle_relaxation():
    edges = list(itertools.combinations(range(7), 2))
    ledger = posed(max_cut(7, edges, np.full(len(edges), 1.5)))
    branch_and_cut(ledger, ledger.problem)(ledger.budget, branchings=1)
    assert ledger.lower == pytest.approx(1.5 * 3 * 4)
    assert ledger.upper == pytest.approx(1.5 * len(edges) * 2 / 3, abs=1e-3)


def test_memory_limits_the_relaxation_and_the_tree():
    model = dense_max_cut(1, count=15)
    with pytest.raises(OverBudget):
        solved(model, memory=100_000)
    ledger = posed(model, memory=200_000)
    with pytest.raises(OverBudget):
        branch_and_cut(ledger, ledger.problem)(ledger.budget)
    assert ledger.budget.shortage.is_set()
    verdict = replayed(model, ledger)
    assert verdict.status is Status.BOUNDED
    assert verdict.lower <= joint(model).max() + 1e-9 < verdict.upper


def test_no_inequalities_are_checked_after_the_run_is_stopped(monkeypatch):
    ledger = posed(dense_max_cut(1))
    search, table_maxima = branch_and_cut(ledger, ledger.problem), ledger.upper
    tighten, rounds = CycleRelaxation.tighten, itertools.count(1)

    def tighten_and_stop(relaxation, budget):
        tighten(relaxation, budget)
        if next(rounds) == 3:
            ledger.budget.stop()

    monkeypatch.setattr(CycleRelaxation, "tighten", tighten_and_stop)
    with pytest.raises(OverBudget):
        search(ledger.budget.within(threads=1))
    assert next(rounds) == 4
    assert ledger.upper == table_maxima
