"""Each assertion passes a right answer, and fails a wrong one with its reason."""

import math
import shlex

import numpy as np
import pytest

import polytope
from messagepassing import generators, read
from messagepassing.formats import as_evidence, as_query
from polytope import testing
from polytope.testing import ZOO
from tests import reference

CHAIN, TRIANGLE = ZOO["asymmetric-chain"].model, ZOO["frustrated-triangle"].model
WEIGHTS, LOG_Z = np.exp(reference.joint(CHAIN)), reference.value(CHAIN)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYTOPE_FAILURES", str(tmp_path))


@pytest.mark.parametrize(
    ("assertion", "right", "wrong", "says"),
    [
        (testing.assert_map, [0, 1, 0], [1, 1, 0], r"best found: \(0, 1, 0\)"),
        (testing.assert_map, np.array([0, 1, 0]), None, "cannot be checked"),
        (testing.assert_map, {0: 0, 1: 1, 2: 0}, [0, 1, None], "no state to variable 2"),
        (testing.assert_marginal_map, {0: 0}, [1, None, None], "another assignment is better"),
        (testing.assert_log_z, LOG_Z, LOG_Z / math.log(10), "likely cause: log10"),
        (testing.assert_log_z, LOG_Z, math.nan, "NaN"),
        (testing.assert_bounds, LOG_Z - 1, LOG_Z + 1, "not at least"),
        (testing.assert_marginals, reference.marginals(CHAIN), np.full((3, 2), 0.5), r"P\(1=.\) is in"),
        (testing.assert_fixed_point, reference.marginals(CHAIN), np.full((3, 2), 0.5), "not stationary"),
    ],
)
def test_answers(assertion, right, wrong, says):
    assertion(CHAIN, right)
    with pytest.raises(AssertionError, match=says):
        assertion(CHAIN, wrong)


def test_undecided_never_passes():
    with pytest.raises(AssertionError, match="undecided"):
        testing.assert_marginals(generators.complete(60, field=0), np.full((60, 2), 0.5), time_limit=0.2)


def test_a_failure_saves_the_whole_question():
    with pytest.raises(AssertionError) as failure:
        testing.assert_value(CHAIN, 0, "mmap", query=[1], evidence={2: 1})
    model, _, evidence, _, query = shlex.split(str(failure.value).partition("saved as ")[2])
    assert read(model).digest == CHAIN.digest
    assert (as_evidence(CHAIN, evidence), as_query(CHAIN, query)) == ({2: 1}, (1,))


def test_evidence_is_read_once():
    testing.assert_log_z(CHAIN, reference.value(CHAIN, (), {2: 1}), evidence=zip([2], [1], strict=True))


def test_realisability():
    opposed = [(1 - np.eye(2)) / 2] * 3
    testing.assert_realisable(TRIANGLE, opposed, within="local")
    testing.assert_realisable(CHAIN, polytope.infer(CHAIN, "bp"))
    with pytest.raises(AssertionError, match="outside the cycle polytope"):
        testing.assert_realisable(TRIANGLE, opposed)


def gibbs(power=1.0, variables=3):
    def step(state, choose):
        v = choose(np.ones(variables))
        return (
            *state[:v],
            choose(WEIGHTS[(*state[:v], slice(None), *state[v + 1 :])] ** power),
            *state[v + 1 :],
        )

    return step


def sampled(step):
    return lambda state, rng: step(
        state, lambda weights: np.searchsorted(np.cumsum(weights), rng.random() * sum(weights))
    )


def test_samplers():
    testing.assert_kernel(CHAIN, gibbs(), reversible=True)
    testing.assert_sampler(CHAIN, sampled(gibbs()), samples=3000)
    with pytest.raises(AssertionError, match="one step changes the distribution"):
        testing.assert_kernel(CHAIN, gibbs(power=1.001))
    with pytest.raises(AssertionError, match="cannot reach"):
        testing.assert_kernel(CHAIN, gibbs(variables=2))
    with pytest.raises(AssertionError, match="do not fit"):
        testing.assert_sampler(CHAIN, sampled(gibbs(power=0)), samples=3000)
    with pytest.raises(AssertionError, match="never moved"):
        testing.assert_sampler(CHAIN, lambda state, rng: state, samples=3000)
    with pytest.raises(AssertionError, match="not among the states"):
        testing.assert_kernel(CHAIN, gibbs(), evidence={0: 1})
