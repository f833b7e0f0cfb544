"""A short certificate cannot make the checker take far more memory or time than it is given."""

import contextlib
import gc
import itertools
import math
from types import FunctionType

import numpy as np
import pytest

from messagepassing import budget, generators
from messagepassing.model import Model
from polytope.proof.certificate import Certificate, Line
from polytope.proof.checking import check
from polytope.proof.derivation import Rejected, Step
from polytope.proof.questions import Question
from polytope.proof.replay import Holdings
from polytope.proof.rules.buckets import WHOLE
from polytope.proof.rules.marginals import carry_back, sum_out
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import compact
from polytope.proof.rules.splits import meet
from polytope.proof.verdict import pose
from tests import reference
from tests.memory import traced
from tests.polytope.proof import recipes, recipes_sums
from tests.proving import posed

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


def replayed(model, steps, time_limit=math.inf):
    lines = (*(Line(*step) for step in steps), Line("meet", (0,), {}))
    data = Certificate(model.digest, Question("mar"), -math.inf, math.inf, lines).to_bytes()
    return check(model, Certificate.from_bytes(data), memory=MEMORY, time_limit=time_limit)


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
    with traced() as allocated, contextlib.suppress(Rejected):
        replayed(*GREEDY[name])
    assert allocated.peak < 5 * MEMORY


def test_results_that_are_forgotten_cost_nothing():
    steps = [("eliminate", (number,), {"chosen": [0, 0]}) for number in range(150)]
    assert replayed(free(2, 10_000), steps).status == "bounded"


def test_a_scope_is_limited_even_if_its_table_is_small():
    with pytest.raises(Rejected, match="too many variables"):
        replayed(free(61, 1), [factor_on(0, 61)])


def chain(rule, arguments, length):
    return [(rule, (number,), arguments) for number in range(length)]


def wide_mini_bucket(variables, shifts):
    """One mini-bucket over all the variables, to which many small shifts are added."""
    later = np.arange(1, variables)
    return {
        "variables": np.arange(variables),
        "shares": np.full(variables, WHOLE),
        "homes": np.append(np.zeros(variables, np.int64), np.arange(variables) + 1),
        "shift_ends": np.zeros(2 * shifts, np.int64),
        "shift_arities": np.ones(shifts, np.int64),
        "shift_steps": np.resize(later, shifts),
        "shifts": np.zeros(2 * shifts),
    }


LONG = {
    "one long lift many times": (
        free(2),
        [
            *chain("flatten", {"chosen": [0, 0]}, 40),
            ("factorwise", (40,), {}),
            ("meet", (0, *[41] * 200), {}),
        ],
    ),
    "many tables in one mini-bucket": (free(12), [("mini_buckets", (0,), wide_mini_bucket(12, 900))]),
}


@pytest.mark.parametrize("name", LONG)
def test_the_time_limit_is_polled_within_a_long_step(name, monkeypatch):
    """The clock advances by a second whenever it is read, so the limit counts polls."""
    monkeypatch.setattr(budget, "clock", itertools.count().__next__)
    model, steps = LONG[name]
    with pytest.raises(Rejected, match=f"step {len(steps)} .*the time ran out"):
        replayed(model, steps, time_limit=2000)


def test_the_time_limit_is_polled_while_a_file_is_parsed(tmp_path, monkeypatch):
    model, lines = free(1), (Line("meet", (0,), {}),) * 100
    Certificate(model.digest, Question("pr"), -math.inf, math.inf, lines).write(tmp_path / "proof.json")
    monkeypatch.setattr(budget, "clock", itertools.count().__next__)
    with pytest.raises(Rejected, match="the file: the time ran out"):
        check(model, tmp_path / "proof.json", time_limit=50)


def test_a_prover_can_still_put_its_bounds_together_when_the_time_is_up():
    root = pose(free(2), Question("pr"), budget.Budget())
    bound = factorwise(compact(root))
    root.budget.stop()
    assert meet(root, bound).upper == pytest.approx(math.log(4))


def test_a_shift_of_endless_arity_is_refused_before_its_size_is_computed():
    arguments = wide_mini_bucket(2, 1) | {"shift_arities": [3000], "shift_steps": np.zeros(3000, np.int64)}
    with pytest.raises(Rejected, match="arities"):
        replayed(free(2), [("mini_buckets", (0,), arguments)])


def arrays_behind(item, seen):
    """Every array that an object keeps alive, apart from the arguments of steps."""
    if id(item) in seen or isinstance(item, Step | budget.Budget | type):
        return
    seen.add(id(item))
    if isinstance(item, np.ndarray):
        yield item.base if isinstance(item.base, np.ndarray) else item
        return
    referents = (item.__closure__ or ()) if isinstance(item, FunctionType) else gc.get_referents(item)
    for referent in referents:
        yield from arrays_behind(referent, seen)


def test_carrying_back_caches_no_index_on_a_layout_that_is_not_counted():
    parent = compact(posed(generators.grid(2), "mar"))
    reduced = sum_out(parent, np.arange(4) == 0)
    bound = recipes_sums.contracted(reduced, np.random.default_rng(0))
    vars(parent.layout).pop("state_offsets", None)
    cached = set(vars(parent.layout))
    carry_back(reduced, bound)
    assert set(vars(parent.layout)) == cached


def test_rules_declare_all_the_arrays_that_they_keep(monkeypatch):
    """The garbage collector is the second route: it finds what closures hold."""
    admit, undeclared = Holdings.admit, set()

    def audited(holdings, result):
        given.update({id(value): value for value in result.step.arguments.values()})
        known = holdings._counted.keys() | given.keys()
        if any(id(array) not in known and array.size > 1 for array in arrays_behind(result, set())):
            undeclared.add(result.step.rule)
        admit(holdings, result)

    monkeypatch.setattr(Holdings, "admit", audited)
    for seed in reference.cases(150, 1500):
        model, given = reference.random_model(seed), {}
        check(model, recipes.certified(model, np.random.default_rng(seed))[1])
    assert not undeclared
