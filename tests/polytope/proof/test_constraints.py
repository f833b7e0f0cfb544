"""The term `constraints` and its rule, against enumeration in exact fractions."""

import itertools
import json
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from messagepassing import Budget, Model
from polytope.proof.certificate import Certificate
from polytope.proof.checking import check
from polytope.proof.derivation import Rejected
from polytope.proof.questions import Question
from polytope.proof.rules.constraints import LinearConstraints, price_constraints
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import fix
from polytope.proof.rules.splits import inherit, meet
from polytope.proof.verdict import conclude, pose
from tests import reference
from tests.proving import certificate_of

PAIR = Model.from_tables([2, 2], [((0, 1), [[0, 1], [2, 5]])], log=True)
NOT_BOTH = LinearConstraints([0.0], [False], [1], [1.0], [2], [0, 1], [1, 1])


def meets(term, x):
    slots = iter(zip(term.variables, term.states, strict=True))
    events = [[x[v] == state for v, state in itertools.islice(slots, arity)] for arity in term.arities]
    values = iter(Fraction(c) * all(event) for c, event in zip(term.coefficients, events, strict=True))
    sides = [sum(itertools.islice(values, length)) for length in term.lengths]
    rows = zip(sides, map(Fraction, term.limits), term.equal, strict=True)
    return all(side == limit if equal else side <= limit for side, limit, equal in rows)


def constrained_weight(model, question):
    weights = [
        math.prod(Fraction(model.entries[e]) for e in model.layout.selected_entries(np.array(x)))
        for x in itertools.product(*map(range, model.cardinalities))
        if all(meets(term, x) for term in question.terms)
    ]
    return Fraction(max(weights, default=0) if question.task == "map" else sum(weights))


def random_certificate(seed):
    rng = np.random.default_rng(seed)
    model = reference.random_model(seed, variables=4)
    counts, lengths = model.cardinalities, rng.integers(4, size=rng.integers(1, 4))
    scopes = [np.unique(rng.integers(len(counts), size=rng.integers(1, 4))) for _ in range(lengths.sum())]
    variables = np.concatenate([np.zeros(0, int), *scopes])
    unit, equal = rng.choice([1, 0.1, 1e-200, 1e40]), rng.random(len(lengths)) < 0.3
    limits, coefficients = (unit * rng.integers(-1, 3, count) for count in (len(lengths), len(scopes)))
    arities, states = list(map(len, scopes)), rng.integers(counts[variables])
    term = LinearConstraints(limits, equal, lengths, coefficients, arities, variables, states)
    question = Question(["map", "pr"][seed % 2], terms=(term,))
    root = pose(model, question, Budget())
    multipliers = rng.normal(size=len(lengths)) * rng.choice([1, 1e4])
    priced = price_constraints(root, np.where(equal, multipliers, abs(multipliers)))
    bound = meet(root, factorwise(priced), factorwise(fix(root, rng.integers(counts))))
    return model, certificate_of(model, question, bound)


def assert_true(model, certificate):
    verdict = check(model, certificate)
    assert reference.encloses(verdict.lower, verdict.upper, constrained_weight(model, certificate.question))
    if verdict.assignment is not None:
        assert all(meets(term, verdict.assignment) for term in certificate.question.terms)


@pytest.mark.parametrize("seed", reference.cases(40, 2000))
def test_any_multipliers_prove_a_true_interval(seed):
    model, certificate = random_certificate(seed)
    assert_true(model, Certificate.from_bytes(certificate.to_bytes()))


@settings(max_examples=len(reference.cases(100, 3000)), derandomize=True, deadline=None)
@given(st.integers(0, 200), st.data())
def test_a_damaged_certificate_is_rejected_or_true(seed, data):
    model, certificate = random_certificate(seed)
    fields = json.loads(certificate.to_bytes()) | {"lower": "-inf", "upper": "inf", "claims": {}}
    holder = data.draw(st.sampled_from([fields["constraints"], fields["steps"][0]["arguments"]]))
    name = data.draw(st.sampled_from(sorted(holder)))
    values = holder[name] if isinstance(holder[name], list) else []
    place = data.draw(st.integers(0, len(values)))
    hostile = st.sampled_from([-1, 0, 1, 2, 2**53, -0.5, 1e150, -1e150, 5e-324, True, "1"])
    holder[name] = [*values[:place], *data.draw(st.lists(hostile, max_size=1)), *values[place + 1 :]]
    try:
        assert_true(model, Certificate.from_bytes(json.dumps(fields).encode()))
    except Rejected:
        return


def test_a_witness_that_breaks_a_constraint_proves_nothing():
    question = Question("map", terms=(NOT_BOTH,))
    root = pose(PAIR, question, Budget())
    upper = factorwise(price_constraints(root, [3.0]))
    broken, met = (meet(root, upper, factorwise(fix(root, x))) for x in ([1, 1], [1, 0]))
    assert conclude(PAIR, question, broken.interval).lower == -math.inf
    assert conclude(PAIR, question, broken.interval).status == "bounded"
    assert conclude(PAIR, question, met.interval).status == "solved"


def test_a_priced_bound_is_no_bound_on_the_plain_model():
    question = Question("map", terms=(NOT_BOTH,))
    root = pose(PAIR, question, Budget())
    priced = price_constraints(root, [3.0])
    bound = meet(root, factorwise(priced))
    assert bound.upper == math.inf
    with pytest.raises(Rejected, match="may have raised"):
        inherit(priced, factorwise(root))
    certificate = certificate_of(PAIR, question, bound)
    with pytest.raises(Rejected, match="another term"):
        check(PAIR, replace(certificate, question=Question("map")))
    with pytest.raises(Rejected, match="map or pr"):
        check(PAIR, replace(certificate, question=replace(question, task="mar")))
    with pytest.raises(Rejected, match="negative"):
        price_constraints(root, [-1.0])


def test_a_summand_is_no_wider_than_a_coupling():
    wide = LinearConstraints([0.0], [False], [1], [1.0], [61], list(range(61)), [0] * 61)
    with pytest.raises(Rejected, match="too many variables"):
        pose(Model.from_tables([2] * 61, []), Question("map", terms=(wide,)), Budget())
