"""The searches for cost networks and packing problems, against enumeration."""

import itertools
import math

import numpy as np
import pytest

import polytope
from messagepassing import Model
from polytope.provers import tuning
from polytope.provers.map.branch_on_cliques import branch_on_cliques
from polytope.provers.map.nearly_tight import pursue_early
from polytope.provers.map.nested_clusters import NestedClusters
from polytope.provers.map.reducing import LeafIncumbent, Reduced
from polytope.provers.map.soft_arc_search import FallingCeilings, SoftArcSearch, soft_arc_tree, try_search
from polytope.provers.map.stable_sets import StableSetSearch
from polytope.provers.map.variable_neighbourhoods import VariableNeighbourhoods
from polytope.provers.presolve import tidy
from tests import reference
from tests.polytope.proof.recipes_costs import penalised_sets
from tests.proving import map_ledger, replayed_maximum


def assert_solved(model, ledger):
    best = reference.joint(model).max()
    assert ledger.closed
    assert ledger.lower - 1e-9 <= best <= ledger.upper + 1e-9
    replayed_maximum(model, ledger)


def random_network(seed):
    """With ties, zeros, whole or real costs, and at times more states than one vector holds."""
    rng = np.random.default_rng(seed)
    states = rng.integers(2, 20, 4) if seed % 4 == 0 else rng.integers(2, 5, 7)
    scopes = [*itertools.combinations(range(len(states)), 2), *np.arange(len(states))[:, None].tolist()]
    zeros, unit, levels = rng.choice([0, 0.1, 0.3]), rng.choice([1, 1e4, 0.37]), rng.choice([3, 1000])
    tables = []
    for scope in map(list, scopes):
        costs = unit * rng.integers(levels, size=states[scope])
        tables.append((scope, np.where(rng.random(costs.shape) < zeros, -np.inf, -costs)))
    return Model.from_tables(states, tables, log=True)


def frequency_assignment(seed, groups, links, channels):
    """Groups of links that must keep their distance, with light constraints between groups."""
    rng = np.random.default_rng(seed)
    distances = np.abs(np.subtract.outer(*[np.arange(channels)] * 2))
    tables = []
    for pair in itertools.combinations(range(groups * links), 2):
        together = pair[0] // links == pair[1] // links
        if together or rng.random() < 0.1:
            cost = rng.choice([10.0, 100.0, 1000.0]) if together else 1.0
            tables.append((pair, -cost * (distances <= rng.integers(channels // 3 + 1))))
    return Model.from_tables([channels] * (groups * links), tables, log=True)


def packing(seed, count=10):
    """Choose one way to do each task, or none. Some pairs and triples of choices are forbidden."""
    rng = np.random.default_rng(seed)
    states, density = rng.integers(2, 4, count), rng.choice([0.2, 0.5])
    gains = rng.choice([1, 0.37]) * rng.integers(1, 6, count)
    tables = [([v], gains[v] * (np.arange(states[v]) > 0)) for v in range(count)]
    for scope in [*itertools.combinations(range(count), 2), *(rng.permutation(count)[:3] for _ in range(8))]:
        shape = states[list(scope)]
        chosen = np.indices(shape).min(axis=0) > 0
        tables.append((scope, np.where(chosen & (rng.random(shape) < density), -np.inf, 0.0)))
    return Model.from_tables(states, tables, log=True)


@pytest.mark.parametrize("nodes", [3, 10_000])
def test_the_tree_solves_random_networks(nodes, monkeypatch):
    monkeypatch.setattr(tuning, "SOFT_ARC_WORK_PER_LEAF", 0)
    monkeypatch.setattr(tuning, "LEAST_SOFT_ARC_NODES", nodes)
    for seed in reference.cases(4 if nodes == 3 else 12, 1000):
        model = random_network(seed)
        ledger = map_ledger(model)
        soft_arc_tree(ledger, ledger.problem, math.inf)(ledger.budget)
        assert_solved(model, ledger)


@pytest.mark.parametrize("seed", [4, 5, 8])
def test_a_leaf_whose_sweeps_keep_gaining_still_branches(seed, monkeypatch):
    monkeypatch.setattr(tuning, "SOFT_ARC_WORK_PER_LEAF", 0)
    monkeypatch.setattr(tuning, "LEAST_SOFT_ARC_NODES", 3)
    model = random_network(seed)
    ledger = map_ledger(model)
    ledger.offer_guess()
    soft_arc_tree(ledger, ledger.problem, math.inf)(ledger.budget, branchings=500)
    assert_solved(model, ledger)


def test_an_infeasible_network_is_refuted_across_several_leaves(monkeypatch):
    monkeypatch.setattr(tuning, "SOFT_ARC_WORK_PER_LEAF", 0)
    monkeypatch.setattr(tuning, "LEAST_SOFT_ARC_NODES", 3)
    model = random_network(699)
    ledger = map_ledger(model)
    soft_arc_tree(ledger, ledger.problem, math.inf)(ledger.budget)
    assert ledger.upper == reference.joint(model).max() == -math.inf


def test_the_checker_closes_every_node_that_the_kernel_closes():
    for seed in reference.cases(3, 30):
        ledger = map_ledger(frequency_assignment(seed, 1, 9, 18))
        assert try_search(ledger, ledger.problem, 1e10, ledger.budget) == 0
        assert ledger.closed
        search = SoftArcSearch(ledger.problem, LeafIncumbent(ledger.problem, ledger.cutoff), 1e10)
        assert search.checked().junction.count == 1


def test_clusters_bound_the_optimum_closely(monkeypatch):
    monkeypatch.setattr(tuning, "FIRST_CLUSTER_SIZE", 2.0)
    for seed in reference.cases(3, 200):
        model = frequency_assignment(seed, 2, 5, 3)
        ledger = map_ledger(model)
        NestedClusters(ledger, ledger.problem)(ledger.budget)
        best = reference.joint(model).max()
        assert ledger.lower <= best <= ledger.upper <= best / 2
        replayed_maximum(model, ledger)


def test_ceilings_fall_to_the_optimum():
    for seed in reference.cases(3, 200):
        model = frequency_assignment(seed, 2, 5, 3)
        ledger = map_ledger(model)
        ledger.offer_guess()
        FallingCeilings(ledger, ledger.problem)(ledger.budget)
        assert_solved(model, ledger)


def test_early_clusters_close_frustrated_triangles(monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_EARLY_PURSUIT_ENTRIES", 0)
    monkeypatch.setattr(tuning, "NEARLY_TIGHT_SHARE", 2.0)
    unlike = -np.eye(3) - 10 * np.outer([0, 0, 1], [1, 1, 1]) - 10 * np.outer([1, 1, 1], [0, 0, 1])
    triangles = [[first + a, first + b] for first in (0, 3) for a, b in [(0, 1), (0, 2), (1, 2)]]
    model = Model.from_tables([3] * 6, [(triangles, unlike)], log=True)
    reduced = Reduced(ledger := map_ledger(model), ledger.problem)
    pursue_early(reduced, ledger.budget)
    assert_solved(model, ledger)
    assert reduced.problem.graph.is_pairwise


def test_branch_and_cut_solves_random_packings():
    for seed in reference.cases(10, 2000):
        model = packing(seed)
        ledger = map_ledger(model)
        branch_on_cliques(ledger, tidy(ledger.problem), math.inf)(ledger.budget)
        assert_solved(model, ledger)


@pytest.mark.parametrize("first_seconds", [0, 60])
def test_colourings_solve_random_sets_at_once_or_in_rounds(first_seconds):
    for seed in reference.cases(6, 1000):
        model = penalised_sets(seed, unit=[1, 0.37][seed % 2])
        ledger = map_ledger(model)
        assert StableSetSearch.suits(ledger.problem)
        search = StableSetSearch(ledger, ledger.problem)
        search.begin(ledger.budget.within(first_seconds))
        search(ledger.budget)
        assert_solved(model, ledger)


def test_neighbourhoods_reach_the_optimum():
    for seed in reference.cases(3, 200):
        model = frequency_assignment(seed, 2, 5, 3)
        ledger = map_ledger(model)
        best = reference.joint(model).max()
        search = VariableNeighbourhoods(ledger, ledger.problem, [np.repeat([0, -1], 5)])
        while ledger.lower < best - 1e-9:
            assert search(ledger.budget.within(0))
        replayed_maximum(model, ledger)


def test_solve_chooses_the_searches():
    models = frequency_assignment(0, 1, 10, 16), packing(1, 40), penalised_sets(0, 70)
    for model, rule in zip(models, ["soft_arc_search", "add_cliques", "stable_set_search"], strict=True):
        solution = polytope.solve(model, time_limit=60)
        assert solution.status == "solved"
        assert rule in {step.rule for step in solution.certificate.steps}
