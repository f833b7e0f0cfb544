import itertools

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import floyd_warshall

from messagepassing.cycles import Network, ProjectionGraph, frustrated_cycles, violated_cycles
from messagepassing.graph import FactorGraph
from tests.reference import cases, random_model


def random_network(rng):
    count = rng.integers(2, 40)
    ends = rng.integers(count, size=(rng.integers(2 * count), 2))
    return Network(int(count), ends[ends[:, 0] != ends[:, 1]])


def shortest_odd_walk(network, cut):
    count = network.node_count
    lengths = np.full((2 * count, 2 * count), 9.0)
    for (u, v), length in zip(network.ends, cut, strict=True):
        for first, second in itertools.product(range(2), repeat=2):
            place = u + first * count, v + second * count
            lengths[place] = min(lengths[place], abs(length - (first != second)) + 1e-12)
    return floyd_warshall(csr_array(lengths), directed=False).diagonal(count).min()


def assert_odd_and_in_order(network, cycles):
    nodes = cycles.nodes(network)
    for start, stop in itertools.pairwise(cycles.offsets):
        walk = np.stack([nodes[start:stop], np.roll(nodes[start:stop], -1)], axis=1)
        assert (np.sort(walk) == np.sort(network.ends[cycles.links[start:stop]])).all()
        assert len(set(nodes[start:stop])) == stop - start
        assert cycles.odd[start:stop].sum() % 2 == 1


def test_separation_agrees_with_all_pairs_shortest_paths():
    outcomes = set()
    for seed in cases(150, 3000):
        rng = np.random.default_rng(seed)
        network = random_network(rng)
        cut = np.mean([network.cut_by(rng.random(network.node_count) < 0.5) for _ in range(seed % 3 + 1)], 0)
        noisy = rng.random(len(cut)) < 0.1
        cut[noisy] = np.clip(cut[noisy] + rng.normal(0, 0.1, noisy.sum()), 0, 1)
        cycles = violated_cycles(network, cut)
        assert (len(cycles) > 0) == (shortest_odd_walk(network, cut) < 1 - 1e-6)
        assert (cycles.slacks(cut) < 0).all()
        assert_odd_and_in_order(network, cycles)
        outcomes.add(len(cycles) > 0)
    assert outcomes == {False, True}


def test_one_long_cycle_is_found():
    count = 5000
    ring = Network(count, np.stack([np.arange(count), np.roll(np.arange(count), 1)], axis=1))
    cut = np.full(count, 0.9 / count)
    cut[7] = 1.0
    cycles = violated_cycles(ring, cut)
    assert cycles.lengths.tolist() == [count]
    assert len(cycles.without(cycles)) == 0


@pytest.mark.parametrize("seed", cases(20, 500))
def test_the_first_frustrated_cycle_is_half_as_strong_as_any(seed):
    rng = np.random.default_rng(seed)
    network = random_network(rng)
    preferences = rng.normal(size=network.link_count)
    cycles, strengths = frustrated_cycles(network, preferences, 5)
    assert_odd_and_in_order(network, cycles)
    assert (cycles.odd == (preferences[cycles.links] < 0)).all()
    stronger = np.abs(preferences) > 2 * strengths.max(initial=0)
    assert shortest_odd_walk(network, np.where(stronger, preferences < 0, 0.5)) > 0.25


@pytest.mark.parametrize("seed", cases(40, 500))
def test_links_and_rows_agree_with_the_sides_of_an_assignment(seed):
    rng = np.random.default_rng(seed)
    layout = FactorGraph.of(random_model(seed, states=6, arity=3))[0].layout
    projection = ProjectionGraph(layout, ground=seed % 2 == 1)
    network, variables = projection.network, projection.node_variables
    assignment = rng.integers(layout.cardinalities)
    real = variables[variables >= 0]
    starts = np.cumsum(layout.cardinalities[real]) - layout.cardinalities[real]
    sides = projection.node_sides(np.arange(len(real)))
    cut = network.cut_by(np.append(sides[starts + assignment[real]], False))
    beliefs = np.zeros(layout.entry_count)
    beliefs[layout.selected_entries(assignment)] = 1
    assert (projection.cut_probabilities(beliefs) == cut).all()
    assert (projection.preferences(beliefs) == 1 - 2 * cut).all()

    cycles = violated_cycles(network, rng.random(network.link_count).round())
    matrix, least = projection.rows(cycles)
    assert (matrix @ beliefs - least == cycles.slacks(cut.astype(float))).all()
    assert (matrix @ beliefs >= least).all()


def test_a_cycle_of_hard_constraints_is_frustrated():
    triangle = Network(3, np.array([[0, 1], [1, 2], [0, 2]]))
    cycles, strengths = frustrated_cycles(triangle, np.full(3, -np.inf), 5)
    assert cycles.lengths.tolist() == [3]
    assert strengths.tolist() == [np.inf]
