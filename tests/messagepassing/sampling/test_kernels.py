"""Every kernel's exact matrix leaves its target invariant, and the compiled kernel fits that matrix."""

import itertools

import numpy as np
import pytest

from messagepassing import Budget, InputError, Model, generators
from messagepassing.sampling import Auxiliary, ChainFlipping, Gibbs, Swaps, SwendsenWang
from polytope.crosschecks.markov import check_matrix, check_samples, exact_matrix
from tests.messagepassing.sampling import plain
from tests.reference import cases, graph_of

SAMPLES = len(cases(5_000, 200_000))


def mixed_pairwise():
    rng = np.random.default_rng(0)
    counts = np.array([2, 3, 2])
    scopes = [[0], [1], [2], [0, 1], [2, 1], [0, 2]]
    return Model.from_tables(counts, [(s, rng.normal(0, 0.7, counts[s])) for s in scopes], log=True)


MODELS = {
    "zeros and a triple": generators.random_factor_graph(3, 2, arity=3, states=2, zeros=0.2, seed=1),
    "mixed pairwise": mixed_pairwise(),
    "binary tables": generators.complete(3, tables="random", seed=2),
    "frustrated square": generators.spin_glass(2, seed=3),
    "binary with zeros": Model.from_tables(
        [2, 1, 2, 2], [([0], [1, 3]), ([1], [2]), ([0, 2], [[2, 0], [1, 4]]), ([3, 2], [[1, 5], [3, 0]])]
    ),
    "potts": generators.complete(3, states=3, seed=4),
}
KERNELS = [
    (Gibbs, plain.gibbs, "zeros and a triple"),
    (Gibbs, plain.gibbs, "mixed pairwise"),
    (Gibbs, plain.gibbs, "binary tables"),
    (Gibbs, plain.gibbs, "binary with zeros"),
    (Auxiliary, plain.auxiliary, "mixed pairwise"),
    (SwendsenWang, plain.swendsen_wang, "binary tables"),
    (SwendsenWang, plain.swendsen_wang, "frustrated square"),
    (SwendsenWang, plain.swendsen_wang, "potts"),
]


@pytest.mark.parametrize(("sampler", "definition", "name"), KERNELS)
def test_a_kernel_is_invariant_and_fits_its_matrix(sampler, definition, name):
    graph, beta = graph_of(MODELS[name]), 0.8
    states = plain.assignments(graph)
    target, matrix = plain.weights(graph, states, beta), exact_matrix(definition(graph, beta), states)
    exact = check_matrix(matrix, target, tolerance=1e-12)
    assert exact.passed
    assert exact.reversible == (sampler is not Gibbs)
    fit = check_samples(plain.compiled(sampler(graph), beta), states, target, matrix=matrix, samples=SAMPLES)
    assert fit.passed, fit.worst


@pytest.mark.parametrize(("sampler", "_", "name"), KERNELS)
def test_a_sweep_reports_its_state(sampler, _, name):
    graph, rng = graph_of(MODELS[name]), np.random.default_rng(0)
    kernel = sampler(graph)
    state = kernel.possible_state(rng, Budget())
    for _ in range(20):
        _, _, visits, [score] = kernel.advance(state, np.array([0.5]), rng)
        assert score == pytest.approx(graph.score(state), abs=1e-12)
        assert np.flatnonzero(visits).tolist() == (graph.layout.state_offsets[:-1] + state).tolist()


def matchings(size, seed=0):
    costs = np.random.default_rng(seed).uniform(0, 2, (size, size))
    states = list(itertools.permutations(range(size)))
    return costs, states, np.exp([-costs[range(size), state].sum() for state in states])


@pytest.mark.parametrize("size", range(1, len(cases(4, 5)) + 1))
def test_chain_flipping_has_acceptance_ratio_one(size):
    costs, states, target = matchings(size)
    flows = target[:, None] * exact_matrix(plain.chain_flip(costs), states)
    proposed = flows > 0
    assert flows.T[proposed] / flows[proposed] == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize(("sampler", "definition"), [(ChainFlipping, plain.chain_flip), (Swaps, plain.swap)])
def test_a_matching_kernel_is_invariant_and_fits_its_matrix(sampler, definition):
    costs, states, target = matchings(4)
    reduced = costs - costs.min(axis=1, keepdims=True)  # the sampler walks on these, for the same target
    reduced -= reduced.min(axis=0)
    matrix = np.linalg.matrix_power(exact_matrix(definition(reduced), states), 4)
    exact = check_matrix(matrix, target, tolerance=1e-12)
    assert exact.passed
    assert exact.reversible
    fit = check_samples(
        plain.compiled(sampler.of(2 * costs), 0.5), states, target, matrix=matrix, samples=SAMPLES
    )
    assert fit.passed, fit.worst


def test_bonds_of_the_wrong_strength_fail_both_checks():
    graph = graph_of(MODELS["frustrated square"])
    states = plain.assignments(graph)
    target, wrong = (
        plain.weights(graph, states),
        exact_matrix(plain.swendsen_wang(graph, bond_scale=0.5), states),
    )
    assert not check_matrix(wrong, target).stationary
    assert not check_samples(
        plain.compiled(SwendsenWang(graph)), states, target, matrix=wrong, samples=2000
    ).passed


def test_a_compiled_kernel_at_the_wrong_temperature_fails():
    graph = graph_of(MODELS["frustrated square"])
    states = plain.assignments(graph)
    assert not check_samples(
        plain.compiled(Gibbs(graph), 0.7), states, plain.weights(graph, states), samples=3000
    ).passed


def test_flipping_chains_by_the_transposed_costs_fails():
    costs, states, target = matchings(3)
    assert not check_matrix(exact_matrix(plain.chain_flip(costs.T), states), target).stationary


@pytest.mark.parametrize(
    ("sampler", "model", "message"),
    [
        (Auxiliary, MODELS["zeros and a triple"], "pairwise model.*use gibbs"),
        (SwendsenWang, Model.from_tables([2, 2], [([0, 1], np.eye(2))]), "has a zero: use gibbs"),
        (SwendsenWang, MODELS["mixed pairwise"], "Ising or Potts.*use auxiliary or gibbs"),
        (SwendsenWang, generators.chain(2, states=3, tables="random"), "Ising or Potts"),
    ],
)
def test_a_sampler_says_why_it_does_not_apply(sampler, model, message):
    with pytest.raises(InputError, match=message):
        sampler(graph_of(model))
