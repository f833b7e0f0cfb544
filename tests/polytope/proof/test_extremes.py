"""Log-models at the ends of the doubles' range, held against Arb."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx

from messagepassing.budget import Budget
from messagepassing.model import Model
from polytope.proof.questions import Question
from polytope.proof.rules import tensors
from polytope.proof.verdict import pose
from tests import reference
from tests.polytope.proof import recipes

MAGNITUDES = [
    [5e-324],
    [1e-308, 1e-300],
    [1e-17, 1],
    [1, 320, 650, 745],
    [1, 1, 1, 1e16],
    [1, 2.0**51, 2.0**53],
    [1e100],
    [5e-324, 1, 1, 700, 1e30, 1e100],
]


def extreme_model(seed):
    """Entries of a few magnitudes, often whole multiples of them, so that large terms cancel and tie."""
    rng, shape = np.random.default_rng(seed), reference.random_model(seed, variables=5)
    count = len(shape.entries)
    multiples = rng.integers(-2, 3, count) / 2 if rng.random() < 0.5 else rng.uniform(-1, 1, count)
    sizes = rng.choice(MAGNITUDES[seed % len(MAGNITUDES)], count)
    entries = np.where(sizes < 1e-320, 8, 1) * multiples * sizes
    if rng.random() < 0.3:
        entries = np.where(sizes > 1e3, -abs(entries), entries)  # near-zeros beside moderate weights
    return Model(shape.layout, np.where(shape.entries > 0, entries, -np.inf), is_log=True)


def ball(fraction):
    return arb(fraction.numerator) / fraction.denominator


def exact_scores(model):
    """θ(x) for each assignment of positive weight."""
    scores = {}
    for x in itertools.product(*map(range, model.cardinalities)):
        terms = model.entries[model.layout.selected_entries(np.array(x))].tolist()
        if -math.inf not in terms:
            scores[x] = sum(map(Fraction, terms), Fraction(0))
    return scores


def excess(scores, bound):
    """ln Σ exp of the scores less the bound, with the large terms cancelled exactly."""
    if math.isinf(bound):
        return arb(-bound)
    top = max(scores)
    return ball(top - Fraction(bound)) + sum(ball(score - top).exp() for score in scores).log()


def assert_holds(problem, scores, interval):
    groups = {}
    for x, score in scores.items():
        groups.setdefault(tuple(itertools.compress(x, problem.maximised)), []).append(score)
    assert not any(excess(group, interval.upper) > 0 for group in groups.values())
    assert interval.lower == -math.inf or not all(excess(g, interval.lower) < 0 for g in groups.values())
    if interval.marginals and scores:
        top, starts = max(scores.values()), problem.layout.state_offsets
        weights = [arb(0)] * problem.layout.state_count
        for x, score in scores.items():
            for state in starts[:-1] + x:
                weights[state] += ball(score - top).exp()
        total = sum(weights[: starts[1]])
        for low, weight, high in zip(interval.marginals[0], weights, interval.marginals[1], strict=True):
            assert not any([weight / total < low, weight / total > high, math.isnan(low + high)])


@pytest.mark.parametrize("block", [tensors.BLOCK, 2])
def test_random_proofs_on_extreme_logs_are_true(monkeypatch, block):
    monkeypatch.setattr(tensors, "BLOCK", block)
    monkeypatch.setattr(tensors, "LEAST_BLOCK", min(block // 2, tensors.LEAST_BLOCK))
    for seed in reference.cases(24, 1000):
        model, rng = extreme_model(seed), np.random.default_rng([seed, block])
        scores, query = exact_scores(model), np.flatnonzero(rng.random(len(model.cardinalities)) < 0.5)
        for question in (
            Question("map"),
            Question("mar"),
            Question("mar"),
            Question("mmap", (), tuple(query)),
        ):
            root = pose(model, question, Budget())
            for most in (0, 1, 4):
                with ctx.workprec(200):
                    assert_holds(root, scores, recipes.proof(root, rng, most).about(root.origin))
