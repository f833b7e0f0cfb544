"""Steps that are replayed side by side give the verdict, and the first failure, of one thread."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from messagepassing import Budget, generators
from messagepassing.elimination import elimination_order
from messagepassing.elimination.contraction_trees import ContractionTree, Costs
from polytope.proof import replay as replaying
from polytope.proof.derivation import Rejected
from polytope.proof.questions import Question
from polytope.proof.rules import tensors
from polytope.proof.rules.contraction import contract
from polytope.proof.rules.maxima import factorwise
from polytope.proof.verdict import pose
from tests import reference
from tests.polytope.proof import recipes
from tests.proving import replay_stand_ins, verdict_or_failure


@pytest.fixture(autouse=True)
def every_step_is_worth_a_thread(monkeypatch):
    monkeypatch.setattr(replaying, "LONG_STEP_SECONDS", 0)


def test_threads_change_neither_the_verdict_nor_the_first_failure():
    rejections = 0
    for seed in reference.cases(25, 1000):
        model, rng = reference.random_model(seed), np.random.default_rng(seed)
        certificate = recipes.certified(model, rng)[1]
        steps = list(certificate.steps)
        for place in rng.integers(len(steps), size=2):
            steps[place] = steps[place]._replace(
                premises=tuple(rng.integers(-1, len(steps), size=1).tolist())
            )
        for each in (certificate, replace(certificate, steps=tuple(steps))):
            expected = verdict_or_failure(model, each, threads=1)
            assert verdict_or_failure(model, each, threads=4) == expected
            rejections += isinstance(expected, str)
    assert rejections


def test_a_later_step_that_fails_sooner_is_not_the_one_named():
    second_has_failed = threading.Event()

    def failing(number):
        def step(problem):
            if number == 1:
                assert second_has_failed.wait(60)
            second_has_failed.set()
            raise Rejected("no")

        return step

    with pytest.raises(Rejected, match="step 1 "):
        replay_stand_ins(failing(1), failing(2))


def test_steps_that_fit_only_one_at_a_time_are_replayed_one_at_a_time():
    together, attempts, holders, most = threading.Barrier(2, timeout=60), [], set(), []

    def hungry(number):
        def step(problem):
            attempts.append(number)
            is_first_attempt = attempts.count(number) == 1
            try:
                if is_first_attempt:
                    together.wait()
                problem.budget.require(6 * 10**5)
                holders.add(number)
                most.append(len(holders))
            finally:
                if is_first_attempt:
                    together.wait()
                holders.discard(number)
            return factorwise(problem)

        return step

    assert len(replay_stand_ins(hungry(1), hungry(2), memory=10**6)) == 2
    assert max(most) == 1
    assert len(attempts) == 4


@pytest.mark.parametrize("strength", [1.0, 400.0])
def test_threads_that_share_a_product_change_no_digit(strength, monkeypatch):
    monkeypatch.setattr(tensors, "BLOCK", 2**10)
    model = generators.complete(16)
    model = replace(model, entries=model.entries * strength)
    problem = pose(model, Question("mar"), Budget())
    order = elimination_order(problem.layout).variables
    left, right = ContractionTree.of_order(problem.layout, order, Costs(1, 1, 1), Budget()).traversal.steps.T
    alone, shared = (contract(problem.under(Budget(threads=count)), left, right, True) for count in (1, 3))
    assert (alone.lower, alone.upper) == (shared.lower, shared.upper)
    assert np.array_equal(alone.interval.marginals, shared.interval.marginals)
