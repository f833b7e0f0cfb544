"""Models with modes that runs from random starts miss. No sampler may call a wrong answer converged."""

import math

import numpy as np
import pytest

from messagepassing import Model, Settings, generators, infer
from messagepassing.inference import Stop
from messagepassing.sampling import sample_matchings
from tests import reference

FERROMAGNET = {"frustration": 0, "distribution": "constant"}


def renumbered(model, seed):
    """Each variable's states in a random order, so that no mode is the same state everywhere."""
    rng = np.random.default_rng(seed)
    orders = [rng.permutation(count) for count in model.cardinalities]
    tables = [(scope, table[np.ix_(*(orders[v] for v in scope))]) for scope, table in model.factors]
    return Model.from_tables(model.cardinalities, tables, log=True)


def ferromagnet(seed):
    return renumbered(generators.complete(12, coupling=1.0, field=0.1, **FERROMAGNET), seed)


def potts(seed):
    return generators.complete(6, states=3, coupling=2.0, field=0.2, seed=seed, **FERROMAGNET)


def renumbered_potts(seed):
    return renumbered(potts(seed), seed)


def tiny_weights(seed):
    """Half the weight is on one assignment of 36, which no single change reaches."""
    table = np.full((6, 6), 1e-30)
    table[:5, :5] = 1
    table[5, 5] = 25
    return renumbered(Model.from_tables([6, 6], [([0, 1], table)]), seed)


def needle(seed):
    """Over half the weight is on the assignment that every slope leads away from."""
    table = -3.0 * np.indices((2,) * 9).sum(axis=0)
    table[(1,) * 9] = math.log(2)
    return renumbered(Model.from_tables([2] * 9, [(range(9), table)], log=True), seed)


def error_of(result, model):
    return np.abs(np.concatenate(result.marginals) - np.concatenate(reference.marginals(model))).max()


def test_chains_that_all_fall_into_one_mode_have_not_mixed():
    model = generators.complete(12, coupling=1.0, field=0.1, **FERROMAGNET)
    result = infer(model, "gibbs", seed=10, iterations=4000, tolerance=0.003)
    assert error_of(result, model) > 0.3
    assert (result.stop, result.residual) == (Stop.NOT_MIXED, math.inf)
    assert result.details["r_hat"] > 1.01
    assert infer(model, "swendsen-wang", seed=10).converged


@pytest.mark.parametrize(
    ("method", "family"),
    [
        *(("gibbs", family) for family in (ferromagnet, renumbered_potts, tiny_weights, needle)),
        *(("auxiliary", family) for family in (ferromagnet, tiny_weights)),
        ("swendsen-wang", potts),
    ],
)
def test_converged_chains_are_near_the_marginals(method, family):
    for seed in reference.cases(12, 200):
        model = family(seed)
        result = infer(model, method, seed=seed, iterations=2000, chains=1 + seed % 4, threads=1)
        assert not result.converged or error_of(result, model) < 0.1, seed


def test_a_few_sweeps_do_not_converge_by_luck():
    coin = Model.from_tables([2], [])
    assert not any(infer(coin, "gibbs", iterations=8, seed=seed).converged for seed in range(20))


def test_a_mode_that_scouts_leave_at_once_does_not_prevent_convergence():
    model = Model.from_tables([2] * 6, [(np.arange(6)[:, None], [1, 1e-200]), ([0, 1], [[9, 1], [1, 9]])])
    assert infer(model, "gibbs").converged


def test_swaps_that_stay_in_one_of_two_best_matchings_have_not_mixed():
    costs = np.where(np.eye(3) + np.roll(np.eye(3), 1, axis=1), 0, 40.0)
    for seed in range(6):
        matches = sample_matchings(costs, Settings(iterations=2000, seed=seed), proposal="swap", chains=1)
        assert matches.stop == Stop.NOT_MIXED


def test_default_work_is_small_on_a_tiny_model_that_never_mixes():
    result = infer(Model.from_tables([2, 2], [([0, 1], -3000 * (1 - np.eye(2)))], log=True), "gibbs")
    assert (result.stop, result.iterations) == (Stop.NOT_MIXED, 2**20)


@pytest.mark.parametrize("family", [ferromagnet, tiny_weights, needle])
@pytest.mark.parametrize("resample", [False, True])
def test_annealing_claims_no_more_than_it_shows(family, resample):
    for seed in reference.cases(6, 100):
        model = family(seed)
        result = infer(model, "ais", seed=seed, iterations=10, resample=resample, threads=1)
        assert abs(result.log_z - reference.value(model)) < 5 * result.residual, seed
        assert not result.converged or error_of(result, model) < 0.1, seed


def test_collapsed_weights_give_no_standard_error():
    result = infer(generators.spin_glass(8, coupling=2), "ais", iterations=2)
    assert result.details["effective_sample_size"] < 3
    assert (result.stop, result.residual, result.details["standard_error"]) == (
        Stop.NOT_MIXED,
        *[math.inf] * 2,
    )


@pytest.mark.parametrize("method", ["annealed-mmap", "monte-carlo-em"])
def test_a_fixed_schedule_for_marginal_map_does_not_count_as_converged(method):
    result = infer(generators.grid(2), method, query=[0], iterations=2)
    assert (result.converged, result.stop) == (False, Stop.ITERATION_LIMIT)
