import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from messagepassing import generators
from messagepassing.budget import Budget
from messagepassing.cycles import Network
from messagepassing.maxcut.contraction import MaxCut, crossed
from messagepassing.maxcut.symmetric_form import SymmetricForm
from tests.reference import graph_of, joint


@given(st.integers(0, 10**6))
@settings(derandomize=True, deadline=None, max_examples=25)
def test_the_maximum_cut_scores_as_the_model_does(seed):
    model = generators.random_factor_graph(5, 8, arity=2, zeros=0.2, seed=seed)
    form, theta = SymmetricForm(graph_of(model)), joint(model)
    for sides in np.random.default_rng(seed).random((20, form.maxcut.network.node_count)) < 0.5:
        value, score = form.maxcut.value(sides), theta[tuple(form.assignment(sides))]
        assert value == pytest.approx(score) if score > -np.inf else value < theta[theta > -np.inf].min()


@given(st.integers(0, 10**6))
@settings(derandomize=True, deadline=None, max_examples=25)
def test_contracting_keeps_values_and_crossing_loses_none(seed):
    rng = np.random.default_rng(seed)
    network = Network(20, np.array([rng.permutation(20)[:2] for _ in range(40)]))
    maxcut, (first, second) = MaxCut(network, rng.normal(size=40), 3.0, 1.0), rng.random((2, 20)) < 0.5
    links, cut = rng.permutation(40)[:14], network.cut_by(first)
    roots, sides = maxcut.merged(links, cut)
    small, groups = maxcut.contracted(roots, sides)
    flips = rng.random(small.layout.variable_count) < 0.5
    assert (network.cut_by(sides ^ flips[groups]) == cut)[links].all()
    assert small.score(flips) == pytest.approx(maxcut.value(sides ^ flips[groups]))
    child = crossed(maxcut, first, second, Budget())
    assert maxcut.value(child) >= max(maxcut.value(first), maxcut.value(second)) - 1e-12
