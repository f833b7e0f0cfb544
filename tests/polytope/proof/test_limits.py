"""A short certificate cannot make the checker take far more memory than it is given."""

import contextlib
import math
import tracemalloc

import numpy as np
import pytest

from messagepassing.model import Model
from polytope.proof.certificate import Certificate, Line
from polytope.proof.checking import check
from polytope.proof.derivation import Rejected
from polytope.proof.verdict import Question

MEMORY = 8 * 10**6


def free(variables, states=2):
    return Model.from_tables([states] * variables, [])


def factor_on(premise, variables):
    return "add_factors", (premise,), {"arities": [variables], "variables": np.arange(variables)}


def arcs(premise, parent, child, count):
    ends = {"parents": np.full(count, parent), "children": np.full(count, child)}
    return "propagate", (premise,), {"rounds": 1, **ends}


def all_kept(steps):
    """The steps, then a use of each, so that none can be forgotten."""
    return [*steps, *(("factorwise", (number,), {}) for number in range(1, len(steps) + 1))]


def replayed(model, steps):
    lines = (*(Line(*step) for step in steps), Line("meet", (0,), {}))
    data = Certificate(model.digest, Question("mar"), -math.inf, math.inf, lines).to_bytes()
    return check(model, Certificate.from_bytes(data), memory=MEMORY)


GREEDY = {
    "a string among numbers": (free(2), [("fix", (0,), {"assignment": ["a" * 4000] + [0] * 4000})]),
    "many problems": (free(2, 10_000), all_kept([("propagate", (0,), {"rounds": 0})] * 300)),
    "many lifts": (free(2, 10_000), [("compact", (number,), {}) for number in range(300)]),
    "many remembered arcs": (
        free(10),
        all_kept([step for k in range(60) for step in (factor_on(0, 10), arcs(2 * k + 1, 10, 0, 40))]),
    ),
    "a growing problem": (free(15), [factor_on(number, 15) for number in range(60)]),
    "a long scope": (free(60, 1), [factor_on(0, 60), arcs(1, 60, 0, 20_000)]),
    "a long scope as a child": (free(60, 1), [factor_on(0, 60), arcs(1, 0, 60, 40_000)]),
    "one root many times": (free(1, 50), [("localise", (0,), {"roots": [0] * 30_000, "threshold": 1})]),
    "one bound many times": (
        free(2, 1000),
        [("localise", (0,), {"roots": [0], "threshold": 1}), ("meet", (0, *[1] * 4000), {})],
    ),
}


@pytest.mark.parametrize("name", GREEDY)
def test_memory_stays_near_the_limit(name):
    tracemalloc.start()
    try:
        with contextlib.suppress(Rejected):
            replayed(*GREEDY[name])
        assert tracemalloc.get_traced_memory()[1] < 5 * MEMORY
    finally:
        tracemalloc.stop()


def test_results_that_are_forgotten_cost_nothing():
    steps = [("eliminate", (number,), {"chosen": [0, 0]}) for number in range(150)]
    assert replayed(free(2, 10_000), steps).status == "bounded"


def test_a_scope_is_limited_even_if_its_table_is_small():
    with pytest.raises(Rejected, match="too many variables"):
        replayed(free(61, 1), [factor_on(0, 61)])
