import itertools

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from messagepassing import (
    Budget,
    FactorGraph,
    InputError,
    Model,
    Settings,
    generators,
    marginalmap,
)
from messagepassing.inference import Stop
from messagepassing.regions import greedy_cover
from messagepassing.sumproduct.bp import bp, max_product
from messagepassing.sumproduct.trw import trw
from tests import reference

HYBRIDS = ["hybrid", "hybrid_trw", "mixed_product"]
METHODS = [*HYBRIDS, "em", "beam", "sum_decoding", "max_decoding"]


def run(name, model, query, **options):
    settings = Settings(maximised=model.queried(query), iterations=300)
    return getattr(marginalmap, name)(FactorGraph.of(model)[0], settings, **options)


def random_case(seed):
    model = reference.random_model(seed)
    return model, np.flatnonzero(np.random.default_rng(seed).random(len(model.cardinalities)) < 0.5).tolist()


def true_value(model, query, assignment):
    return reference.value(model, (), {v: assignment[v] for v in query})


@pytest.mark.parametrize("seed", range(4))
def test_an_empty_query_gives_sum_product_and_a_full_one_max_product(seed):
    model = generators.random_factor_graph(7, 6, states=3, coupling=0.4, zeros=0.05 * seed, seed=seed)
    graph, settings = FactorGraph.of(model)[0], Settings(iterations=300)
    for name, plain in zip(HYBRIDS, [bp, trw, bp], strict=True):
        result, expected = run(name, model, []), plain(graph, settings)
        assert result.log_z == pytest.approx(expected.log_z, abs=1e-9)
        assert result.marginals == pytest.approx(expected.marginals, abs=1e-9)
    expected = max_product(graph, settings)
    for name in ("hybrid", "mixed_product", "max_decoding"):
        result = run(name, model, range(7))
        assert result.assignment.tolist() == expected.assignment.tolist()
        assert result.factor_beliefs == pytest.approx(expected.factor_beliefs, abs=1e-9)
        assert result.value == pytest.approx(expected.value)


def plain_beliefs(graph, maximised, appearance, mixed):
    """Algorithm 1 of the supplement, message by message; with `mixed`, Liu and Ihler's rule."""
    layout, count = graph.layout, graph.layout.variable_count
    edges = {}
    for coupling, weight in enumerate(appearance):
        (s, t), table = layout.scope(count + coupling), layout.table(graph.theta, count + coupling)
        edges[t, s], edges[s, t] = (table, weight), (table.T, weight)
    messages = {(t, s): np.zeros(layout.cardinalities[s]) for t, s in edges}

    def belief(s):
        return layout.table(graph.theta, s) + sum(edges[e][1] * messages[e] for e in edges if e[1] == s)

    for _, (t, s) in itertools.product(range(120), edges):
        terms = edges[t, s][0] / edges[t, s][1] + belief(t) - messages[s, t]
        if mixed and maximised[t] and not maximised[s]:
            terms = terms[:, belief(t) == belief(t).max()]
        new = terms.max(axis=1) if maximised[t] else np.logaddexp.reduce(terms, axis=1)
        messages[t, s] = (messages[t, s] + new - new.max()) / 2
    return np.concatenate([softmax(belief(s)) for s in range(count)])


@pytest.mark.parametrize("name", HYBRIDS)
@pytest.mark.parametrize("query", [[], [0, 3, 4], range(6)])
def test_fixed_points_are_those_of_the_published_updates(name, query):
    model = generators.grid(2, 3, states=3, coupling=0.4, field=2, tables="random", seed=1)
    graph = FactorGraph.of(model)[0]
    appearance = greedy_cover(graph).appearance if name == "hybrid_trw" else np.ones(7)
    expected = plain_beliefs(graph, model.queried(query), appearance, name == "mixed_product")
    assert run(name, model, query).marginals == pytest.approx(expected, abs=1e-6)


def test_a_large_factor_sums_before_it_maximises():
    table = np.random.default_rng(0).normal(size=(2, 3, 4, 2))
    model = Model.from_tables(table.shape, [(range(4), table)], log=True)
    result, summed = run("hybrid", model, [0, 2]), logsumexp(table, axis=(1, 3))
    assert result.marginals[:2] == pytest.approx(softmax(summed.max(axis=1)))
    assert result.marginals[2:5] == pytest.approx(softmax(logsumexp(table, axis=3).max(axis=(0, 2))))
    assert result.value == pytest.approx(summed.max())


@pytest.mark.parametrize("seed", reference.cases(25, 1000))
def test_each_method_reports_the_value_of_its_assignment(seed):
    model, query = random_case(seed)
    optimum = reference.value(model, query)
    for name in METHODS:
        result = run(name, model, query)
        if result.assignment is None:
            assert optimum == -np.inf
            continue
        assert np.flatnonzero(result.assignment >= 0).tolist() == query
        assert result.value == pytest.approx(true_value(model, query, result.assignment))
        assert result.value > -np.inf or optimum == -np.inf
    if optimum > -np.inf:
        assert run("beam", model, query, width=3**6).value == pytest.approx(optimum)


@pytest.mark.parametrize("seed", range(5))
def test_propositions_1_and_2(seed):
    """F(q, x) = E_q θ(x, z) + H(q) is greatest at the E-step's q = p(z | x) alone, where it is ln p(x)."""
    rng = np.random.default_rng(seed)
    model = Model.from_tables([2, 3, 2], [((0, 1, 2), rng.random((2, 3, 2))), ((0, 1), rng.random((2, 3)))])
    split = marginalmap.Split(FactorGraph.of(model)[0], Settings(maximised=model.queried([0])))
    posterior = split.expectation(np.array([1, -1, -1])).factor_beliefs[-6:].reshape(3, 2)

    def objective(q):
        beliefs = np.concatenate([q.sum(axis=1), q.sum(axis=0), q.ravel()])
        return split.expected(beliefs).score([1]) - (q * np.log(q)).sum()

    assert objective(posterior) == pytest.approx(reference.value(model, (), {0: 1}))
    for q in rng.dirichlet(np.ones(6), 20).reshape(-1, 3, 2):
        assert objective(posterior) - objective(q) == pytest.approx((q * np.log(q / posterior)).sum())
        assert objective(q) < objective(posterior)


@pytest.mark.parametrize("seed", reference.cases(40, 2000))
def test_exact_steps_never_lower_the_probability(seed):
    model = generators.random_factor_graph(7, 7, arity=4, states=3, coupling=2, zeros=seed % 3 / 5, seed=seed)
    graph, query = FactorGraph.of(model)[0], [0, 2, 5]
    split = marginalmap.Split(graph, Settings(maximised=model.queried(query)), exact=True)
    assignment = marginalmap.feasible_point(graph, np.random.default_rng(seed), Budget())
    value = true_value(model, query, assignment)
    assert value > -np.inf
    for _ in range(4):
        assignment = split.maximisation(split.expectation(assignment).factor_beliefs)
        value, before = true_value(model, query, assignment), value
        assert value >= before - 1e-12


def test_em_by_message_passing_equals_exact_em_on_a_tree():
    model = generators.tree(12, states=3, tables="random", coupling=2)
    passing, exact = (run("em", model, range(0, 12, 2), exact=exact) for exact in (False, True))
    assert passing.details["values"] == pytest.approx(exact.details["values"])
    assert passing.marginals == pytest.approx(exact.marginals)


def test_the_baselines_answer_other_questions():
    weights = np.array([[[0, 30, 0], [0, 0, 0]], [[8, 8, 8], [8, 8, 8]], [[12, 12, 12], [0, 0, 0]]])
    model = Model.from_tables(weights.shape, [((0, 1, 2), weights)])
    choices = [run(name, model, [0, 1]).assignment[0] for name in ("max_decoding", "sum_decoding", "hybrid")]
    assert choices == [0, 1, 2]


@pytest.mark.parametrize("name", METHODS)
def test_limits(name):
    method, model = getattr(marginalmap, name), generators.spin_glass(4)
    graph, budget = FactorGraph.of(model)[0], Budget()
    with pytest.raises(InputError, match="needs a query"):
        method(graph, Settings())
    budget.stop()
    assert method(graph, Settings(maximised=model.queried([0, 5]), budget=budget)).stop is Stop.TIME_LIMIT
    assert run(name, Model.from_tables([], []), []).value == 0


@pytest.mark.parametrize("name", ["em", "beam", "max_decoding"])
def test_a_value_from_unconverged_belief_propagation_is_not_called_converged(name):
    results = [run(name, generators.complete(26, coupling=1, seed=seed), [0, 1]) for seed in range(3)]
    unsettled = [result for result in results if not result.details["settled_value"]]
    assert unsettled
    assert not any(result.converged for result in unsettled)
