"""Each further question against enumeration, on random models with zeros and ties."""

import json
import math

import numpy as np
import pytest

from messagepassing import InputError, Model
from messagepassing.likelihoods import weighted
from polytope import Certificate, Rejected, check, solve
from tests import reference

SLACK = 1e-11  # the error of the reference, which works in floating point
WEATHER = Model.from_tables(
    [2, 2, 3],
    [([0], [0.8, 0.2]), ([0, 1], [[0.9, 0.1], [0.2, 0.8]]), ([1, 2], [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])],
    variable_names=["rain", "wet", "mood"],
    state_names=[["no", "yes"], ["dry", "wet"], ["good", "fair", "poor"]],
)


def drawn(seed):
    """A model, evidence and likelihoods, with θ(x) under both."""
    rng, model = np.random.default_rng([seed, 1]), reference.random_model(seed)
    if seed % 3 == 0:
        model = Model(model.layout, model.log_entries, True)
    counts = list(enumerate(model.cardinalities))
    evidence = {v: int(rng.integers(count)) for v, count in counts if rng.random() < 0.15}
    choices = [0, 0.1, 0.5, 0.5, 1, 1, 3]
    likelihood = {v: rng.choice(choices, count) for v, count in counts if rng.random() < 0.25}
    theta = reference.joint(model, evidence)
    for variable, weights in likelihood.items():
        with np.errstate(divide="ignore"):
            theta = theta + np.log(weights)[np.indices(theta.shape)[variable]]
    return rng, model, {"evidence": evidence, "likelihood": likelihood}, theta


def probabilities(theta, scope):
    weights = np.exp(theta - theta.max())
    return np.einsum(weights / weights.sum(), range(theta.ndim), list(scope))


def rechecked(model, solution):
    return check(model, Certificate.from_bytes(solution.certificate.to_bytes()))


def assert_holds(result, truth):
    assert np.shape(result.lower) == np.shape(result.upper) == np.shape(truth)
    slack = SLACK * (1 + np.abs(np.nan_to_num(truth, neginf=0)))
    assert np.all(result.lower - slack <= truth)
    assert np.all(truth <= result.upper + slack)


@pytest.mark.parametrize("seed", reference.cases(30, 2000))
def test_chosen_and_joint_marginals_agree_with_enumeration(seed):
    rng, model, given, theta = drawn(seed)
    scopes = [tuple(rng.permutation(theta.ndim)[: rng.integers(1, 4)].tolist()) for _ in range(3)]
    solution = solve(model, "mar", query=scopes, **given)
    for result in (solution, rechecked(model, solution)):
        assert result.status == ("solved" if theta.max() > -math.inf else "infeasible")
        assert_holds(result, np.logaddexp.reduce(theta.ravel()))
        for scope in scopes if result.status == "solved" else ():
            assert_holds(result.marginal(*scope), probabilities(theta, scope))
            assert_holds(result.marginal(*scope[::-1]), probabilities(theta, scope[::-1]))
            assert solution.marginal(*scope).estimate == pytest.approx(probabilities(theta, scope), abs=1e-6)


@pytest.mark.parametrize("seed", reference.cases(20, 2000))
def test_a_likelihood_weighs_every_task(seed):
    _, model, given, theta = drawn(seed)
    summed = np.logaddexp.reduce(theta.reshape(len(theta), -1), axis=1)
    for task, truth in {"map": theta.max(), "pr": np.logaddexp.reduce(summed), "mmap": summed.max()}.items():
        solution = solve(model, task, query=[0] if task == "mmap" else None, **given)
        verdict = rechecked(model, solution)
        assert verdict.status != "bounded"
        assert_holds(verdict, truth)
        assert (verdict.likelihood or {}).keys() == given["likelihood"].keys()


def test_a_certificate_is_bound_to_the_users_model_and_states_the_likelihood():
    likelihood = {"wet": {"wet": 0.75, "dry": 0.25}}
    for solution in (solve(WEATHER, "pr", likelihood=likelihood), solve(weighted(WEATHER, likelihood), "pr")):
        fields = json.loads(solution.certificate.to_bytes())
        assert fields["model"] == WEATHER.digest
        assert fields["likelihood"] == {"variables": [1], "weights": [0.25, 0.75]}
        assert_holds(rechecked(WEATHER, solution), math.log(0.76 * 0.25 + 0.24 * 0.75))
    fields["likelihood"]["weights"] = [0.75, 0.25]
    with pytest.raises(Rejected, match="claims"):
        check(WEATHER, Certificate.from_bytes(json.dumps(fields).encode()))


def test_an_assignment_by_name_can_be_given_back_as_evidence():
    solution = solve(WEATHER, evidence={"mood": "poor"})
    assert solution.named_assignment == {"rain": "yes", "wet": "wet", "mood": "poor"}
    assert solve(WEATHER, "pr", evidence=solution.named_assignment).upper == pytest.approx(solution.lower)
    assert solve(WEATHER, "mmap", query=["wet"]).named_assignment == {"wet": "dry"}


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"likelihood": {"wet": [1, 2, 3]}}, "needs 2 weights"),
        ({"likelihood": {"wet": [1, -1]}}, "between 0 and"),
        ({"likelihood": {"wet": [1, math.nan]}}, "between 0 and"),
        ({"likelihood": {"wet": "dry"}}, "must list numbers"),
        ({"likelihood": {"wet": {"dry": 1}}}, "each of the 2 states"),
        ({"likelihood": {"wet": [1, 1], "WET": [1, 2]}}, "given twice"),
        ({"likelihood": {"snow": [1, 1]}}, "no variable snow"),
        ({"likelihood": [0.5, 0.5]}, "must map variables"),
        ({"query": []}, "at least one variable"),
        ({"query": [("wet", "wet")]}, "twice"),
    ],
)
def test_a_bad_question_is_refused(keywords, cause):
    with pytest.raises(InputError, match=cause):
        solve(WEATHER, "mar", **keywords)


def test_a_marginal_that_was_not_asked_for_is_refused():
    with pytest.raises(InputError, match="not asked for"):
        solve(WEATHER, "mar", query=["rain"]).marginal("mood")
    with pytest.raises(InputError, match="not asked for"):
        solve(WEATHER, "mar").marginal("rain", "mood")
