"""Each pair asks for its memory first, and the results that pairs share count against it."""

import gc
import weakref

import numpy as np
import pytest

from messagepassing import Budget, FactorGraph, generators
from messagepassing.budget import BYTES_PER_ENTRY
from polytope import crosscheck
from polytope.crosschecks.case import KEPT_BYTES_PER_ENTRY, Case, shared
from polytope.crosschecks.checks import Skip
from tests.memory import traced

MANY_STATES = generators.grid(6, states=40, tables="random", coupling=0.2)
MANY_VARIABLES = generators.grid(100, coupling=0.2)


@pytest.mark.parametrize("model", [MANY_STATES, MANY_VARIABLES])
@pytest.mark.parametrize("bytes_per_entry", [150, 400, 800])
def test_the_pairs_keep_to_the_memory_and_the_working_copies(model, bytes_per_entry):
    options = {"only": ["bp vs", "mean-field", "hybrid vs Lagrangian", "LP"], "query": [0], "time_limit": 600}
    crosscheck(generators.grid(2), **options)  # so that no import is counted
    entries = model.layout.entry_count
    with traced() as allocated:
        result = crosscheck(model, memory=bytes_per_entry * entries, **options)
    assert allocated.peak <= (bytes_per_entry + BYTES_PER_ENTRY) * entries
    assert result.verdict != "failed"
    assert ("bp vs Lagrangian" in [check.name for check in result.checks]) == (bytes_per_entry >= 400)


def test_every_pair_is_skipped_if_there_is_no_room_to_spread_the_zeros():
    model = generators.random_factor_graph(40, 20, arity=10, zeros=0.2)
    result = crosscheck(model, memory="2MB")
    assert (result.verdict, result.checks) == ("undecided", ())
    [reason] = {skip.reason for skip in result.skipped}
    assert reason.endswith("over the limit of 2.000 MB")


def test_shared_results_are_charged_to_later_pairs_or_else_dropped():
    case = Case(FactorGraph.of(generators.grid(3))[0])
    kept = KEPT_BYTES_PER_ENTRY * case.graph.layout.entry_count
    first = case.run("bp")
    case.begin_pair(Budget(memory=5 * kept))
    assert case.budget.memory == 4 * kept
    assert case.run("bp") is first
    case.begin_pair(Budget(memory=kept))
    assert case.budget.memory == kept
    assert case.run("bp") is not first


def test_a_remembered_failure_keeps_no_array_alive():
    arrays = []

    @shared
    def failing(_):
        raise Skip("it does not apply")

    def pair(case):
        array = np.zeros(3)
        arrays.append(weakref.ref(array))
        failing(case)

    case = Case(FactorGraph.of(generators.grid(2))[0])
    for _ in range(2):
        with pytest.raises(Skip, match="it does not apply"):
            pair(case)
    gc.collect()
    assert [array() is None for array in arrays] == [True, True]
