import itertools

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import polytope
from messagepassing import generators
from messagepassing.budget import Budget
from messagepassing.graph import FactorGraph
from messagepassing.inference import Settings, Stop
from messagepassing.maxproduct.cluster_pursuit import cluster_gains, grown_clusters
from messagepassing.maxproduct.dual import Dual
from messagepassing.maxproduct.methods import mplp, mplp_cycle, primal_dual, trws
from messagepassing.model import Model
from messagepassing.scopes import nested_arcs
from tests import reference

METHODS = [mplp, trws, primal_dual, mplp_cycle]


def run(method, model, **limits):
    return method(FactorGraph.of(model)[0], Settings(**limits))


def program(model, relaxation="local"):
    value = polytope.relax(model, relaxation).value
    return -np.inf if value is None else value


@pytest.mark.parametrize("seed", reference.cases(4, 100))
def test_coordinate_descent_reaches_the_local_program_on_binary_pairwise_models(seed):
    model = generators.spin_glass(6, seed=seed) if seed % 2 else generators.complete(9, seed=seed)
    value = program(model)
    for method in (mplp, trws):
        assert run(method, model).dual == pytest.approx(value, rel=1e-6)


def test_only_the_primal_dual_method_always_reaches_the_local_program():
    for seed in reference.cases(12, 400):
        model = reference.random_model(seed, variables=7, states=4, factors=14)
        value = program(model)
        margin = 1e-6 * max(1, abs(value)) if value > -np.inf else 0
        assert min(run(method, model).dual for method in (mplp, trws)) >= value - margin
        assert run(primal_dual, model).dual == pytest.approx(value, abs=margin), seed


def test_the_primal_dual_method_goes_on_where_coordinate_descent_rests():
    model = generators.grid(6, states=6, tables="random", field=0.2, seed=1)
    resting, converged = run(trws, model), run(primal_dual, model)
    assert resting.converged
    assert converged.converged
    assert converged.dual == pytest.approx(program(model), rel=1e-6)
    assert resting.dual > converged.dual + 0.01
    assert FactorGraph.of(model)[0].theta @ converged.factor_beliefs == pytest.approx(
        converged.dual, rel=1e-5
    )


@pytest.mark.parametrize("method", METHODS)
def test_the_optimum_lies_between_the_assignment_and_the_dual(method):
    for seed in reference.cases(40, 2000):
        model = reference.random_model(seed, factors=12)
        found, best = run(method, model), reference.joint(model).max()
        assert found.value <= best + 1e-9
        assert found.dual >= best - 1e-9 * (1 + abs(best)) or best == -np.inf
        assert (found.value == -np.inf) == (best == -np.inf)


@pytest.mark.parametrize("method", [mplp, trws, primal_dual])
def test_finite_messages_give_the_dual_objective(method):
    graph = FactorGraph.of(generators.random_factor_graph(12, 20, states=3, zeros=0.4, seed=3))[0]
    found, layout, (parents, children) = method(graph, Settings()), graph.layout, graph.arcs
    tables = graph.theta.copy()
    np.add.at(tables, layout.entries_of(children), found.messages)
    np.subtract.at(tables, layout.entries_of(parents), found.messages[layout.projection(parents, children)])
    assert np.isfinite(found.messages).all()
    assert np.maximum.reduceat(tables, layout.table_offsets[:-1]).sum() == pytest.approx(found.dual)


@pytest.mark.parametrize("length", [3, 5, 12])
def test_cycles_close_the_gap_on_a_frustrated_cycle(length):
    ring = np.arange(length)
    tables = [1 - np.eye(2)] + [np.eye(2)] * (length - 1)
    model = Model.from_tables([2] * length, [(np.c_[ring, np.roll(ring, 1)], tables)], log=True)
    assert run(mplp, model).dual == pytest.approx(length)
    assert run(mplp_cycle, model).dual == pytest.approx(length - 1)


@pytest.mark.parametrize("seed", reference.cases(4, 100))
def test_cycles_reach_the_cycle_program_on_spin_glasses(seed):
    model = generators.spin_glass(6, seed=seed)
    assert run(mplp_cycle, model).dual == pytest.approx(program(model, "cycle"), rel=1e-6)


@pytest.mark.parametrize("scale", [1e-90, 1e90])
@pytest.mark.parametrize("method", [trws, primal_dual])
def test_the_dual_scales_with_the_model(method, scale):
    model = generators.spin_glass(4, seed=1)
    scaled = Model(model.layout, model.entries * scale, is_log=True)
    assert run(method, scaled).dual / scale == pytest.approx(run(method, model).dual, rel=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_limits_are_statuses(method):
    model = generators.grid(5, states=4, tables="random", field=0.1)
    assert run(method, model, iterations=1).stop is Stop.ITERATION_LIMIT
    assert run(method, model, budget=Budget().within(0)).stop is Stop.TIME_LIMIT
    assert run(method, Model.from_tables(np.zeros(0, int), [])).dual == 0


@given(st.integers(0, 2**32), st.sampled_from([Dual.mplp, Dual.trws]))
@settings(derandomize=True, deadline=None, max_examples=60)
def test_sweeps_on_nested_arcs_keep_every_score_and_lower_the_dual(seed, sweep):
    graph = FactorGraph.of(reference.random_model(seed, factors=14))[0]
    dual, values = Dual(graph, Budget(), nested_arcs(graph.layout)), []
    for _ in range(4):
        sweep(dual, 1)
        values.append(dual.value)
    assert all(later <= earlier + 1e-9 for earlier, later in itertools.pairwise(values))
    for x in np.random.default_rng(seed).integers(
        graph.layout.cardinalities, size=(5, graph.layout.variable_count)
    ):
        assert dual.reparameterised().score(x) == pytest.approx(graph.score(x), abs=1e-6)


def test_nested_arcs_lead_to_the_largest_factors_inside():
    for seed in range(30):
        layout = FactorGraph.of(reference.random_model(seed, factors=20))[0].layout
        scopes = list(enumerate(set(layout.scope(f)) for f in range(layout.factor_count)))
        expected = [
            (p, c)
            for (p, outer), (c, inner) in itertools.product(scopes, scopes)
            if inner < outer and not any(inner < between < outer for _, between in scopes)
        ]
        assert list(zip(*nested_arcs(layout), strict=True)) == expected


def test_a_cluster_gains_what_its_frustration_costs():
    edges = [((0, 1), 1 - np.eye(2)), ((0, 2), 2 * np.eye(2)), ((1, 2), 3 * np.eye(2))]
    model = Model.from_tables([2] * 4, [*edges, ((1, 3), np.eye(2)), ((2, 3), np.eye(2))], log=True)
    graph = FactorGraph.of(model)[0]
    scopes = grown_clusters(graph.layout, np.arange(4, 9), np.ones(4, bool))
    assert scopes.scopes() == [[0, 1, 2], [1, 2, 3]]
    assert cluster_gains(graph, np.zeros(len(graph.theta)), scopes) == pytest.approx([1, 0])
