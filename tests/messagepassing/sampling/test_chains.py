import itertools

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from scipy.signal import lfilter

from messagepassing import Budget, FactorGraph, InputError, Model, Settings, generators
from messagepassing.inference import Stop
from messagepassing.sampling import Gibbs, sample_matchings
from messagepassing.sampling.chains import autocorrelation_time, trace_r_hat
from messagepassing.sampling.methods import ais, auxiliary, gibbs, swendsen_wang
from tests import reference
from tests.reference import graph_of

METHODS = [gibbs, auxiliary, swendsen_wang, ais]
UNEQUAL = 1 - np.eye(3)


@pytest.mark.parametrize("method", [gibbs, auxiliary, swendsen_wang])
def test_chains_converge_to_the_marginals(method):
    model = generators.potts(3, coupling=0.5)
    graph, way_back = FactorGraph.of(model, {4: 2})
    beliefs = method(graph, Settings())
    assert beliefs.stop == Stop.CONVERGED
    assert beliefs.residual <= 0.003
    exact = np.concatenate(reference.marginals(model, {4: 2}))
    assert way_back.marginals(beliefs.marginals) == pytest.approx(exact, abs=0.015)


@pytest.mark.parametrize("method", METHODS)
def test_results_depend_on_the_seed_and_not_on_the_threads(method):
    graph = graph_of(generators.spin_glass(4))
    one, three, other = (
        method(graph, Settings(iterations=100, seed=seed, budget=Budget(threads=threads)))
        for seed, threads in [(0, 1), (0, 3), (1, 1)]
    )
    assert one.iterations == 100
    assert (one.marginals.tolist(), one.details) == (three.marginals.tolist(), three.details)
    assert one.marginals.tolist() != other.marginals.tolist()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("cardinalities", [[], [1], [1, 3]])
def test_models_without_factors(method, cardinalities):
    beliefs = method(graph_of(Model.from_tables(cardinalities, [])), Settings(iterations=1000))
    assert beliefs.converged
    assert beliefs.marginals == pytest.approx([1 / c for c in cardinalities for _ in range(c)], abs=0.04)


@pytest.mark.parametrize("method", METHODS)
def test_a_spent_budget_is_a_status(method):
    beliefs = method(graph_of(generators.grid(3)), Settings(budget=Budget().within(0)))
    assert (beliefs.stop, beliefs.marginals) == (Stop.TIME_LIMIT, None)


@pytest.mark.parametrize("method", [gibbs, ais])
def test_an_infeasible_model_gives_no_estimate(method):
    odd_cycle = Model.from_tables([2] * 3, [([[0, 1], [1, 2], [0, 2]], 1 - np.eye(2))])
    beliefs = method(graph_of(odd_cycle), Settings(iterations=16))
    assert (beliefs.converged, beliefs.marginals, beliefs.log_z) == (False, None, None)


def test_mirrored_modes_are_seen_though_their_scores_agree():
    graph = graph_of(generators.complete(8, coupling=4, field=0, frustration=0, distribution="constant"))
    assert gibbs(graph, Settings(iterations=500), chains=8).stop == Stop.NOT_MIXED
    assert swendsen_wang(graph, Settings(iterations=500)).stop == Stop.CONVERGED


@pytest.mark.parametrize(
    ("table", "length", "stop", "verdict"),
    [
        ([[1, 1], [1, 0]], 40, Stop.CONVERGED, "proved"),  # by safe states
        (UNEQUAL, 4, Stop.CONVERGED, "proved"),  # by enumeration
        (1 - np.eye(5), 12, Stop.MIXING_UNPROVED, "unproved"),
        ([[1, 0], [0, 1e-9]], 2, Stop.NOT_MIXED, "refuted"),
    ],
)
def test_convergence_needs_a_proof_of_irreducibility(table, length, stop, verdict):
    edges = [[v, v + 1] for v in range(length - 1)]
    beliefs = gibbs(
        graph_of(Model.from_tables([len(table)] * length, [(edges, table)])), Settings(iterations=4000)
    )
    assert (beliefs.stop, beliefs.details["irreducible"]) == (stop, verdict)


@settings(derandomize=True, deadline=None, max_examples=len(reference.cases(100, 3000)))
@given(strategies.integers(0, 10**6), strategies.sampled_from([0.2, 0.5]))
def test_irreducibility_agrees_with_a_flood_fill(seed, zeros):
    model = generators.random_factor_graph(
        4, 3, arity=2 + seed % 2, states=2 + seed % 3 // 2, zeros=zeros, seed=seed
    )
    possible = np.argwhere(reference.joint(model) > -np.inf)
    neighbours = (possible[:, None] != possible).sum(axis=2) <= 1
    reached = neighbours[0]
    for _ in possible:
        reached = neighbours[reached].any(axis=0)
    assert Gibbs(graph_of(model)).irreducible(Budget()) == reached.all()


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_diagnostics_on_an_autoregression(correlation):
    traces = lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=(4, 50_000)))
    assert autocorrelation_time(traces) == pytest.approx((1 + correlation) / (1 - correlation), rel=0.1)
    assert trace_r_hat(traces) < 1.01
    traces[0] += 2 * traces.std()
    assert trace_r_hat(traces) == pytest.approx(2**0.5, rel=0.05)


@pytest.mark.parametrize(("proposal", "forbidden"), [("chain-flipping", np.inf), ("swap", 1.0)])
def test_the_marginals_of_matches(proposal, forbidden):
    costs = np.random.default_rng(0).uniform(0, 2, (4, 4))
    np.fill_diagonal(costs, forbidden)
    exact = np.zeros((4, 4))
    for matching in itertools.permutations(range(4)):
        exact[range(4), matching] += np.exp(-costs[range(4), matching].sum())
    matches = sample_matchings(costs, proposal=proposal)
    assert matches.converged
    assert matches.marginals == pytest.approx(exact / exact[0].sum(), abs=0.015)


def test_a_cost_shared_by_a_whole_row_or_column_changes_nothing():
    matches = sample_matchings(np.add.outer([0, 500, -70], [0, 0, 30]))
    assert matches.converged
    assert matches.marginals == pytest.approx(np.full((3, 3), 1 / 3), abs=0.015)


def test_swaps_cannot_rotate_three_nodes():
    costs = np.where(np.eye(3) + np.roll(np.eye(3), 1, axis=1), 0, np.inf)
    assert not sample_matchings(costs, Settings(iterations=4000), proposal="swap").converged
    assert sample_matchings(costs, Settings(iterations=4000)).converged


@pytest.mark.parametrize(
    ("costs", "message"),
    [(np.ones((2, 3)), "square"), ([[np.nan]], "must be inf or"), ([[0, np.inf], [0, np.inf]], "forbidden")],
)
def test_bad_costs_are_refused(costs, message):
    with pytest.raises(InputError, match=message):
        sample_matchings(costs)


@pytest.mark.parametrize("seed", range(6))
def test_a_second_mode_among_many_rare_states_is_not_missed(seed):
    table = np.full((40, 40), -80.0)
    table[0] = table[:, 0] = -40
    table[0, 0], table[1, 1] = 0, -0.1
    graph = graph_of(Model.from_tables([40, 40], [([0, 1], table)], log=True))
    assert not gibbs(graph, Settings(iterations=4000, seed=seed)).converged


def test_ais_does_not_finish_without_a_needle_that_holds_half_the_weight():
    table = -30.0 * (np.indices((32,) * 4) > 0).sum(axis=0)
    table[1, 1, 1, 1] = -0.1
    graph = graph_of(Model.from_tables([32] * 4, [(range(4), table)], log=True))
    assert not ais(graph, Settings(seed=3)).converged
