"""`prepare`, and the term for unary potentials."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import polytope
from messagepassing import InputError, Model, generators
from messagepassing.factors import Parity
from polytope.provers import shared_plan, tuning
from tests import reference
from tests.polytope.proof import recipes
from tests.proving import rechecked


def with_factors(model, vectors):
    tables = [*model.factors, *(((variable,), logs) for variable, logs in vectors)]
    return Model.from_tables(model.cardinalities, tables, log=True)


def assert_agrees(model, solution):
    """With enumeration in floating point, on a model that holds every potential."""
    evidence, count = dict(solution.evidence), len(model.cardinalities)
    maximised = range(count) if solution.task == "map" else solution.query or ()
    value = reference.value(model, maximised, evidence)
    assert solution.status == ("solved" if value > -np.inf else "infeasible")
    assert (solution.lower, solution.upper) == pytest.approx((value, value), abs=1e-8)
    if solution.assignment is not None:
        chosen = {variable: solution.assignment[variable] for variable in maximised}
        assert reference.value(model, (), evidence | chosen) == pytest.approx(value, abs=1e-8)
    if solution.marginals:
        for variable, truth in enumerate(reference.marginals(model, evidence)):
            found = solution.marginal(variable)
            assert np.allclose([found.lower, found.estimate, found.upper], truth, rtol=0, atol=1e-8)


def test_changing_evidence_holds_in_exact_arithmetic():
    for seed in reference.cases(12, 700):
        model, rng = reference.random_model(seed), np.random.default_rng(seed)
        prepared, first = polytope.prepare(model), recipes.random_question(model, rng)
        for _ in range(3):
            evidence = recipes.random_question(model, rng).evidence
            solution = prepared.solve(first.task, evidence=evidence, query=first.query)
            assert solution.status == polytope.check(model, solution.certificate).status != "bounded"
            recipes.assert_true(model, solution)


def test_potentials_and_likelihoods_are_in_the_answer_and_in_its_certificate():
    for seed in reference.cases(40, 2000):
        model, rng = reference.random_model(seed), np.random.default_rng(seed)
        question = recipes.random_question(model, rng)
        unary = [np.where(rng.random(k) < 0.1, -np.inf, rng.normal(size=k)) for k in model.cardinalities]
        weights = rng.random(model.cardinalities[0])
        asked = {
            "evidence": question.evidence,
            "query": question.query,
            "unary": unary,
            "likelihood": {0: weights},
        }
        solution = polytope.prepare(model).solve(question.task, **asked)
        verdict = rechecked(model, solution.certificate)
        whole = with_factors(model, [*enumerate(unary), (0, np.log(weights))])
        assert_agrees(whole, solution)
        assert_agrees(whole, polytope.solve(model, question.task, **asked))
        assert (verdict.status, verdict.upper) == (solution.status, pytest.approx(solution.upper, abs=1e-8))
        assert all(map(np.array_equal, verdict.unary, unary))


def test_a_loop_plans_once(monkeypatch):
    plans, order = [], shared_plan.min_fill_order
    monkeypatch.setattr(shared_plan, "min_fill_order", lambda *given: plans.append(1) or order(*given))
    prepared = polytope.prepare(generators.chain(6, states=3))
    for state in range(3):
        assert prepared.solve(evidence={2: state}, unary={0: [0, state, 0]}).assignment[2] == state
    assert len(plans) == 1


def test_a_joint_marginal():
    model, unary = generators.grid(2, states=3), np.arange(12.0).reshape(4, 3) / 7
    solution = polytope.prepare(model).solve("mar", query=[(3, 0)], evidence={1: 2}, unary=unary)
    weights = np.exp(reference.joint(with_factors(model, enumerate(unary)), {1: 2}))
    assert np.allclose(solution.marginal(0, 3).lower, weights.sum(axis=(1, 2)) / weights.sum())
    assert polytope.check(model, pickle.loads(pickle.dumps(solution)).certificate).status == "solved"


@pytest.mark.parametrize("task", ["map", "mar"])
def test_syndromes_of_a_structured_model(task):
    priors = [((bit,), [0.9, 0.1 + bit / 100]) for bit in range(9)]
    model = Model.from_tables([2] * 11, [*priors, Parity([*range(8), 9]), Parity([*range(2, 9), 10])])
    prepared = polytope.prepare(model)
    for first, second in np.ndindex(2, 2):
        assert_agrees(model, prepared.solve(task, evidence={9: first, 10: second}))


@pytest.mark.parametrize("task", ["map", "mar"])
def test_a_model_too_wide_for_a_plan_is_still_solved(monkeypatch, task):
    monkeypatch.setattr(tuning, "PLANNED_ENTRIES", 4)
    model, unary = generators.grid(3), np.eye(9, 2)
    prepared = polytope.prepare(model)
    for state in range(2):
        solution = prepared.solve(task, evidence={4: state}, unary=unary)
        assert_agrees(with_factors(model, enumerate(unary)), solution)
        assert polytope.check(model, solution.certificate).upper == solution.upper


@pytest.mark.parametrize(
    ("unary", "message"),
    [
        (np.zeros((2, 2)), "a vector for each of the 3"),
        (np.zeros((3, 3)), "variable 0 needs 2 numbers"),
        (np.zeros(3), "variable 0 needs 2 numbers"),
        ({1: [0, np.nan]}, "variable 1: a log-weight"),
        ({1: [0, np.inf]}, "variable 1: a log-weight"),
        ({1: ["a", "b"]}, "variable 1: its vector must be an array of real numbers"),
        ({7: [0, 0]}, "no variable 7"),
    ],
)
def test_bad_potentials_are_refused(unary, message):
    with pytest.raises(InputError, match=f"unary: .*{message}"):
        polytope.prepare(generators.chain(3)).solve(unary=unary)


@pytest.mark.parametrize(
    "change",
    [
        {"logs": [0] * 5},
        {"logs": [9] * 6},
        {"logs": [1e200] * 6},
        {"zeros": [6]},
        {"zeros": [-1]},
        {"zeros": [0, 1]},
    ],
)
def test_a_certificate_does_not_hold_for_other_potentials(change):
    model = generators.chain(3)
    fields = json.loads(polytope.solve(model, unary=np.ones((3, 2))).certificate.to_bytes())
    fields["unary"] |= change
    with pytest.raises(polytope.Rejected):
        polytope.check(model, polytope.Certificate.from_bytes(json.dumps(fields).encode()))


def test_potentials_that_name_their_states_are_read_by_name():
    model = Model.from_tables([2], [], variable_names=["Rain"], state_names=[["no", "yes"]])
    for vector in ({"yes": 9.0, "no": 0.0}, pd.Series({"yes": 9.0, "no": 0.0})):
        assert polytope.prepare(model).solve(unary={"Rain": vector}).named_assignment == {"Rain": "yes"}
    with pytest.raises(InputError, match="variable Rain: it must name each of the 2 states"):
        polytope.solve(model, unary={"Rain": {"yes": 1}})


@pytest.mark.parametrize("task", ["map", "pr", "mar"])
def test_a_model_with_no_variable(task):
    solution = polytope.prepare(Model.from_tables([], [((), 2.0)])).solve(task)
    assert solution.upper == pytest.approx(np.log(2))
