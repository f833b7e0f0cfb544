"""A rule's own threads keep to the arithmetic and the memory limit of its step."""

import gc
import threading
import weakref

import numpy as np
import pytest

from messagepassing import Budget
from messagepassing.threads import on_threads
from polytope.proof import replay as replaying
from polytope.proof.rules.maxima import factorwise
from tests.proving import replay_stand_ins

MEMORY = 10**6


def ask_on_two_threads(problem, size):
    together = threading.Barrier(2, timeout=60)

    def ask(_, budget):
        together.wait()
        budget.require(size)

    on_threads(ask, range(2), problem.budget.within(memory=size, threads=2))


@pytest.mark.parametrize("threads", [1, 2])
def test_an_overflow_is_raised_on_any_thread(threads):
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        on_threads(lambda power, _: np.exp(power), [1.0, 1000.0], Budget(threads=threads))


@pytest.mark.parametrize(("share", "attempts"), [(0.2, 1), (0.3, 2)])
def test_what_they_ask_for_is_added_to_the_step_beside(share, attempts, monkeypatch):
    monkeypatch.setattr(replaying, "LONG_STEP_SECONDS", 0)
    holding, asked, calls = threading.Event(), threading.Event(), []

    def threaded(problem):
        calls.append(problem)
        assert holding.wait(60)
        try:
            ask_on_two_threads(problem, int(share * MEMORY))
        finally:
            asked.set()
        return factorwise(problem)

    def beside(problem):
        problem.budget.require(MEMORY // 2)
        holding.set()
        assert asked.wait(60)
        return factorwise(problem)

    assert len(replay_stand_ins(threaded, beside, memory=MEMORY)) == 2
    assert len(calls) == attempts


def test_a_step_on_its_own_is_never_crowded():
    def threaded(problem):
        problem.budget.require(MEMORY)
        ask_on_two_threads(problem, MEMORY // 2)
        return factorwise(problem)

    assert len(replay_stand_ins(threaded, memory=MEMORY)) == 1


def test_a_crowded_attempt_is_freed_before_the_next(monkeypatch):
    monkeypatch.setattr(replaying, "LONG_STEP_SECONDS", 0)
    together, arrays, left_over = threading.Barrier(2, timeout=60), [], []

    def hungry(problem):
        if len(arrays) == 2:
            left_over.extend(array() is not None for array in arrays)
        else:
            array = np.ones(10)
            arrays.append(weakref.ref(array))
            together.wait()
            try:
                problem.budget.require(MEMORY)
            finally:
                together.wait()
        return factorwise(problem)

    gc.disable()
    try:
        replay_stand_ins(hungry, hungry, memory=MEMORY)
    finally:
        gc.enable()
    assert left_over == [False] * 4
