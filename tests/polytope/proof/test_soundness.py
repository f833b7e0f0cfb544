"""No use of the rules, valid or damaged, proves anything false."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from threadpoolctl import threadpool_limits

from messagepassing.budget import Budget
from messagepassing.mini_buckets.plans import plan_buckets
from messagepassing.model import Model
from polytope.proof.certificate import Certificate
from polytope.proof.checking import check
from polytope.proof.derivation import RULES, Rejected
from polytope.proof.questions import Question
from polytope.proof.rules.search import search
from polytope.proof.rules.splits import meet
from polytope.proof.verdict import pose
from polytope.provers.mini_buckets.rounds import checked
from polytope.provers.partition import exact_sum
from tests import reference
from tests.polytope.proof import recipes
from tests.proving import certificate_of, rechecked

FUZZ = settings(derandomize=True, deadline=None, max_examples=len(reference.cases(300, 20_000)))
HOSTILE = [
    0,
    1,
    2,
    -1,
    -2,
    7,
    0.5,
    -0.5,
    1e-320,
    1e16,
    -1e16,
    1e149,
    1e308,
    2**62,
    math.nan,
    math.inf,
    -math.inf,
]


def case(seed):
    model = reference.random_model(seed)
    return model, *recipes.certified(model, np.random.default_rng(seed))


def test_random_proofs_are_true_and_replay_to_the_same_verdict():
    used = set()
    for seed in reference.cases(400, 4000):
        model, verdict, certificate = case(seed)
        recipes.assert_true(model, verdict)
        replayed = rechecked(model, certificate)
        assert (replayed.lower, replayed.upper) == (verdict.lower, verdict.upper)
        assert replayed.assignment == verdict.assignment
        used |= {line.rule for line in certificate.steps}
    assert used | {"round_down"} | recipes.FUZZED_ELSEWHERE == set(RULES), "each rule needs a recipe"


@pytest.mark.parametrize("task_seed", range(4))
def test_random_proofs_on_whole_numbers_are_true(task_seed):
    for seed in range(task_seed, 240, 4):
        rng, shape = np.random.default_rng(seed), reference.random_model(seed)
        entries = rng.choice([1.0, 2.0, 3.0]) * rng.integers(-3, 4, len(shape.entries))
        model = Model(shape.layout, np.where(shape.entries > 0, entries, -np.inf), is_log=True)
        verdict, _ = recipes.certified(model, rng)
        maximised = range(len(model.cardinalities)) if verdict.task == "map" else verdict.query or ()
        value = reference.value(model, maximised, dict(verdict.evidence))
        slack = 0 if verdict.task == "map" else 1e-13
        assert verdict.lower - slack <= value <= verdict.upper + slack


def test_the_verdict_does_not_depend_on_the_threads_of_blas():
    rng, cardinalities = np.random.default_rng(0), np.array([3, 20_011, 3])
    model = Model.from_tables(
        cardinalities, [(s, rng.random(cardinalities[s])) for s in ([0, 1], [1, 2], [0, 2])]
    )
    root = pose(model, Question("mar"), Budget())
    with threadpool_limits(1):
        bound = meet(root, exact_sum(root, marginals=True))
    certificate = certificate_of(model, Question("mar"), bound)
    with threadpool_limits(2):
        verdict = check(model, certificate)
    assert (verdict.lower, verdict.upper) == (bound.lower, bound.upper)
    assert np.array_equal(np.concatenate(verdict.marginals.upper), bound.interval.marginals[1])


def one_place_off(function):
    """As another machine might compute it: a fifth of the results differ in the last place."""

    def wrapped(*arguments, **options):
        result = np.asarray(function(*arguments, **options))
        differs = (result.view(np.uint64) % 5 == 1) & np.isfinite(result) & (result != 1)
        return np.nextafter(result, 0, out=result, where=differs)

    return wrapped


def test_a_search_among_tied_nodes_proves_the_same_on_another_machine(monkeypatch):
    for seed in range(20, 30):
        edges = np.argwhere(np.tril(np.random.default_rng(seed).random((24, 24)) < 0.2, -1))
        colourings = Model.from_tables([4] * 24, [(edges, 1 - np.eye(4))])
        root = pose(colourings, Question("pr"), Budget())
        plan = plan_buckets(root.layout, np.arange(24), 64, root.budget)
        counts = np.diff(plan.firsts)
        no_shifts = np.zeros(plan.layout.sizes[plan.first_shift : len(plan.homes)].sum())
        bound = search(root, checked(root, plan, 1 / np.repeat(counts, counts), no_shifts), 50)
        certificate = certificate_of(colourings, Question("pr"), bound)
        with monkeypatch.context() as patch:
            patch.setattr(np, "exp", one_place_off(np.exp))
            patch.setattr(np, "log", one_place_off(np.log))
            verdict = check(colourings, certificate)
        assert (verdict.lower, verdict.upper) == pytest.approx((bound.lower, bound.upper), abs=1e-11)


def damaged(value, data):
    if not isinstance(value, np.ndarray) or not len(value):
        return data.draw(st.sampled_from([*HOSTILE, None, True, "1", [1], [[0]]]))
    items, place = value.tolist(), data.draw(st.integers(0, len(value) - 1))
    other = data.draw(st.sampled_from([*HOSTILE, *items, not items[place], -items[place], items[place] + 1]))
    cut = data.draw(st.sampled_from([1, 1, 1, 1, 0, 2]))
    return [*items[:place], other, *items[place + cut :]]


def assert_rejected_or_true(model, certificate):
    """With its claim withdrawn, only the rules stand between a damaged certificate and a false verdict."""
    try:
        verdict = check(model, replace(certificate, lower=-math.inf, upper=math.inf), memory="100MB")
    except Rejected:
        return
    recipes.assert_true(model, verdict)


@FUZZ
@given(st.integers(0, 10**6), st.data())
def test_damaged_steps_prove_nothing_false(seed, data):
    model, _, certificate = case(seed)
    steps = list(certificate.steps)
    for _ in range(data.draw(st.integers(1, 2))):
        number = data.draw(st.integers(0, len(steps) - 1))
        line, kind = steps[number], data.draw(st.integers(0, 5))
        if line.arguments and kind < 4:
            name = data.draw(st.sampled_from(sorted(line.arguments)))
            steps[number] = line._replace(
                arguments=line.arguments | {name: damaged(line.arguments[name], data)}
            )
        elif kind < 5:
            premises = st.lists(st.integers(-1, number + 1), max_size=len(line.premises) + 1)
            steps[number] = line._replace(premises=tuple(data.draw(premises)))
        else:
            steps[number] = data.draw(st.sampled_from(steps))._replace(premises=line.premises)
    assert_rejected_or_true(model, replace(certificate, steps=tuple(steps)))


@FUZZ
@given(st.integers(0, 10**6))
def test_steps_put_to_another_question_or_other_tables_prove_nothing_false(seed):
    model, _, certificate = case(seed)
    rng = np.random.default_rng(seed + 1)
    if rng.random() < 0.5:
        certificate = replace(certificate, question=recipes.random_question(model, rng))
    else:
        model = replace(model, entries=rng.permutation(model.entries.copy()))
    assert_rejected_or_true(model, replace(certificate, model=model.digest))


@FUZZ
@given(
    st.integers(0, 200), st.floats(0, 1), st.integers(0, 3), st.text('0123456789-.e,[]{}":\x00é', max_size=3)
)
def test_damaged_bytes_prove_nothing_false(seed, share, cut, text):
    model, _, certificate = case(seed)
    data = certificate.to_bytes()
    place = int(share * len(data))
    try:
        certificate = Certificate.from_bytes(data[:place] + text.encode() + data[place + cut :])
    except Rejected:
        return
    assert_rejected_or_true(model, certificate)
