import numpy as np
import pytest
from hypothesis import given, settings as hypothesis_settings, strategies as st
from scipy.special import entr

from messagepassing import Budget, FactorGraph, InputError, Model, Settings, generators, regions
from messagepassing.budget import OverBudget
from messagepassing.inference import Stop
from messagepassing.sumproduct.bp import SCHEDULES, bp, max_product
from messagepassing.sumproduct.gbp import double_loop, gbp
from messagepassing.sumproduct.mean_field import mean_field
from messagepassing.sumproduct.pairwise import PairwiseEngine
from messagepassing.sumproduct.trw import trw
from tests import reference
from tests.reference import graph_of

METHODS = [bp, max_product, trw, gbp, double_loop, mean_field]
FAMILIES = [
    lambda coupling, seed: generators.spin_glass(4, coupling=coupling, seed=seed),
    lambda coupling, seed: generators.grid(3, states=3, tables="random", coupling=coupling, seed=seed),
    lambda coupling, seed: generators.complete(5, coupling=coupling, seed=seed),
    lambda coupling, seed: generators.random_factor_graph(6, 5, coupling=coupling, zeros=0.2, seed=seed),
    lambda coupling, seed: generators.random_factor_graph(
        7, 10, arity=2, coupling=coupling, zeros=0.25, seed=seed
    ),
]


def random_tree(seed):
    """A tree of factors on up to three variables, with ties, zeros, and logs up to ±3000."""
    rng = np.random.default_rng(seed)
    cardinalities, tables, placed = rng.integers(2, 4, 8), [], 1
    scale, zeros, names = rng.choice([0, 1, 10, 1000]), rng.choice([0, 0.2]), rng.permutation(8)
    while placed < 8:
        new = range(placed, min(8, placed + rng.integers(1, 3)))
        scope, placed = names[[rng.integers(placed), *new]], new.stop
        shape = cardinalities[scope]
        table = scale * rng.normal(size=shape) if scale else rng.integers(2, size=shape)
        tables.append((scope, np.where(rng.random(shape) < zeros, -np.inf, table)))
    return Model.from_tables(cardinalities, tables, log=True)


def assert_exact(result, model):
    assert result.log_z == pytest.approx(reference.value(model), abs=1e-6)
    if result.log_z == -np.inf:
        assert result.stop is Stop.CONTRADICTION
    else:
        assert result.converged
        assert result.marginals == pytest.approx(np.concatenate(reference.marginals(model)), abs=1e-7)


def assert_stationary(built, beliefs):
    """The beliefs agree, and θ − κ ln b is a combination of the constraints on the entries that remain."""
    layout, parents, children = built.layout, built.parents, built.children
    agreement = np.zeros((layout.sizes[children].sum(), layout.entry_count))
    agreement[layout.projection(parents, children), layout.entries_of(parents)] = 1
    agreement[np.arange(len(agreement)), layout.entries_of(children)] = -1
    assert np.abs(agreement @ beliefs).max(initial=0) < 1e-6
    alive = beliefs > 1e-300
    rows = np.vstack([agreement, np.eye(layout.factor_count)[:, layout.entry_factors]])[:, alive]
    gradient = built.theta[alive] - built.counting[layout.entry_factors[alive]] * np.log(beliefs[alive])
    assert np.abs(rows.T @ np.linalg.lstsq(rows.T, gradient)[0] - gradient).max() < 1e-6


@pytest.mark.parametrize("seed", reference.cases(16, 1000))
def test_trees_are_exact(seed):
    model = random_tree(seed)
    graph, optimum = graph_of(model), reference.value(model, range(8))
    for schedule in SCHEDULES:
        assert_exact(bp(graph, Settings(), schedule=schedule), model)
        best = max_product(graph, Settings(), schedule=schedule)
        assert best.stop is Stop.CONTRADICTION if optimum == -np.inf else best.value == pytest.approx(optimum)
    assert_exact(bp(graph, Settings(), damping=0.5), model)
    assert_exact(trw(graph, Settings()), model)
    assert bp(graph, Settings()).iterations <= 3


@pytest.mark.parametrize("seed", reference.cases(25, 2000))
def test_junction_trees_are_exact(seed):
    model = reference.random_model(seed)
    assert_exact(gbp(graph_of(model), Settings(), regions="junction-tree"), model)


@pytest.mark.parametrize("seed", reference.cases(5, 200))
def test_weak_couplings_converge_to_stationary_points(seed):
    graph = graph_of(FAMILIES[seed % 5](0.5, seed))
    assert_stationary(regions.bethe(graph), bp(graph, Settings()).factor_beliefs)
    single, double = gbp(graph, Settings()), double_loop(graph, Settings())
    for result in (single, double):
        assert result.converged
        assert_stationary(result.regions, result.region_beliefs)
    if graph.is_pairwise:  # on the dense regions of larger factors there can be several maxima
        assert single.log_z == pytest.approx(double.log_z, abs=1e-6)


@pytest.mark.parametrize("seed", reference.cases(5, 200))
def test_concave_free_energies_converge_at_strong_couplings(seed):
    model = FAMILIES[seed % 5](10, seed)
    for result in (trw(graph_of(model), Settings()), gbp(graph_of(model), Settings(), regions="convex:3")):
        assert result.converged
        assert result.log_z >= reference.value(model) - 1e-6
        assert_stationary(result.regions, result.region_beliefs)


def test_the_double_loop_converges_where_bp_does_not():
    graph = graph_of(generators.spin_glass(4, coupling=3, seed=1))
    plain = bp(graph, Settings(iterations=300), damping=0)
    assert (plain.stop, plain.iterations) == (Stop.ITERATION_LIMIT, 300)
    result = double_loop(graph, Settings(), regions="bethe")
    assert result.converged
    assert_stationary(result.regions, result.region_beliefs)


def test_gbp_settles_without_newton_where_its_first_numbers_oscillate(monkeypatch):
    monkeypatch.setattr("messagepassing.sumproduct.newton.MOST_NONZEROS", 0)
    graph = graph_of(generators.random_factor_graph(7, 6, coupling=0.5, zeros=0.2, seed=3))
    result = gbp(graph, Settings(iterations=300))
    assert not result.details["newton"]
    assert result.residual < 0.1


def test_outer_regions_may_count_zero():
    model = generators.chain(3)
    built = regions.from_regions(graph_of(model), [(0, 1, 2), (0, 1, 2)], [0, 1], [(0, 1)])
    assert_exact(gbp(built.graph, Settings(), regions=built), model)


def test_optimised_forests_lower_the_maximum_but_not_below_ln_z():
    model = generators.spin_glass(4, coupling=2)
    graph = graph_of(model)
    optimised = trw(graph, Settings(), optimise=8).log_z
    assert reference.value(model) < optimised < trw(graph, Settings()).log_z - 0.1
    with pytest.raises(InputError, match="forest 0 has a cycle"):
        trw(graph, Settings(), forests=regions.Forests(np.ones((1, 24), bool), np.ones(1)))


@pytest.mark.parametrize("schedule", ["sequential", "parallel"])
@pytest.mark.parametrize(("states", "side"), [(2, 20), (5, 7)])
def test_probabilities_agree_with_logs(states, side, schedule):
    graph = FactorGraph.of(generators.grid(side, states=states, coupling=0.4, tables="random"), {8: 1})[0]
    assert PairwiseEngine.suits(graph, Budget())
    fast, slow = bp(graph, Settings(), schedule=schedule), bp(graph, Settings(), schedule="residual")
    assert fast.converged
    assert fast.log_z == pytest.approx(slow.log_z, abs=1e-6)
    assert fast.factor_beliefs == pytest.approx(slow.factor_beliefs, abs=1e-8)
    assert bp(graph, Settings(tolerance=1e-7), messages=slow.messages).iterations == 1
    assert gbp(graph, Settings(tolerance=1e-7), regions="bethe", messages=fast.messages).iterations <= 2


@pytest.mark.parametrize("coupling", [28, 1e4, 1e90])
def test_wide_ranges_give_no_nan(coupling):
    graph = graph_of(generators.grid(15, coupling=coupling, distribution="constant"))
    assert PairwiseEngine.suits(graph, Budget()) == (coupling == 28)
    for method in METHODS:
        assert np.isfinite(method(graph, Settings(iterations=3)).factor_beliefs).all()


def test_a_warm_start_resumes_on_kikuchi_regions():
    graph = graph_of(generators.spin_glass(4))
    assert gbp(graph, Settings(tolerance=1e-6), messages=gbp(graph, Settings()).messages).iterations == 1


def test_a_warm_start_has_no_say_in_the_default_regions():
    graph = graph_of(generators.spin_glass(4))
    with pytest.raises(InputError, match="a run on the same graph"):
        gbp(graph, Settings(), messages=bp(graph, Settings()).messages)


@pytest.mark.parametrize("seed", reference.cases(10, 1000))
def test_improbable_states_that_rise_prevent_convergence(seed):
    """Each table alone makes all zeros certain, and the fields together may outweigh that."""
    rng, count = np.random.default_rng(seed), 2 + seed % 5
    edges = [((rng.integers(v), v), [[0, -400], [-400, -rng.uniform(30, 60)]]) for v in range(1, count)]
    fields = [((v,), [0, rng.uniform(-30, 90)]) for v in range(count)] if seed else [([[0], [1]], [0, 28])]
    model = Model.from_tables([2] * count, edges + fields, log=True)
    for schedule in SCHEDULES:
        for damping in (0, 0.5):
            assert_exact(bp(graph_of(model), Settings(), schedule=schedule, damping=damping), model)


def test_a_warm_start_cannot_rule_states_out():
    model = generators.chain(5)
    assert_exact(bp(graph_of(model), Settings(), messages=np.tile([0, -np.inf], 8)), model)


@given(st.integers(0, 10**6))
@hypothesis_settings(derandomize=True, deadline=None, max_examples=30)
def test_no_method_loses_a_possible_state(seed):
    model = reference.random_model(seed)
    for method in METHODS:
        result = method(graph_of(model), Settings(iterations=20))
        if reference.value(model) > -np.inf:
            assert result.factor_beliefs.sum() == pytest.approx(graph_of(model).layout.factor_count)
            assert np.isfinite(result.value if method is max_product else result.log_z)


@pytest.mark.parametrize("seed", reference.cases(12, 500))
def test_mean_field_climbs_its_lower_bound(seed):
    model = generators.random_factor_graph(6, 7, states=3, coupling=2, zeros=seed % 3 / 5, seed=seed)
    graph, theta = graph_of(model), reference.joint(model)
    start = np.array(np.unravel_index(theta.argmax(), theta.shape))
    results = [mean_field(graph, Settings(iterations=count), start=start) for count in (1, 2, 3, 500)]
    assert (np.diff([theta.max(), *(r.log_z for r in results), reference.value(model)]) >= -1e-9).all()
    marginals = graph.layout.per_variable(results[-1].marginals)
    q = np.einsum("a,b,c,d,e,f", *marginals)
    assert results[-1].log_z == pytest.approx((q[q > 0] * theta[q > 0]).sum() + entr(q).sum())


@pytest.mark.parametrize("method", METHODS)
def test_limits(method):
    graph, budget = graph_of(generators.spin_glass(3)), Budget()
    budget.stop()
    assert method(graph, Settings(budget=budget)).stop is Stop.TIME_LIMIT
    assert method(graph_of(Model.from_tables([], [])), Settings()).converged
    impossible = method(graph_of(Model.from_tables([2], [((), 0.0)])), Settings())
    assert impossible.stop is (Stop.NO_START if method is mean_field else Stop.CONTRADICTION)


@pytest.mark.parametrize("options", [{"schedule": "x"}, {"damping": 1}, {"messages": np.zeros(3)}])
def test_bad_options(options):
    with pytest.raises(InputError):
        bp(graph_of(generators.chain(3)), Settings(), **options)


def test_memory_is_checked_first():
    with pytest.raises(OverBudget):
        bp(graph_of(generators.grid(30)), Settings(budget=Budget(memory=1000)))
