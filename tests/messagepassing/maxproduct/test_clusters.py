import numpy as np
import pytest

from messagepassing import generators
from messagepassing.cycles import ProjectionGraph, violated_cycles
from messagepassing.maxproduct.cluster_pursuit import BYTES_PER_LINK, cycle_clusters
from tests.reference import graph_of


@pytest.mark.parametrize(("links", "triangles"), [(4, 3), (9, 3), (10, 6)])
def test_the_first_cycle_and_those_that_fit_in_memory_become_clusters(links, triangles):
    rings = [(start + k, start + (k + 1) % 5) for start in (0, 5) for k in range(5)]
    projection = ProjectionGraph(graph_of(generators.on_graph(10, rings)).layout)
    cycles = violated_cycles(projection.network, np.ones(projection.link_count))
    scopes = cycle_clusters(projection, cycles, links * BYTES_PER_LINK)
    assert np.count_nonzero(scopes.arities == 3) == triangles
