import math

import pytest

import polytope
from messagepassing import generators
from polytope.provers import solving
from tests import reference


@pytest.mark.parametrize(
    ("task", "query", "maximised"),
    [("map", None, range(9)), ("pr", None, ()), ("mar", None, ()), ("mmap", [1, 5], [1, 5])],
)
def test_a_prover_that_got_nowhere_still_leaves_two_finite_ends(monkeypatch, task, query, maximised):
    monkeypatch.setattr(solving, "prover_for", lambda _: (lambda ledger: None, 0.0))
    model, evidence = generators.grid(3, states=3), {4: 2}
    result = polytope.solve(model, task, evidence=evidence, query=query)
    assert -math.inf < result.lower <= reference.value(model, maximised, evidence) <= result.upper < math.inf
    assert polytope.check(model, result.certificate).lower == result.lower
