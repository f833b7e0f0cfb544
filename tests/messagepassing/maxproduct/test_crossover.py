import itertools

import numpy as np
import pytest

from messagepassing import generators
from messagepassing.maxproduct import partition_crossover
from tests import reference


def regions_of(layout, differing):
    """By merging plain sets."""
    regions = []
    for scope in layout.scopes():
        if region := {variable for variable in scope if differing[variable]}:
            merged = region.union(*(other for other in regions if other & region))
            regions = [other for other in regions if not other & region] + [merged]
    return regions


def test_crossover_gives_the_best_of_all_choices_of_regions():
    for seed in reference.cases(100, 2000):
        graph = reference.graph_of(reference.random_model(seed, variables=9, factors=6, arity=3))
        first, second = np.random.default_rng(seed).integers(
            graph.layout.cardinalities, size=(2, graph.layout.variable_count)
        )
        regions, scores = regions_of(graph.layout, first != second), []
        for parents in itertools.product((first, second), repeat=len(regions)):
            child = first.copy()
            for region, parent in zip(regions, parents, strict=True):
                child[list(region)] = parent[list(region)]
            scores.append(graph.score(child))
        assert graph.score(partition_crossover(graph, first, second)) == pytest.approx(max(scores))


def test_crossover_repairs_two_assignments_that_err_in_different_places():
    model = generators.grid(4, seed=1)
    best = np.array(np.unravel_index(reference.joint(model).argmax(), model.cardinalities))
    first, second = best ^ (np.arange(16) < 2), best ^ (np.arange(16) > 13)
    assert partition_crossover(reference.graph_of(model), first, second).tolist() == best.tolist()
