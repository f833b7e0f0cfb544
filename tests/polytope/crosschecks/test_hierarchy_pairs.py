from dataclasses import replace

import pytest

from messagepassing import FactorGraph, generators
from polytope import crosscheck
from polytope.crosschecks import hierarchy_pairs
from tests import reference

MODEL = generators.complete(4, coupling=2, seed=3)


@pytest.mark.parametrize("seed", reference.cases(3, 150))
def test_sound_methods_pass_on_random_models(seed):
    result = crosscheck(reference.random_model(seed), only=hierarchy_pairs.PAIRS)
    assert [check for check in result.checks if not check.passed] == []
    assert len(result.checks) + len(result.skipped) == len(hierarchy_pairs.PAIRS)


def test_each_first_order_method_meets_its_program():
    checks = crosscheck(MODEL, only=["admm", "primal-dual vs sherali"], time_limit=60).checks
    assert [(check.passed, check.difference < 1e-5) for check in checks] == [(True, True)] * 4


def halved(graph):
    return FactorGraph(graph.layout, graph.theta / 2)


@pytest.mark.parametrize("name", ["sdp", "sdp-cycle", "log-det"])
def test_admm_on_other_costs_breaks_its_pair(monkeypatch, name):
    sound = hierarchy_pairs.paired_regions
    monkeypatch.setattr(
        hierarchy_pairs, "paired_regions", lambda graph, indices: sound(halved(graph), indices)
    )
    assert crosscheck(MODEL, only=f"admm vs {name} program").verdict == "failed"


def test_primal_dual_without_some_arcs_breaks_its_pair(monkeypatch):
    sound = hierarchy_pairs.FirstOrderSolver

    def buggy(graph, consistency, *others):
        return sound(
            graph,
            replace(consistency, parents=consistency.parents[:2], children=consistency.children[:2]),
            *others,
        )

    monkeypatch.setattr(hierarchy_pairs, "FirstOrderSolver", buggy)
    assert crosscheck(MODEL, only="primal-dual vs sherali").verdict == "failed"


def test_a_large_model_is_skipped_at_once():
    result = crosscheck(generators.grid(5), only=hierarchy_pairs.PAIRS)
    assert {skip.reason for skip in result.skipped} == {
        "50 states are too many for this program in a cross-check"
    }
