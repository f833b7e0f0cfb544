import math

import numpy as np
import pytest

from messagepassing import Budget, generators
from messagepassing.marginalmap.collapsed_annealing import CollapsedAnnealing, block_labels
from tests import reference


@pytest.mark.parametrize("limit", [1, 4, 10_000])
def test_the_value_sums_the_blocks_and_no_other_variable(limit):
    for seed in reference.cases(25, 500):
        model, rng = reference.random_model(seed, factors=10), np.random.default_rng(seed)
        graph, maximised = reference.graph_of(model), rng.random(len(model.cardinalities)) < 0.4
        annealing = CollapsedAnnealing(graph, maximised, limit, rng)
        found, value = annealing.run(np.zeros(len(maximised), int), np.geomspace(3, 0.1, 30), Budget())
        held = {variable: found[variable] for variable in np.flatnonzero(annealing.labels < 0)}
        exact = reference.value(model, (), held)
        if exact > -math.inf:
            assert value == pytest.approx(exact, abs=1e-8)
            assert graph.score(found) == pytest.approx(reference.value(model, range(len(found)), held))


def test_it_finds_the_optimum_of_a_small_grid():
    model, query = generators.grid(4, states=2, tables="random", coupling=1, seed=5), [0, 3, 5, 6, 9, 10, 15]
    graph, maximised = reference.graph_of(model), np.isin(np.arange(16), query)
    annealing = CollapsedAnnealing(graph, maximised, 512, np.random.default_rng(0))
    _, value = annealing.run(np.zeros(16, int), np.geomspace(1, 0.01, 300), Budget())
    assert value == pytest.approx(reference.value(model, query))


def test_blocks_keep_to_the_limit_and_apart():
    layout = generators.grid(8, states=3).layout
    summed = np.arange(64) % 5 > 0
    labels = block_labels(layout, summed, 27, np.random.default_rng(0))
    a, b = labels[layout.neighbour_pairs()].T
    assert np.all((a == b) | (a < 0) | (b < 0))
    assert np.all(labels[~summed] < 0)
    assert np.bincount(labels[labels >= 0]).max() == 3
