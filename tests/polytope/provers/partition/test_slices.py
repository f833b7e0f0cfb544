"""A long sum is cut into slices, which threads share, and which outlast a stop."""

import math

import numpy as np
import pytest

from messagepassing import Budget, OverBudget, generators
from polytope.proof.questions import Question
from polytope.proof.verdict import pose
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.partition.contraction import Planner, follow


@pytest.fixture(autouse=True)
def every_sum_is_worth_slicing(monkeypatch):
    monkeypatch.setattr(tuning, "SLICED_SECONDS", 0.0)
    monkeypatch.setattr(tuning, "CHEAP_SLICING", math.inf)


def planned(task, threads):
    problem = pose(generators.complete(9), Question(task), Budget(threads=threads))
    planner = Planner(problem.graph, task == "mar")
    planner.search(problem.budget)
    return planner.tree, problem


@pytest.mark.parametrize("threads", [1, 3])
def test_slices_add_up_to_the_whole_sum(threads):
    tree, problem = planned("mar", threads)
    whole = follow(tree, problem, True)
    sliced = follow(tree, problem, True, Ledger(problem, wants_marginals=True))
    assert (whole.step.rule, sliced.step.rule) == ("contract", "join")
    assert (sliced.lower, sliced.upper) == pytest.approx((whole.lower, whole.upper), abs=1e-10)
    assert np.allclose(sliced.interval.marginals, whole.interval.marginals, atol=1e-10, rtol=0)


def test_a_sum_that_is_stopped_keeps_its_finished_slices():
    tree, problem = planned("pr", 1)
    exact = follow(tree, problem, False)
    ledger = Ledger(problem, listener=lambda ledger, _: ledger.lower > -math.inf and problem.budget.stop())
    with pytest.raises(OverBudget):
        follow(tree, problem, False, ledger)
    assert -math.inf < ledger.lower < exact.lower < ledger.upper
