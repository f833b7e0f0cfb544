import itertools
import signal
import threading

import numpy as np
import pytest

from messagepassing import Budget, Model, OverBudget
from messagepassing.satisfiability import possible_assignment
from tests import reference


def pigeons(count, holes):
    pairs = list(itertools.combinations(range(count), 2))
    return reference.graph_of(Model.from_tables([holes] * count, [(pairs, 1 - np.eye(holes))]))


def test_an_assignment_is_found_exactly_where_enumeration_finds_one():
    outcomes = set()
    for seed in reference.cases(150, 2000):
        model = reference.random_model(seed, states=4, factors=14)
        graph = reference.graph_of(model)
        found = possible_assignment(graph, Budget())
        assert (found is None) == (reference.value(model) == -np.inf)
        assert found is None or graph.score(found) > -np.inf
        outcomes.add(found is None)
    assert outcomes == {True, False}


def test_a_possible_suggestion_is_kept():
    near = np.array([3, 0, 4, 1, 2])
    assert possible_assignment(pigeons(5, 5), Budget(), near).tolist() == near.tolist()


def test_an_endless_search_ends_with_the_time_and_leaves_no_thread_or_handler():
    threads, handler = threading.enumerate(), signal.getsignal(signal.SIGINT)
    budget = Budget().within(0.1)
    assert possible_assignment(pigeons(21, 20), budget) is None
    assert budget.spent
    assert (threading.enumerate(), signal.getsignal(signal.SIGINT)) == (threads, handler)


def test_ctrl_c_ends_an_endless_search():
    graph = pigeons(21, 20)
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            possible_assignment(graph, Budget().within(30))
    finally:
        timer.join()


def test_clauses_that_do_not_fit_are_refused():
    with pytest.raises(OverBudget):
        possible_assignment(pigeons(21, 20), Budget(memory=10_000))
