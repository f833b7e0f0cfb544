import itertools

import numpy as np
import pytest

import polytope
from messagepassing import generators
from messagepassing.budget import Budget
from messagepassing.elimination import elimination_order, exact
from messagepassing.elimination.contraction_trees import ContractionTree, Costs
from messagepassing.graph import FactorGraph
from messagepassing.inference import Settings
from messagepassing.model import Model
from polytope.proof.questions import Question
from polytope.proof.verdict import pose
from polytope.provers import mini_buckets
from polytope.provers.ledger import Ledger
from polytope.provers.partition import contraction, exact_sum, prove_sum, strategy, warm_up
from polytope.provers.partition.exact import without_barren
from polytope.provers.partition.marginals import SelfAvoidingWalks, bound_each_state, sum_likely_states
from tests import reference
from tests.memory import traced
from tests.polytope.proof import recipes


def posed(model, evidence=(), **limits):
    return pose(model, Question("mar", evidence), Budget(**limits))


@pytest.fixture
def no_exact_sums(monkeypatch):
    monkeypatch.setattr(contraction.Planner, "search", lambda *_: None)


def assert_holds(interval, model, width):
    truth = exact(FactorGraph.of(model)[0], Settings())
    lows, highs = interval.marginals
    assert interval.lower - 1e-11 <= truth.log_z <= interval.upper + 1e-11
    assert np.all((lows - 1e-13 <= truth.marginals) & (truth.marginals <= highs + 1e-13))
    assert (highs - lows).mean() < width


def rules_of(step):
    return {step.rule}.union(*map(rules_of, step.premises))


@pytest.mark.parametrize("task", ["pr", "mar"])
def test_small_models_are_solved_and_checked(task):
    for seed in reference.cases(30, 2000):
        model = reference.random_model(seed)
        solution = polytope.solve(model, task)
        assert solution.status != "bounded"
        recipes.assert_true(model, polytope.check(model, solution.certificate))


def test_intervals_hold_when_memory_rules_out_the_exact_sum():
    for seed in reference.cases(12, 2000):
        model = reference.random_model(seed, variables=7, factors=16, arity=3)
        memory = np.random.default_rng(seed).choice([3, 10, 20, 30, 60]) * 1000
        solution = polytope.solve(model, "mar", memory=int(memory), time_limit=0.1)
        recipes.assert_true(model, polytope.check(model, solution.certificate))


def test_annealing_keeps_a_tree_true_to_its_steps_and_makes_it_cheaper():
    layout = FactorGraph.of(generators.grid(14, states=3))[0].layout
    costs = Costs(step=3e-5, entry=4.5e-9, product=1e-10)
    first = ContractionTree.of_order(layout, elimination_order(layout).variables, costs, Budget())
    annealed = first.annealed(np.geomspace(0.5, 0.05, 200), 0, Budget())
    rebuilt = ContractionTree.of(layout, annealed.traversal.steps, costs, Budget())
    assert sorted(annealed.nodes.sizes) == sorted(rebuilt.nodes.sizes)
    assert sorted(annealed.nodes.products) == sorted(rebuilt.nodes.products)
    assert annealed.seconds < first.seconds / 1.5


def test_conditioning_keeps_within_memory_and_loses_no_precision():
    model, memory = generators.complete(18), 10**7
    warm_up()  # loading kernels is not the prover's memory
    root = posed(model, memory=memory)
    with traced() as allocated:
        bound = exact_sum(root, marginals=True)
    assert allocated.peak < memory
    assert "condition" in rules_of(bound.step)
    assert_holds(bound.about(root.origin), model, 1e-9)


def test_marginals_of_a_long_strip_are_made_again_in_segments_rather_than_kept():
    model = generators.grid(12, 40)
    root = posed(model, memory=7 * 10**6)
    bound = exact_sum(root, marginals=True)
    assert bound.step.arguments["segment"] > 1
    assert_holds(bound.about(root.origin), model, 1e-8)


def test_a_sum_out_of_reach_is_not_started():
    assert exact_sum(posed(generators.complete(50)), budget=Budget().within(100)) is None


@pytest.mark.parametrize("model", [generators.tree(3000, states=3), generators.grid(2, 1000)])
def test_marginals_of_long_thin_models_come_back_through_rounds_of_elimination(model):
    root = posed(model)
    bound = exact_sum(root, marginals=True)
    assert "carry_back" in rules_of(bound.step)
    assert_holds(bound.about(root.origin), model, 1e-8)


@pytest.mark.parametrize("miss", [0, 1e-7])
def test_barren_variables_go_without_assuming_that_rows_sum_to_one(miss):
    rng, tables = np.random.default_rng(0), []
    for child in range(14):
        parents = rng.permutation(child)[:3]
        rows = rng.dirichlet([1, 1], [2] * len(parents))
        tables.append(([*parents, child], rows * (1 + miss * rng.random(rows.shape))))
    model = Model.from_tables([2] * 14, tables)
    root = posed(model, ((3, 1),))
    ancestors = without_barren(root)
    lower, upper, *_ = exact_sum(ancestors).about(root.origin)
    assert ancestors.layout.variable_count <= 3
    assert lower <= reference.value(model, evidence={3: 1}) <= upper <= lower + 14 * miss + 1e-9


def test_walks_bound_the_marginals_of_a_weak_grid_too_wide_to_sum():
    model = generators.grid(60, coupling=0.25, field=0.5)

    def narrow(verdict):
        return np.mean(np.subtract(verdict.marginals.upper, verdict.marginals.lower)) < 0.01

    solution = polytope.solve(model, "mar", until=narrow)
    assert narrow(polytope.check(model, solution.certificate))
    assert np.isfinite([solution.lower, solution.upper]).all()


def test_likely_states_bound_every_marginal_of_a_peaked_model():
    model = generators.complete(7, states=6, tables="random", field=12)
    ledger = Ledger(posed(model))
    ledger.offer(exact_sum(ledger.problem), "ln Z alone")
    sum_likely_states(ledger, Budget())
    assert_holds(ledger.interval, model, 1e-6)


def test_restricted_sums_bound_one_marginal_after_another():
    model = generators.complete(6, coupling=2)
    ledger = Ledger(posed(model))
    bound_each_state(ledger, Budget())
    assert_holds(ledger.interval, model, 1e-5)


def test_an_easy_component_is_exact_beside_a_hard_one():
    pairs = [*itertools.combinations(range(3), 2), *itertools.combinations(range(3, 70), 2)]
    tables = np.random.default_rng(0).normal(size=(len(pairs), 2, 2))
    model = Model.from_tables([2] * 70, [(pairs, tables)], log=True)
    solution = polytope.solve(model, "mar", until=lambda verdict: verdict.marginals.lower[0][0] > 0)
    alone = Model.from_tables([2] * 3, [(pairs[:3], tables[:3])], log=True)
    assert solution.marginals.lower[:3] == pytest.approx(np.array(reference.marginals(alone)), abs=1e-9)


def clique_with_leaves(size, leaves):
    edges = [*itertools.combinations(range(size), 2), *((leaf % size, size + leaf) for leaf in range(leaves))]
    return generators.on_graph(size + leaves, np.array(edges))


@pytest.mark.parametrize("memory", [4 * 10**9, 7 * 10**6])
def test_marginals_come_back_to_summed_out_leaves_whatever_the_memory(memory):
    model = clique_with_leaves(16, 120)
    root = posed(model, memory=memory)
    assert_holds(exact_sum(root, marginals=True).about(root.origin), model, 1e-9)


@pytest.mark.usefixtures("no_exact_sums")
@pytest.mark.parametrize("copies", [1, 2])
def test_marginals_are_narrowed_to_their_own_tolerance_when_ln_z_is_huge(monkeypatch, copies):
    monkeypatch.setattr(SelfAvoidingWalks, "__call__", lambda *_: False)
    pairs = [(6 * copy + a, 6 * copy + b) for copy in range(copies) for a in range(6) for b in range(a)]
    tables = np.random.default_rng(0).normal(size=(len(pairs), 2, 2))
    tables[0] += 1e6
    model = Model.from_tables([2] * 6 * copies, [(pairs, tables)], log=True)
    ledger = Ledger(posed(model), wants_marginals=True)
    prove_sum(ledger)
    assert ledger.answered
    assert ledger.interval.marginals[0] == pytest.approx(np.concatenate(reference.marginals(model)), abs=1e-6)


@pytest.mark.usefixtures("no_exact_sums")
def test_an_open_sum_has_an_estimate_far_better_than_its_midpoint(monkeypatch):
    monkeypatch.setattr(mini_buckets, "bound_sum", lambda *_, **__: False)
    monkeypatch.setattr(strategy, "_components", lambda *_: [])
    model = generators.grid(4, coupling=0.3)
    ledger = Ledger(pose(model, Question("pr"), Budget()))
    prove_sum(ledger)
    assert ledger.width > 1
    assert ledger.estimate.log_z == pytest.approx(reference.value(model), abs=0.01)
    assert ledger.estimate.marginals is None


def test_a_sum_that_gives_up_for_memory_says_so():
    ledger = Ledger(pose(generators.complete(30), Question("pr"), Budget(memory=300_000)))
    prove_sum(ledger)
    assert not ledger.closed
    assert ledger.budget.shortage.is_set()


def test_restricted_sums_hold_one_copy_of_the_tables_at_a_time(monkeypatch):
    monkeypatch.setattr(mini_buckets, "bound_sum", lambda *_: False)
    problem = pose(generators.chain(2, states=100, tables="random"), Question("mar"), Budget())
    ledger = Ledger(problem, wants_marginals=True)
    with traced() as allocated:
        bound_each_state(ledger, Budget())
    assert allocated.peak < 30 * problem.graph.theta.nbytes
