"""Models that are too dense, too wide or too slow for the regions asked for."""

import itertools

import numpy as np
import pytest

from messagepassing import InputError, Model, generators, infer, scopes
from messagepassing.regions import region_graph
from tests.memory import traced
from tests.reference import graph_of


@pytest.mark.parametrize("method", ["gbp", "double-loop"])
@pytest.mark.parametrize(
    ("model", "memory", "chosen"),
    [
        (generators.grid(3), None, "loops:4"),
        (generators.complete(4, states=12, coupling=0.1), "1MB", "loops:3"),
        (generators.complete(4, states=12, coupling=0.1), "200kB", "bethe"),
        (generators.grid(2, states=200, coupling=0.1), None, "loops:3"),
    ],
)
def test_the_default_regions_are_the_first_that_fit(method, model, memory, chosen):
    result = infer(model, method, memory=memory, iterations=3)
    assert result.details["chosen_regions"] == chosen
    assert result.log_z == infer(model, method, regions=chosen, iterations=3).log_z
    if chosen != "loops:4":
        with pytest.raises(InputError):
            infer(model, method, regions="loops:4", memory=memory)


def test_regions_that_do_not_fit_are_refused_before_their_tables_are_made():
    model = generators.grid(2, states=32, coupling=0.1)
    infer(model, "gbp", regions="bethe", iterations=1)  # loads the kernels
    with traced() as allocated:
        result = infer(model, "gbp", memory="5MB", iterations=1)
    assert result.details["chosen_regions"] == "loops:3"
    assert allocated.peak < 5e6


def test_time_that_runs_out_while_regions_are_built_is_a_status():
    result = infer(generators.grid(3), "gbp", time_limit=1e-9)
    assert (result.stop, result.marginals) == ("time limit", None)


def test_regions_are_the_same_in_short_runs_and_sparse_models_pass_the_fixed_limit(monkeypatch):
    graph = graph_of(generators.grid(5))
    whole = region_graph(graph)
    monkeypatch.setattr(scopes, "CANDIDATES_PER_RUN", 7)
    monkeypatch.setattr(scopes, "MAX_CANDIDATES", 0)
    pieced = region_graph(graph)
    assert (pieced.scopes, pieced.counting.tolist()) == (whole.scopes, whole.counting.tolist())
    with pytest.raises(InputError, match="too many ways"):
        region_graph(graph_of(generators.complete(12)))


def test_a_wide_junction_tree_is_refused_by_its_order():
    with pytest.raises(InputError, match=r"too wide.*2\^40 entries"):
        region_graph(graph_of(generators.complete(40)), "junction-tree")


def test_mean_field_that_is_cut_short_claims_no_contradiction():
    colouring = Model.from_tables([3] * 4, [(list(itertools.combinations(range(4), 2)), 1 - np.eye(3))])
    assert infer(colouring, "mean-field").stop == "no start found"
    result = infer(colouring, "mean-field", time_limit=1e-9)
    assert (result.stop, result.log_z) == ("time limit", None)
