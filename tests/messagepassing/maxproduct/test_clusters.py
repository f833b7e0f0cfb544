import numpy as np
import pytest

from messagepassing import generators
from messagepassing.budget import Budget
from messagepassing.cycles import ProjectionGraph, violated_cycles
from messagepassing.maxproduct import cluster_pursuit
from messagepassing.maxproduct.cluster_pursuit import BYTES_PER_LINK, cycle_clusters
from tests.reference import graph_of


@pytest.mark.parametrize(("links", "triangles"), [(4, 3), (9, 3), (10, 6)])
def test_the_first_cycle_and_those_that_fit_in_memory_become_clusters(links, triangles):
    rings = [(start + k, start + (k + 1) % 5) for start in (0, 5) for k in range(5)]
    projection = ProjectionGraph(graph_of(generators.on_graph(10, rings)).layout)
    cycles = violated_cycles(projection.network, np.ones(projection.link_count))
    scopes = cycle_clusters(projection, cycles, links * BYTES_PER_LINK)
    assert np.count_nonzero(scopes.arities == 3) == triangles


def undecided_potts_glass():
    graph = graph_of(generators.complete(8, states=3))
    return graph, 1 / graph.layout.sizes[graph.layout.entry_factors]


def test_the_same_clusters_are_chosen_in_short_runs(monkeypatch):
    graph, beliefs = undecided_potts_glass()
    at_once = cluster_pursuit.pursue_clusters(graph, beliefs, Budget()).scopes()
    monkeypatch.setattr(cluster_pursuit, "CANDIDATES_PER_RUN", 50)
    monkeypatch.setattr(cluster_pursuit, "ENTRIES_PER_RUN", 1)
    assert len(at_once) > 10
    assert cluster_pursuit.pursue_clusters(graph, beliefs, Budget()).scopes() == at_once


def test_scoring_ends_with_the_run_in_which_the_budget_is_stopped(monkeypatch):
    budget, score, scored = Budget(), cluster_pursuit.cluster_gains, []

    def score_and_stop(graph, beliefs, clusters):
        scored.append(clusters.factor_count)
        budget.stop()
        return score(graph, beliefs, clusters)

    monkeypatch.setattr(cluster_pursuit, "cluster_gains", score_and_stop)
    monkeypatch.setattr(cluster_pursuit, "ENTRIES_PER_RUN", 1)
    cluster_pursuit.pursue_clusters(*undecided_potts_glass(), budget)
    assert 0 < sum(scored) < 10  # of 56 triangles
