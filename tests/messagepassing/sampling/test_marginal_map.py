from functools import partial

import numpy as np
import pytest

from messagepassing import Budget, FactorGraph, InputError, Model, Settings, generators
from messagepassing.inference import Stop
from messagepassing.sampling import annealed_mmap, monte_carlo_em
from messagepassing.sampling.state_augmentation import Copies
from tests import reference

each_route = pytest.mark.parametrize(
    "route",
    [monte_carlo_em, annealed_mmap, partial(annealed_mmap, resample=True)],
    ids=["em", "chain", "smc"],
)


def run(route, model, query, **settings):
    return route(FactorGraph.of(model)[0], Settings(maximised=model.queried(query), **settings))


def test_copies_raise_the_marginal_to_a_power():
    model = generators.random_factor_graph(4, 4, arity=3, states=2, seed=0)
    theta = reference.joint(model)
    copied = Copies(FactorGraph.of(model)[0], model.queried([1, 3]), 3).at(2.5)
    joint = reference.joint(Model(copied.layout, copied.theta, True))
    expected = 2 * np.log(np.exp(theta).sum(axis=(0, 2))) + np.log(np.exp(theta / 2).sum(axis=(0, 2)))
    assert np.log(np.exp(joint).reshape(2, 2, -1).sum(axis=2)) == pytest.approx(expected)


@each_route
def test_the_marginal_mode_wins_over_the_joint_mode(route):
    model = Model.from_tables([2, 8], [([0, 1], [[1] * 8, [2] + [0.1] * 7])])
    beliefs = run(route, model, [0], iterations=8)
    assert (beliefs.assignment.tolist(), beliefs.value) == ([0, -1], pytest.approx(np.log(8)))


@each_route
@pytest.mark.parametrize("seed", reference.cases(6, 200))
def test_an_answer_has_the_value_it_claims(route, seed):
    model = reference.random_model(seed)
    query = np.flatnonzero(
        np.random.default_rng(seed).random(len(model.cardinalities)) < seed % 3 / 2
    ).tolist()
    beliefs = run(route, model, query, iterations=2)
    if reference.value(model) == -np.inf:
        assert beliefs.stop == Stop.NO_START
    else:
        chosen = {v: beliefs.assignment[v] for v in query}
        assert beliefs.value == pytest.approx(reference.value(model, evidence=chosen))


@each_route
def test_a_spent_budget_is_a_status_and_a_query_is_needed(route):
    model = generators.grid(3)
    assert run(route, model, [0], budget=Budget().within(0)).stop == Stop.TIME_LIMIT
    with pytest.raises(InputError, match="needs a query"):
        route(FactorGraph.of(model)[0], Settings())
