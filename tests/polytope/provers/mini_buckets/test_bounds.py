import math

import numpy as np
import pytest

from messagepassing import generators
from messagepassing.budget import Budget, OverBudget
from messagepassing.elimination import elimination_order, measure_order
from messagepassing.elimination.structured_mean_field import StructuredMeanField, cut_set
from messagepassing.mini_buckets import plans, weighted_mini_buckets
from messagepassing.mini_buckets.plans import depth_first, plan_buckets
from messagepassing.mini_buckets.weighted_mini_buckets import WeightedMiniBuckets
from messagepassing.model import Model
from polytope.proof.checking import certify, check
from polytope.proof.questions import Question
from polytope.proof.verdict import conclude, pose
from polytope.provers.ledger import Ledger
from polytope.provers.marginal_map.portfolio import Witnesses
from polytope.provers.mini_buckets import bound_sum, maximum_rounds, rounds, warm_up
from polytope.provers.mini_buckets.rounds import checked
from polytope.provers.mini_buckets.sums import SumRounds, mean_field_bound, reverse_holder
from polytope.provers.scheduler import Policy, Scheduler
from tests import reference
from tests.memory import traced
from tests.polytope.proof.recipes import assert_true

GRID = generators.grid(4, 4, coupling=2, seed=1)


def planned(model, query, limit):
    problem = pose(model, Question("mmap", (), tuple(query)), Budget())
    order = depth_first(elimination_order(problem.layout, last=problem.maximised), problem.maximised)
    return problem, plan_buckets(problem.layout, order, limit, Budget())


def tuner_of(problem, plan):
    return WeightedMiniBuckets(problem.graph, problem.maximised, plan, problem.budget)


def run(prover):
    Scheduler(prover.ledger, [(prover.round, 1.0)], Policy.IN_ORDER)(prover.ledger.budget)


def test_matching_notices_a_stop_inside_a_step(monkeypatch):
    problem, plan = planned(generators.complete(16), (), 2**12)
    tuner, buckets = tuner_of(problem, plan), []

    def perform(structure, state, operations):
        buckets.extend(operations[:, 1])
        if plan.sizes[operations[:, 1]].max() == 2**12:
            problem.budget.stop()

    monkeypatch.setattr(weighted_mini_buckets, "STEPS_PER_CALL", 2**12)
    monkeypatch.setattr(weighted_mini_buckets.matching, "perform", perform)
    with pytest.raises(OverBudget):
        tuner.improve()
    assert np.count_nonzero(plan.sizes[buckets] == 2**12) == 1


def test_matching_stalls_once_its_last_passes_gain_little():
    tuner = tuner_of(*planned(GRID, (), 8))
    first = tuner.value
    tuner.improve()
    gain = first - tuner.value
    assert not tuner.has_stalled(2, 1.0, -math.inf, least_gain=math.inf)  # too early to say
    assert tuner.has_stalled(1, 0.0, -math.inf, least_gain=1.1 * gain)
    for lower, gap in ((tuner.value - 0.5, 0.5), (-math.inf, gain + 1)):
        assert tuner.has_stalled(1, 1.1 * gain / gap, lower)
        assert not tuner.has_stalled(1, 0.9 * gain / gap, lower)


def test_rounds_that_cannot_grow_for_memory_say_so():
    ledger = Ledger(pose(generators.complete(40), Question("map"), Budget(memory=500_000)))
    prover = maximum_rounds(ledger, ledger.problem)
    run(prover)
    assert prover.finished
    assert not ledger.closed
    assert ledger.budget.shortage.is_set()


def test_search_goes_on_while_the_clock_stands_still(monkeypatch):
    monkeypatch.setattr(rounds, "clock", lambda: 0.0)
    ledger = Ledger(pose(generators.complete(22, seed=5), Question("map"), Budget(memory=4 * 10**6)))
    run(maximum_rounds(ledger, ledger.problem))
    assert ledger.closed
    assert "search" in ledger.upper_label


def test_depth_first_changes_no_clique():
    layout, last = pose(GRID, Question("pr"), Budget()).layout, np.arange(16) % 5 == 0
    order = elimination_order(layout, last=last)
    variables = depth_first(order, last)
    assert last[variables].tolist() == sorted(last)
    assert np.allclose(np.sort(measure_order(layout, variables).log_sizes), np.sort(order.log_sizes))


@pytest.mark.parametrize("query", [(), (0, 5, 6, 15), range(16)])
def test_tuning_tightens_the_bound_and_the_checker_agrees(query):
    model = generators.complete(16, seed=1)
    problem, plan = planned(model, query, 256)
    tuner = tuner_of(problem, plan)
    first = tuner.value
    for _ in range(20):
        tuner.improve()
    assert plan.sizes.max() == 256
    assert reference.value(model, query) < tuner.value < first - 0.1 < checked(problem, plan).upper
    assert checked(problem, plan, tuner.weights, tuner.shifts).upper == pytest.approx(tuner.value, abs=1e-3)


def test_tuned_shifts_are_a_minimum_of_the_checked_bound():
    problem, plan = planned(generators.grid(4, 4, coupling=1, seed=1), (), 8)
    tuner, rng = tuner_of(problem, plan), np.random.default_rng(0)
    for _ in range(150):
        tuner.improve()
    least = checked(problem, plan, tuner.weights, tuner.shifts).upper
    for step in rng.normal(size=(3, len(tuner.shifts))) * 0.01:
        for sign in (-1, 1):
            assert checked(problem, plan, tuner.weights, tuner.shifts + sign * step).upper > least


def test_the_lower_bounds_rise_with_the_size_limit():
    problem, plan = planned(GRID, (), math.inf)
    start, value, layout = np.zeros(16, np.int64), reference.value(GRID), problem.layout
    cuts = [np.ones(16, bool), *(cut_set(layout, plan.order, limit, Budget()) for limit in (8, 32))]
    plain, structured, exact = (
        mean_field_bound(problem, plan.order, cut, start, Budget()).lower for cut in cuts
    )
    assert problem.graph.score(start) < plain < structured < exact == pytest.approx(value, abs=1e-9)
    assert value - 10 < reverse_holder(problem, plan.order, 8).lower < value


def test_mean_field_never_falls_on_a_model_full_of_zeros():
    model = generators.random_factor_graph(12, 20, zeros=0.1, seed=4)
    problem, plan = planned(model, (), math.inf)
    start = np.array(np.unravel_index(reference.joint(model).argmax(), model.cardinalities))
    field = StructuredMeanField(problem.graph, problem.maximised, plan.order, np.arange(12) < 8, start)
    values = [problem.graph.score(start)]
    for _ in range(5):
        field.ascend(1, Budget(), Budget())
        values.append(field.value)
    assert np.all(np.diff(values) > -1e-6)
    assert values[0] < values[-1] <= reference.value(model)


def test_huge_penalties_do_not_spoil_the_bounds():
    rng, pairs = np.random.default_rng(0), [(a, b) for a in range(7) for b in range(a)]
    tables = np.where(rng.random((len(pairs), 3, 3)) < 0.1, -1e30, rng.normal(size=(len(pairs), 3, 3)))
    model = Model.from_tables([3] * 7, [(pairs, tables)], log=True)
    ledger = Ledger(pose(model, Question("pr"), Budget()))
    bound_sum(ledger, ledger.problem, ledger.budget)
    assert ledger.closed
    assert ledger.lower == pytest.approx(reference.value(model), abs=1e-6)


def test_search_solves_a_dense_model_too_wide_for_memory_and_keeps_within_it():
    model, memory = generators.complete(26, seed=5), 8 * 10**6
    ledger = Ledger(pose(model, Question("map"), Budget(memory=memory)))
    warm_up()  # loading kernels is not the prover's memory
    with traced() as allocated:
        run(maximum_rounds(ledger, ledger.problem))
    assert ledger.closed
    assert "search" in ledger.upper_label
    assert allocated.peak < memory


def test_random_models_with_tiny_tables_and_narrow_searches(monkeypatch):
    monkeypatch.setattr(plans, "LARGEST_LIMIT", 4)
    monkeypatch.setattr(rounds, "LARGEST_LIMIT", 4)
    monkeypatch.setattr(plans.Sizing, "allows_exact", lambda *_: False)
    labels = []
    for seed in reference.cases(60, 2000):
        monkeypatch.setattr(rounds, "MAX_WIDTH", [1, 3, 1000][seed // 3 % 3])
        model, task = reference.random_model(seed, factors=12, arity=3), ["map", "pr", "mmap"][seed % 3]
        question = Question(
            task, (), tuple(range(0, len(model.cardinalities), 2)) if task == "mmap" else None
        )
        ledger = Ledger(
            problem := pose(model, question, Budget()), None, lambda _, label: labels.append(label)
        )
        witnesses = Witnesses(ledger, problem)
        provers = {
            "map": maximum_rounds(ledger, problem),
            "pr": SumRounds(ledger, problem),
            "mmap": rounds.Rounds(
                ledger, problem, lambda x, _, budget, to=witnesses: to.propose(x, "", budget)
            ),
        }
        run(provers[task])
        verdict = conclude(model, question, ledger.best().interval)
        certificate = certify(model, verdict, ledger.best())
        assert_true(model, verdict)
        replayed = check(model, certificate)
        assert (replayed.lower, replayed.upper) == (verdict.lower, verdict.upper)
        assert verdict.status != "bounded" or rounds.MAX_WIDTH < 1000
    for method in ("mini-buckets of", "a search of", "mean field"):
        assert any(label.startswith(method) for label in labels)
