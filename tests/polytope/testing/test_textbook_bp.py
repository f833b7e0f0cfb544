"""Beliefs are judged on the factor graph that gave them."""

import numpy as np
import pytest
from scipy.special import logsumexp

from messagepassing import Model, infer
from polytope import certify_fixed_point, membership
from polytope.testing import ZOO, assert_fixed_point, assert_realisable

SHARED = ZOO["shared-scope"].model


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYTOPE_FAILURES", str(tmp_path))


def textbook_bp(model, evidence=None, sweeps=2000):
    """(marginals, a belief for each factor): damped sum-product in logs, with a node for each factor."""
    factors = list(model.factors)
    clamps = [np.zeros(count) for count in model.cardinalities]
    for variable, state in (evidence or {}).items():
        clamps[variable][np.arange(len(clamps[variable])) != state] = -np.inf
    messages = {(f, v): np.zeros(len(clamps[v])) for f, (scope, _) in enumerate(factors) for v in scope}

    def at_variable(v, without=None):
        return clamps[v] + sum(logs for (f, u), logs in messages.items() if u == v and f != without)

    def at_factor(f, without=None):
        scope, logs = factors[f]
        for axis, v in enumerate(scope):
            if v != without:
                logs = logs + at_variable(v, f).reshape([-1 if k == axis else 1 for k in range(len(scope))])
        return logs

    for sweep in range(sweeps):
        before = {arc: np.exp(logs) for arc, logs in messages.items()}
        for f, v in messages:
            others = tuple(axis for axis, u in enumerate(factors[f].scope) if u != v)
            logs = at_factor(f, v)
            for axis in reversed(others):
                logs = np.logaddexp.reduce(logs, axis)
            logs = (logs + messages[f, v]) / 2
            messages[f, v] = logs - logs.max()
        if sweep > 100 and all(np.abs(np.exp(messages[arc]) - before[arc]).max() < 1e-11 for arc in messages):
            break

    def probabilities(logs):
        return np.exp(logs - logsumexp(logs))

    marginals = [probabilities(at_variable(v)) for v in range(len(clamps))]
    return marginals, [probabilities(at_factor(f)) for f in range(len(factors))]


def assert_judged_on_own_factors(model, evidence):
    marginals, tables = textbook_bp(model, evidence)
    for beliefs in ((marginals, tables), marginals):
        assert not assert_fixed_point(model, beliefs, evidence=evidence).merged
    assert_realisable(model, (marginals, tables), evidence=evidence, within="local")


@pytest.mark.parametrize("observing", [False, True])
def test_textbook_bp_passes_on_the_zoo(polytope_model, polytope_evidence, observing):
    assert_judged_on_own_factors(polytope_model, polytope_evidence if observing else {})


@pytest.mark.parametrize(
    ("scopes", "evidence"),
    [
        ([(0, 1), (0, 1), (1, 0)], {}),
        ([(2, 0, 1), (1, 2, 0), (1,), (), (1,), (3, 2)], {}),
        ([(0, 1, 2), (3, 1, 0)], {2: 1, 3: 0}),
        ([(1, 0), (2, 0, 1), (3, 2), (0, 2), (2,)], {2: 1}),
    ],
)
def test_scopes_that_are_equal_or_become_so(scopes, evidence):
    rng = np.random.default_rng(0)
    counts = np.array([2, 3, 4, 2])
    model = Model.from_tables(counts, [(s, rng.normal(size=counts[list(s)])) for s in scopes], log=True)
    assert_judged_on_own_factors(model, evidence)
    marginals, tables = textbook_bp(model, evidence)
    if len(set(scopes)) == len(scopes):
        assert_fixed_point(model, (marginals, dict(zip(scopes, tables, strict=True))), evidence=evidence)
    unfinished = certify_fixed_point(model, textbook_bp(model, evidence, sweeps=3), evidence=evidence)
    assert unfinished.verdict == "inconsistent"


def test_beliefs_may_underflow_on_a_loopy_model():
    edges = [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)]
    model = Model.from_tables([2] * 4, [(edges, 2 * np.eye(2)), ((0,), [0, -900])], log=True)
    assert_judged_on_own_factors(model, {})
    assert_fixed_point(model, infer(model, "bp"))


def test_beliefs_just_beyond_the_tolerance_fail(polytope_model):
    marginals, _ = textbook_bp(polytope_model)
    free = int(np.argmax(polytope_model.cardinalities))
    likeliest = marginals[free].argmax()
    marginals[free][likeliest] -= 1e-4
    marginals[free][likeliest - 1] += 1e-4
    with pytest.raises(AssertionError):
        assert_fixed_point(polytope_model, marginals)


def test_code_that_merges_equal_scopes_is_judged_on_the_merged_graph():
    result = infer(SHARED, "bp")
    assert np.abs(result.marginals[0] - textbook_bp(SHARED)[0][0]).max() > 1e-3
    assert assert_fixed_point(SHARED, result).merged
    assert assert_fixed_point(SHARED, result.marginals).merged


@pytest.mark.parametrize("kept", [0, 1])
def test_bp_that_loses_a_factor_fails(kept):
    marginals, _ = textbook_bp(Model.from_tables([2, 3], [SHARED.factors[kept]], log=True))
    with pytest.raises(AssertionError, match="not stationary"):
        assert_fixed_point(SHARED, marginals)


def test_factors_that_exchange_their_beliefs_fail():
    marginals, (first, second) = textbook_bp(SHARED)
    assert certify_fixed_point(SHARED, (marginals, [second.T, first.T])).verdict == "not stationary"


def test_two_beliefs_on_one_scope_are_local_but_not_realisable():
    beliefs = textbook_bp(SHARED)
    result = membership(SHARED, beliefs)
    assert (result.local, result.cycle, result.marginal, result.disputed) == (True, False, False, (0, 1))
    with pytest.raises(AssertionError, match=r"two tables disagree on the variables \(0, 1\)"):
        assert_realisable(SHARED, beliefs)
    assert membership(SHARED, textbook_bp(SHARED, sweeps=1)).local is False


def test_a_unary_factor_must_believe_what_its_variable_does():
    model = ZOO["repeated-factor"].model
    marginals, tables = textbook_bp(model)
    tables[0] = tables[0][::-1]
    assert certify_fixed_point(model, (marginals, tables)).verdict == "inconsistent"
    assert membership(model, (marginals, tables)).local is False
