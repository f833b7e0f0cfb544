"""The rules for shared tables are sound whatever their arguments, by enumeration and in exact fractions."""

import itertools
import math
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from messagepassing import Budget, Model, from_image
from polytope.proof.certificate import Certificate, Line
from polytope.proof.checking import certify, check
from polytope.proof.derivation import RULES, Rejected
from polytope.proof.fields import pose_field
from polytope.proof.questions import Question
from polytope.proof.rules.entropy import CERTAIN
from polytope.proof.rules.field_beliefs import (
    deepest,
    field_average,
    field_localise,
    field_score,
    suits_boxes,
)
from polytope.proof.rules.field_duals import (
    field_dual,
    field_focus,
    field_round_down,
    has_whole_scores,
    write_out,
)
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import fix
from polytope.proof.rules.splits import meet
from polytope.proof.verdict import conclude, pose
from tests import reference
from tests.polytope.proof.recipes_fields import FIELD_RULES
from tests.proving import certificate_of


def random_field(rng):
    """A model and evidence with all that a field must bring to normal form."""
    count, log = int(rng.integers(3, 7)), bool(rng.random() < 0.75)
    cardinalities = rng.integers(1, 4, count) if rng.random() < 0.4 else np.full(count, rng.integers(2, 4))
    cardinalities[1] = cardinalities[0]
    zeros, size = rng.choice([0, 0, 0.15]), rng.choice([0.2, 1, 3])

    def table(*shape):
        logs = size * (rng.normal(size=shape) if rng.random() < 0.5 else rng.integers(-1, 2, shape))
        logs = np.where(rng.random(shape) < zeros, -np.inf, logs)
        return logs if log else np.exp(logs)

    items = [([[0], [1]], table(cardinalities[0])), ((), 0.5)]
    items += [([v], table(cardinalities[v])) for v in rng.integers(count, size=count)]
    pairs = np.array(list(itertools.permutations(range(count), 2)))
    if rng.random() < 0.6:
        pairs = pairs[(pairs[:, 0] < pairs[:, 1]) == (pairs.sum(axis=1) % 2 == 0)]
    for shape in np.unique(cardinalities[pairs], axis=0):
        fitting = pairs[(cardinalities[pairs] == shape).all(axis=1)]
        for scopes in np.array_split(fitting[rng.random(len(fitting)) < 0.7], 2):
            scales = rng.choice([0, 0.1, 1, 1.7, 0.3 if zeros else -1], len(scopes))
            forms = [
                (scopes, table(len(scopes), *shape)),
                (scopes, table(*shape)),
                (scopes, table(*shape), scales),
            ]
            items.append(forms[rng.integers(3 if log else 2)])
    evidence = {v: int(rng.integers(cardinalities[v])) for v in range(count) if rng.random() < 0.15}
    return Model.from_tables(cardinalities, items, log=log), evidence


def posed(model, task, evidence=()):
    return pose_field(model, Question(task, tuple(sorted(dict(evidence).items()))), Budget(), pose)


def random_bounds(problem, rng):
    field, counts = problem.high, problem.layout.cardinalities
    messages = rng.choice([0, 0.3, 2, 1e17]) * rng.normal(size=len(field.edges) * field.label_count)
    yield from (field_dual(problem), field_dual(problem, messages), factorwise(write_out(problem)))
    yield field_score(problem, rng.integers(counts))
    if problem.maximised.all():
        if has_whole_scores(problem):
            yield field_round_down(problem, field_dual(problem, messages))
        kept = rng.random(len(counts)) < 0.5
        kept[rng.integers(len(counts))] = True
        yield factorwise(field_focus(problem, messages, kept))
        return
    weights = rng.random(field.unary.shape) * problem.states()
    yield field_average(
        problem, rng.multinomial(CERTAIN, weights / weights.sum(axis=1, keepdims=True)).ravel()
    )
    if suits_boxes(field):
        yield from (field_localise(problem, depth) for depth in range(1, deepest(field) + 1))


def assert_true(model, verdict):
    evidence = dict(verdict.evidence)
    truth = reference.value(model, range(len(model.cardinalities)) if verdict.task == "map" else (), evidence)
    assert verdict.lower - 1e-11 <= truth <= verdict.upper + 1e-11
    if verdict.assignment:
        assert reference.joint(model, evidence)[verdict.assignment] >= verdict.lower - 1e-11
    if verdict.marginals and truth > -math.inf:
        exact = np.concatenate(reference.marginals(model, evidence))
        assert np.all(np.concatenate(verdict.marginals.lower) <= exact + 1e-12)
        assert np.all(np.concatenate(verdict.marginals.upper) >= exact - 1e-12)


def damaged(line, rng):
    arguments = dict(line.arguments)
    for name, value in line.arguments.items():
        array = np.array(np.array(value) * np.int64(1))  # packed integers may be narrow
        if array.size:
            array.flat[rng.integers(array.size)] = rng.choice([-1, 0, 1, 2, 4, 2**40])
        arguments[name] = [array, array.ravel()[1:], np.roll(array, 1), value][rng.integers(4)]
    rule = (
        rng.choice(["factorwise", "compact", "field_dual", "write_out"]) if rng.random() < 0.2 else line.rule
    )
    premises = tuple(int(rng.integers(p + 1)) for p in line.premises) if rng.random() < 0.3 else line.premises
    return line._replace(rule=str(rule), arguments=arguments, premises=premises)


@settings(max_examples=len(reference.cases(80, 3000)), deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from(["map", "mar"]))
def test_random_and_damaged_steps_prove_nothing_false(seed, task):
    rng = np.random.default_rng(seed)
    model, evidence = random_field(rng)
    problem = posed(model, task, evidence)
    best = meet(problem, *random_bounds(problem, rng))
    verdict = conclude(model, Question(task, tuple(sorted(evidence.items()))), best.interval)
    certificate = Certificate.from_bytes(certify(model, verdict, best).to_bytes())
    assert_true(model, check(model, certificate))
    for index, line in enumerate(certificate.steps):
        steps = (*certificate.steps[:index], damaged(line, rng), *certificate.steps[index + 1 :])
        question = Question(rng.choice(["map", "pr", "mar"]).item(), certificate.question.evidence)
        changed = {"question": question} if rng.random() < 0.2 else {}
        with suppress(Rejected):
            assert_true(
                model,
                check(model, replace(certificate, lower=-math.inf, upper=math.inf, steps=steps, **changed)),
            )


@pytest.mark.parametrize("seed", reference.cases(20, 500))
def test_the_dual_is_never_below_its_value_in_fractions(seed):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(3, 3)) if seed % 2 else 0.1 * np.eye(3)
    model = from_image(rng.normal(size=(2, 3, 3)), table, [rng.normal(size=(1, 3)), 0.7])
    messages = 10.0 ** rng.integers(-3, 17) * rng.normal(size=(7, 3))
    exact = np.vectorize(Fraction, otypes=[object])
    own = [exact(factor.log_table) for factor in model.factors[:6]]
    for ((first, second), logs), message in zip(model.factors[6:], exact(messages), strict=True):
        own[first] += message
        own[second] += (exact(logs) - message[:, None]).max(axis=0)
    dual, upper = sum(map(max, own)), field_dual(posed(model, "map"), messages.ravel()).upper
    assert dual <= upper <= dual + 1e-12 * (1 + abs(messages).max())


def test_the_sum_is_exact_on_a_chain_with_the_right_messages():
    unary, table = np.random.default_rng(0).normal(size=(2, 3)), np.arange(9).reshape(3, 3) / 7
    model = from_image(unary, table, [1.0])
    assert field_dual(posed(model, "pr"), -unary[0]).upper == pytest.approx(reference.value(model), abs=1e-12)


def test_only_whole_scores_are_rounded_down():
    unary = np.zeros((2, 2, 2))
    whole = posed(from_image(unary, np.eye(2), [1, 2]), "map")
    assert field_round_down(whole, field_dual(whole, [0.1] + [0] * 7)).upper == 6
    for model, task in [
        (from_image(unary, np.eye(2), [1, 0.5]), "map"),
        (from_image(unary + 0.1, np.eye(2)), "map"),
        (from_image(unary, np.eye(2) / 3), "map"),
        (from_image(unary, np.eye(2)), "pr"),
    ]:
        problem = posed(model, task)
        with pytest.raises(Rejected, match="whole"):
            field_round_down(problem, field_dual(problem))


def test_each_kind_of_rule_rejects_the_other_kind_of_problem():
    model = from_image(np.zeros((2, 2)), np.eye(2), [1.0])
    with pytest.raises(Rejected, match="written out"):
        fix(posed(model, "map"), [0, 0])
    with pytest.raises(Rejected, match="shared tables"):
        field_dual(write_out(posed(model, "map")))
    with pytest.raises(Rejected, match="depth"):
        field_localise(posed(Model.from_tables([2, 2], [([[0, 1], [1, 0]], 1 + np.eye(2))]), "mar"), 3)


def test_a_check_gives_a_field_to_no_rule_for_flat_tables():
    """`branch`, `condition` and `mixture` read only the layout, which shows none of a field's edges."""
    model = from_image(np.zeros((2, 2)), np.eye(2), [1.0])
    bound = field_dual(posed(model, "pr"))
    certificate = certificate_of(model, Question("pr"), bound)
    arguments = {
        "branch": {"factor": 0, "labels": [0, 1]},
        "condition": {"variable": 0},
        "mixture": {"shares": [1], "members": []},
    }
    for rule in RULES.keys() - FIELD_RULES - {"meet", "inherit"}:
        steps = (*certificate.steps, Line(rule, (0,), arguments.get(rule, {})), *certificate.steps)
        with pytest.raises(Rejected, match="written out"):
            check(model, replace(certificate, steps=steps))


def extreme_field(rng, whole=False):
    """A triangle with a tail, whose entries are tiny, huge, or huge and nearly equal."""
    labels = int(rng.integers(1, 4))

    def table(sizes, *shape):
        logs = rng.choice(sizes) * rng.uniform(-1, 1, shape) + rng.choice([0, 0, 0, -1e9, 1e15])
        return np.round(logs) if whole else logs

    edges = np.array([[0, 1], [2, 1], [0, 2], [3, 2], [1, 0]])[rng.random(5) < [0.9, 0.9, 0.9, 0.7, 0.2]]
    scales = rng.choice([-1, 0, 1, 3] if whole else [-1, 0, 0.3, 1], len(edges))
    items = [(edges, table([1e-310, 1e-9, 2, 40, 299], labels, labels), scales)]
    for variables in ([0, 1, 2, 3], rng.integers(4, size=rng.integers(3))):
        unary = table([1e-310, 1, 40, 800], len(variables), labels)
        items.append(
            (np.reshape(variables, (-1, 1)), np.where(rng.random(unary.shape) < 0.05, -np.inf, unary))
        )
    return Model.from_tables([labels] * 4, items, log=True)


def exact_scores(model):
    """Call it where decimals have enough digits to add any doubles exactly."""
    scores = np.empty(model.cardinalities, object)
    for states in np.ndindex(scores.shape):
        entries = (logs[tuple(states[v] for v in scope)] for scope, logs in model.factors)
        scores[states] = sum(map(Decimal, entries))
    return scores


@pytest.mark.parametrize("seed", reference.cases(30, 1500))
def test_maxima_of_extreme_entries_hold_with_no_tolerance(seed):
    rng = np.random.default_rng(seed)
    model = extreme_field(rng, whole=seed % 2)
    problem = posed(model, "map")
    best = meet(problem, *random_bounds(problem, rng))
    with localcontext(prec=1200):
        assert Decimal(best.lower) <= exact_scores(model).max() <= Decimal(best.upper)


@pytest.mark.parametrize("seed", reference.cases(30, 1500))
def test_sums_of_extreme_entries_hold_with_no_tolerance(seed):
    rng = np.random.default_rng(seed)
    model = extreme_field(rng)
    problem = posed(model, "mar")
    best = meet(problem, *random_bounds(problem, rng))
    with localcontext(prec=1200):
        scores = exact_scores(model)
        if (top := scores.max()).is_infinite():
            assert best.lower == -math.inf
            return
        lower, upper, scores = Decimal(best.lower) - top, Decimal(best.upper) - top, scores - top
    with localcontext(prec=60):
        weights = np.exp(scores)
        assert lower <= weights.sum().ln() <= upper
        rows = [np.moveaxis(weights, v, 0).reshape(len(weights), -1).sum(axis=1) for v in range(4)]
        marginals = np.concatenate([row / row.sum() for row in rows])
    lows, highs = best.interval.marginals or (0.0, 1.0)
    assert np.all((lows <= marginals) & (marginals <= highs))
