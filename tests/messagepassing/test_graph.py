import numpy as np
import pytest

from messagepassing.graph import FactorGraph
from tests import reference


@pytest.mark.parametrize("seed", range(60))
def test_normal_form_and_restriction_keep_every_score(seed):
    model, rng = reference.random_model(seed), np.random.default_rng(seed)
    evidence = {0: int(model.cardinalities[0]) - 1} if seed % 2 else {}
    graph, to_model = FactorGraph.of(model, evidence)
    kept = rng.random(graph.layout.state_count) < 0.6
    kept[graph.layout.state_offsets[1:] - 1] = True
    small, to_graph = graph.restricted(kept, drop_fixed=True)
    theta = reference.joint(model, evidence)
    for x in np.ndindex(*small.layout.cardinalities):
        assignment = np.array(x, np.int64)
        original = to_model.assignment(to_graph.assignment(assignment))
        assert small.score(assignment) == pytest.approx(theta[tuple(original)], abs=1e-9)
    scopes = [tuple(small.layout.scope(f)) for f in range(small.layout.factor_count)]
    assert scopes == sorted(set(scopes), key=lambda scope: (len(scope), scope))


@pytest.mark.parametrize("seed", range(20))
def test_projection_marginalises(seed):
    graph, _ = FactorGraph.of(reference.random_model(seed))
    layout, (parents, children) = graph.layout, graph.arcs
    entries = np.random.default_rng(seed).random(layout.entry_count)
    sums = np.bincount(layout.projection(parents, children), entries[layout.entries_of(parents)])
    expected = [
        layout.table(entries, f).sum(axis=tuple(np.flatnonzero(layout.scope(f) != v)))
        for f, v in zip(parents, children, strict=True)
    ]
    assert sums == pytest.approx(np.concatenate([[], *expected]))
