import itertools
import math

import numpy as np
import pytest

from messagepassing import Budget, FactorGraph, InputError, Model, Settings, generators
from messagepassing.elimination import exact
from messagepassing.sampling import ChainFlipping, Gibbs, anneal
from messagepassing.sampling.ais import resampled, softened, weigh
from messagepassing.sampling.methods import ais
from polytope.crosschecks.markov import exact_matrix
from tests import reference
from tests.messagepassing.sampling import plain

BETAS = np.array([0, 0.2, 0.7, 1])
WITH_A_ZERO = Model.from_tables([2, 2], [([0], [1, 3]), ([0, 1], [[2, 0], [0.5, 4]]), ([], 7)])


class Scripted(Gibbs):
    """Follows a given path, so that the product's own weights can be summed over all paths."""

    def _sweep(self, sweeps, path):
        sweeps.scores[:] = [self.graph.score(np.array(x)) - self.graph.constant for x in path]


def all_paths(kernel_betas):
    """Each path's last state, probability and weight, and its weight under the extended target."""
    graph = FactorGraph.of(WITH_A_ZERO)[0]
    soft, states = Scripted(softened(graph, 1.0)), plain.assignments(graph)
    matrices = [exact_matrix(plain.gibbs(soft.graph, beta), states) for beta in kernel_betas]
    targets = [plain.weights(soft.graph, states, beta) for beta in kernel_betas]
    for path in itertools.product(range(4), repeat=len(BETAS)):
        moves = list(zip(matrices, targets, path, path[1:], strict=False))
        probability = math.prod(matrix[a, b] for matrix, _, a, b in moves) / 4
        reversal = math.prod(matrix[a, b] * target[a] / target[b] for matrix, target, a, b in moves)
        first, *rest = (states[index] for index in path)
        [final] = plain.weights(graph, rest[-1:])
        weight = math.exp(soft.log_state_count + weigh(soft, np.array(first), BETAS, rest, Budget()))
        yield path[-1], probability, weight * (final > 0), final * reversal


def test_the_extended_target_has_the_right_marginal_and_weights_average_to_z():
    lasts, probabilities, weights, extended = map(np.array, zip(*all_paths(BETAS[1:]), strict=True))
    target = np.exp(reference.joint(WITH_A_ZERO)).ravel()
    assert np.bincount(lasts, extended) == pytest.approx(target, rel=1e-12)
    assert probabilities * weights == pytest.approx(extended, rel=1e-12)
    assert probabilities @ weights == pytest.approx(target.sum(), rel=1e-12)


def test_kernels_one_temperature_behind_bias_the_weights():
    mean = sum(probability * weight for _, probability, weight, _ in all_paths(BETAS[:-1]))
    assert mean != pytest.approx(math.exp(reference.value(WITH_A_ZERO)), rel=0.05)


def test_resampling_gives_each_particle_its_share_of_children():
    shares, rng = np.array([0.8, 0.13, 0.05, 0.02]), np.random.default_rng(0)
    children = [np.bincount(resampled(np.log(shares), rng), minlength=4) for _ in range(2000)]
    assert np.mean(children, axis=0) == pytest.approx(4 * shares, abs=0.04)
    assert resampled(np.zeros(4), rng) is None


@pytest.mark.parametrize("resample", [False, True])
def test_a_hasty_schedule_is_unbiased_within_its_standard_error(resample):
    model = generators.spin_glass(3, coupling=1.5)
    beliefs = ais(FactorGraph.of(model)[0], Settings(iterations=3), particles=1600, resample=resample)
    assert bool(beliefs.details["resamplings"]) == resample
    assert abs(beliefs.log_z - reference.value(model)) < 4 * beliefs.details["standard_error"] < 1


@pytest.mark.parametrize("sampler", ["gibbs", "auxiliary", "swendsen-wang"])
def test_every_sampler_anneals(sampler):
    model = generators.spin_glass(3, coupling=0.5)
    beliefs = ais(FactorGraph.of(model)[0], Settings(iterations=800), sampler=sampler)
    assert beliefs.converged
    assert beliefs.log_z == pytest.approx(reference.value(model), abs=0.1)
    assert beliefs.marginals == pytest.approx(np.concatenate(reference.marginals(model)), abs=0.07)


@pytest.mark.parametrize("seed", [*reference.cases(10, 200), 208, 456])
def test_models_with_zeros_and_wide_ranges(seed):
    model = reference.random_model(seed)
    beliefs, log_z = ais(FactorGraph.of(model)[0], Settings(iterations=300)), reference.value(model)
    if log_z == -np.inf:
        assert beliefs.log_z is None
    else:
        assert beliefs.details["probable_lower"] < log_z
        assert abs(beliefs.log_z - log_z) <= 5 * beliefs.residual + 1e-4


def test_a_spin_glass_is_within_a_tenth():
    graph = FactorGraph.of(generators.spin_glass(10))[0]
    assert ais(graph, Settings(iterations=1000)).log_z == pytest.approx(
        exact(graph, Settings()).log_z, abs=0.1
    )


def test_annealing_matchings_counts_derangements():
    sampler = ChainFlipping.of(np.where(np.eye(6), np.inf, 0))
    beliefs = anneal(sampler, Settings(iterations=300), particles=128, resample=False, confidence=0.99)
    assert math.exp(beliefs.log_z) == pytest.approx(265, rel=0.05)


@pytest.mark.parametrize("options", [{"particles": 12}, {"confidence": 1}, {"sampler": "slice"}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        ais(FactorGraph.of(WITH_A_ZERO)[0], Settings(), **options)
