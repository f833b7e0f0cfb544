"""Further questions: what their certificates prove is true in exact fractions, damaged or not."""

import itertools
import json
import math
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from messagepassing import Budget, Model, generators
from messagepassing.mini_buckets.plans import plan_buckets
from polytope import Certificate, Rejected, check, solve
from polytope.proof.certificate import Line
from polytope.proof.questions import Question
from polytope.proof.rules.barren import drop_barren
from polytope.proof.rules.factor_marginals import EveryFactor, report_entries
from polytope.proof.rules.maxima import dominate
from polytope.proof.rules.queries import MarginalQuery
from polytope.proof.rules.ranking import Top, list_assignments, rank
from polytope.proof.rules.reductions import compact
from polytope.proof.rules.shifts import propagate
from polytope.proof.rules.splits import meet
from polytope.proof.verdict import conclude, pose
from polytope.provers.mini_buckets.rounds import checked
from tests import reference
from tests.polytope.proof import recipes
from tests.polytope.proof.recipes_sums import contracted
from tests.proving import certificate_of, rechecked

HOSTILE = st.sampled_from([-1, 0, 1, 2, 3, 2**53, 0.5, 1e150, 5e-324, True, "1", "compact", "eliminate"])


def weights_of(model, verdict):
    """The exact weight of each assignment under the question that the verdict states."""
    weights, entries = {}, [Fraction(entry) for entry in model.entries]
    for x in itertools.product(*map(range, model.cardinalities)):
        terms = [entries[entry] for entry in model.layout.selected_entries(np.array(x))]
        terms += [Fraction(vector[x[v]]) for v, vector in (verdict.likelihood or {}).items()]
        weights[x] = math.prod(terms, start=Fraction(all(x[v] == state for v, state in verdict.evidence)))
    return weights


def assert_true(model, verdict):
    weights = weights_of(model, verdict)
    total = sum(weights.values())
    assert reference.encloses(
        verdict.lower, verdict.upper, max(weights.values()) if verdict.task == "map" else total
    )
    for marginal in (*(verdict.queried or ()), *(verdict.factor_bounds or ())) if total else ():
        sums = dict.fromkeys(np.ndindex(marginal.lower.shape), 0)
        for x, weight in weights.items():
            sums[tuple(x[v] for v in marginal.variables)] += weight
        assert all(
            Fraction(marginal.lower[s]) <= sums[s] / total <= Fraction(marginal.upper[s]) for s in sums
        )
    if verdict.ranking is not None:
        for each in verdict.ranking:
            assert reference.encloses(each.lower, each.upper, weights.pop(each.assignment))
        assert reference.encloses(
            -math.inf, verdict.ranking.rest_upper, max(weights.values(), default=Fraction())
        )


def ranked(root, reduced, rng):
    """By mini-buckets of any size and a beam of any width, so that the bounds are often loose."""
    plan = plan_buckets(
        reduced.layout, rng.permutation(reduced.layout.variable_count), rng.choice([2, 99]), Budget()
    )
    result = rank(
        root, reduced, checked(reduced, plan), rng.choice([1, 3, 50]), rng.choice([None, None, 0.0])
    )
    found = [reduced.assignment_in(root, hint) for hint in result.hints]
    listed = [x for x in found if root.graph.score(x) > -math.inf and rng.random() < 0.8][
        : root.term(Top).count
    ]
    return meet(root, result, *([list_assignments(root, len(listed), np.ravel(listed))] if listed else []))


@cache
def random_certificate(seed):
    rng, model = np.random.default_rng(seed), reference.random_model(seed, variables=4)
    count = len(model.cardinalities)
    keywords = {"likelihood": {0: rng.choice([0, 0.3, 1, 7], model.cardinalities[0])}}
    keywords["evidence"] = {count - 1: 0} if rng.random() < 0.3 else {}
    if seed % 4 == 0:
        return model, solve(
            model, "mar", query=[tuple(rng.permutation(count)[:2]), 0], **keywords
        ).certificate
    if seed % 4 == 1:
        return model, solve(model, "mar", factor_marginals=True, **keywords).certificate
    if seed % 8 == 2:
        return model, solve(model, top=3, **keywords).certificate
    question = Question("map", terms=(Top(int(rng.integers(1, 5))),))
    root = reduced = pose(model, question, Budget())
    for step in rng.choice([recipes.shifted, recipes.pruned, recipes.widened], rng.integers(3)):
        reduced = step(reduced, rng)
    if (small := compact(reduced)).layout.variable_count:
        reduced = small
    bound = ranked(root, reduced, rng)
    return model, certificate_of(model, question, bound)


@pytest.mark.parametrize("seed", reference.cases(60, 3000))
def test_what_is_proved_holds_exactly(seed):
    model, certificate = random_certificate(seed)
    assert_true(model, rechecked(model, certificate))


def places(value):
    """Each (container, key) that holds a scalar."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from places(item) if isinstance(item, dict | list) else [(value, key)]


@settings(max_examples=len(reference.cases(200, 6000)), derandomize=True, deadline=None)
@given(st.integers(0, 39), st.data())
def test_a_damaged_certificate_is_rejected_or_true(seed, data):
    model, certificate = random_certificate(seed)
    fields = json.loads(certificate.to_bytes()) | {"lower": "-inf", "upper": "inf"}
    parts = [fields["steps"], fields["evidence"], *(fields[term.KEY] for term in certificate.question.terms)]
    holder, key = data.draw(st.sampled_from(list(places(parts))))
    holder[key] = data.draw(HOSTILE)
    try:
        assert_true(model, check(model, Certificate.from_bytes(json.dumps(fields).encode())))
    except Rejected:
        return


def test_a_ranking_rejects_what_could_hide_an_assignment():
    model, rng = Model.from_tables([2, 2], [([0], [1, 2]), ([1], [1, 3])]), np.random.default_rng(0)
    question = Question("map", terms=(Top(2),))
    root = pose(model, question, Budget())
    with pytest.raises(Rejected, match="lose or merge"):
        ranked(root, dominate(root, [0], [1]), rng)
    with pytest.raises(Rejected, match="lose or merge"):
        ranked(root, pose(model, question, Budget()), rng)
    with pytest.raises(Rejected, match="listed twice"):
        list_assignments(root, 2, [1, 1, 1, 1])
    mixed = meet(root, list_assignments(root, 1, [1, 0]), list_assignments(root, 1, [0, 1]))
    with pytest.raises(Rejected, match="differ"):
        conclude(model, question, mixed.interval)


def test_entries_are_reported_only_from_the_same_problem():
    root = pose(generators.chain(3), Question("mar", terms=(EveryFactor(),)), Budget())
    rng, same = np.random.default_rng(0), propagate(root, 1)
    other = drop_barren(root, [3])
    with pytest.raises(Rejected, match="not from propagate"):
        report_entries(root, other, contracted(other, rng))
    with pytest.raises(Rejected, match="no marginals of that"):
        report_entries(root, same, contracted(other, rng))


@pytest.mark.parametrize(
    ("slots", "cause"),
    [([4], "another coupling"), ([5, 3], "another coupling"), ([3, 4], "twice"), ([0], "own table")],
)
def test_only_a_leaf_is_barren(slots, cause):
    with pytest.raises(Rejected, match=cause):
        drop_barren(pose(generators.chain(3), Question("mar"), Budget()), slots)


def test_a_short_term_cannot_ask_for_a_verdict_beyond_the_memory_limit():
    model = Model.from_tables([10_000], [])
    question = Question("mar", terms=(MarginalQuery.of([[0]] * 10_000),))
    certificate = Certificate(model.digest, question, -math.inf, math.inf, (Line("factorwise", (0,), {}),))
    with pytest.raises(Rejected, match="the header"):
        check(model, certificate, memory="100MB")
