import itertools

from messagepassing import generators
from messagepassing.budget import Budget
from messagepassing.maxproduct import semidefinite_admm
from tests.reference import graph_of


def test_no_iteration_is_begun_that_would_pass_the_deadline(monkeypatch):
    monkeypatch.setattr(semidefinite_admm, "clock", itertools.count(0, 1000).__next__)
    admm = semidefinite_admm.SemidefiniteAdmm(graph_of(generators.complete(6, states=3)))
    admm.advance(Budget().within(500))
    assert admm.iterations == 1
    admm.advance(Budget().within(5000), until=3)
    assert admm.iterations == 3
