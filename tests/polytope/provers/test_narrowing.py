"""Easy maxima: the rule `narrow`, TRW-S with and without kernels, and the route that joins them."""

import itertools
import subprocess
import sys
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import polytope
from messagepassing import Budget, Model, generators
from messagepassing.coloured_trws import ColouredTrws, greedy_colours
from messagepassing.maxproduct.compiled_trws import CompiledTrws
from polytope.proof.derivation import Rejected
from polytope.proof.rules import narrowing as rules
from polytope.proof.rules.maxima import SLACK_ERROR, factorwise
from polytope.proof.rules.narrowing import narrow
from polytope.proof.rules.shifts import shift
from polytope.provers import narrowing, solving, tuning
from tests import reference
from tests.polytope.proof import recipes
from tests.polytope.proof.test_rules import TRIANGLE
from tests.proving import ceiling_of, posed

LOADED = """
import sys, threading, numpy, polytope
from messagepassing import Model
threading.Thread.start = None
rng, pairs = numpy.random.default_rng(0), numpy.column_stack(numpy.triu_indices(20, 1))
fields = numpy.arange(20)[:, None], 200 * rng.normal(size=(20, 12))
model = Model.from_tables([12] * 20, [fields, (pairs, rng.normal(size=(190, 12, 12)))], log=True)
assert polytope.solve(model).status == "solved"
assert not {"numba", "scipy.sparse"} & set(sys.modules)
"""


@pytest.fixture(params=["numpy", "kernels"])
def trws_class(request, monkeypatch):
    """Which one `solve` takes depends on what the process has loaded, so a test must choose."""
    chosen = ColouredTrws if request.param == "numpy" else partial(CompiledTrws, budget=Budget())
    monkeypatch.setattr(narrowing, "_trws_for", lambda *_: chosen)
    return chosen


def random_model(seed, *, log, scales=(1.0,), zeros=(0, 0, 0.1, 0.4)):
    """Scopes come in any order and may repeat. A third of the models are pairwise."""
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 5, rng.integers(2, 6))
    scopes = [
        rng.permutation(len(counts))[: rng.integers(1, 3 + seed % 3)] for _ in range(rng.integers(1, 12))
    ]
    share, tables = rng.choice(zeros), []
    for scope in scopes:
        shape = counts[scope]
        logs = np.where(
            rng.random(shape) < share, -np.inf, rng.choice(scales, shape) * rng.normal(size=shape)
        )
        tables.append((scope, logs if log else np.exp(logs)))
    return Model.from_tables(counts, tables, log=log)


@pytest.mark.parametrize("run_entries", [rules.CACHED_TERMS, 5])
def test_no_assignment_with_a_dropped_state_passes_the_ceiling(monkeypatch, run_entries):
    monkeypatch.setattr(rules, "CACHED_TERMS", run_entries)
    for seed in reference.cases(60, 2000):
        rng, model = np.random.default_rng(seed), random_model(seed, log=True, scales=(1, 1, 1e-9, 1e17))
        problem, layout = posed(model), model.layout
        kept = rng.random(layout.state_count) < 0.7
        kept[layout.state_offsets[:-1] + rng.integers(layout.cardinalities)] = True
        trws = ColouredTrws(problem.graph)
        for _ in range(seed % 4):
            trws.sweep()
        ceiling = ceiling_of(narrow(problem, trws.messages, kept))
        for states in itertools.product(*map(range, layout.cardinalities)):
            entries = model.entries[layout.selected_entries(np.array(states))]
            if np.isfinite(entries).all() and not kept[layout.state_offsets[:-1] + states].all():
                assert sum(map(Fraction, entries)) <= ceiling


@pytest.mark.parametrize("seed", range(9))
def test_the_prover_and_the_rule_agree_on_the_dual_and_on_each_loss(seed, trws_class):
    problem = posed(random_model(seed, log=True, zeros=[0]))
    trws = trws_class(problem.graph)
    trws.sweep()
    upper, losses = trws.bounds()
    assert factorwise(shift(problem, *problem.graph.arcs, trws.messages)).upper == pytest.approx(upper)
    for state in np.flatnonzero(problem.layout.cardinalities[problem.layout.state_variables] > 1):
        child = narrow(problem, trws.messages, np.arange(len(losses)) != state)
        assert ceiling_of(child) == pytest.approx(upper - (1 - SLACK_ERROR) * losses[state], abs=1e-9)


def test_messages_carried_to_the_kept_states_give_no_worse_dual(trws_class):
    problem = posed(generators.grid(4, states=4, tables="random", field=1.0))
    trws = trws_class(problem.graph)
    for _ in range(20):
        trws.sweep()
    upper, losses = trws.bounds()
    kept = losses <= np.median(losses)
    kept[problem.layout.state_offsets[:-1] + problem.layout.best_states(-losses)] = True
    stays = kept.reshape(-1, 4).sum(axis=1) > 1
    child = narrow(problem, trws.messages, kept)
    carried = narrowing._carried(problem.graph, trws.messages, kept, stays)
    assert not stays.all()
    assert factorwise(shift(child, *child.graph.arcs, carried)).upper <= upper + 1e-9


def test_raising_passes_the_next_double():
    values = np.ldexp([[1.0], [1.5], [2 - 2.0**-52]], np.arange(-1021, 500)).ravel()
    values = np.concatenate([values, -values])
    assert (rules._raised(values.copy()) > values).all()
    assert rules._raised(np.array([-np.inf, 0.0])).tolist() == [-np.inf, 0.0]


def test_neighbours_differ_in_colour():
    layout = generators.random_factor_graph(40, 80).layout
    first, second = greedy_colours(layout)[layout.neighbour_pairs().T]
    assert (first != second).all()


def test_the_worked_example_is_as_specified():
    child = narrow(posed(TRIANGLE), [1] + [0] * 11, [1, 0, 1, 1, 1, 1])
    assert child.graph.theta.tolist() == [0, 1, 0, 1, 0, 1, 1, 0]
    assert ceiling_of(child) == pytest.approx(3 + 2**-20, abs=1e-14)


@pytest.mark.parametrize(
    ("task", "messages", "kept", "reason"),
    [
        ("pr", 12, [1] * 6, "summed"),
        ("map", 11, [1] * 6, "12 message entries"),
        ("map", 12, [1] * 5, "needs a flag"),
        ("map", 12, [1, 1, 0, 0, 1, 1], "keeps no state"),
    ],
)
def test_a_wrong_step_is_rejected(task, messages, kept, reason):
    with pytest.raises(Rejected, match=reason):
        narrow(posed(TRIANGLE, task), np.zeros(messages), kept)


@pytest.mark.usefixtures("trws_class")
@pytest.mark.parametrize("eliminating", [True, False])
def test_answers_hold_in_exact_arithmetic(monkeypatch, eliminating):
    """Without elimination, what the messages leave goes to the search."""
    monkeypatch.setattr(solving, "direct_bound", lambda *_: None)
    monkeypatch.setattr(solving, "suits_narrowing", lambda *_: True)
    monkeypatch.setattr(tuning, "LEAST_NARROWING_SAVING", 0)
    if not eliminating:
        monkeypatch.setattr(narrowing, "direct_bound", lambda *_: None)
        monkeypatch.setattr(tuning, "MOST_NARROWING_SWEEPS", 1)
    used = set()
    for seed in reference.cases(40, 2000):
        model = random_model(seed, log=False)
        solution = polytope.solve(model, evidence={0: 0} if seed % 5 == 0 else None)
        verdict = polytope.check(model, solution.certificate)
        assert solution.status == verdict.status != "bounded"
        assert (solution.lower, solution.upper) == (verdict.lower, verdict.upper)
        recipes.assert_true(model, verdict)
        used |= {step.rule for step in solution.certificate.steps}
    assert "narrow" in used


def test_the_defaults_narrow_a_wide_model_and_agree_with_enumeration():
    """Too wide for the direct step. Weak fields leave a rest, which is eliminated or searched."""
    pairs, labels = np.column_stack(np.triu_indices(7, 1)), set()
    for seed in reference.cases(6, 300):
        rng = np.random.default_rng(seed)
        fields = [0.1, 1, 10][seed % 3] * rng.normal(size=(7, 8))
        tables = np.where(rng.random((21, 8, 8)) < 0.1 * (seed % 2), -np.inf, rng.normal(size=(21, 8, 8)))
        model = Model.from_tables([8] * 7, [(np.arange(7)[:, None], fields), (pairs, tables)], log=True)
        solution = polytope.solve(model)
        assert solution.status == polytope.check(model, solution.certificate).status == "solved"
        assert solution.lower - 1e-12 <= reference.joint(model).max() <= solution.upper + 1e-12
        labels.add(solution.upper_from)
    assert {narrowing.NARROWING} < labels


@pytest.mark.usefixtures("trws_class")
@pytest.mark.parametrize("penalty", [-1e30, -1e100, -np.inf])
def test_huge_penalties_leave_no_gap(monkeypatch, penalty):
    monkeypatch.setattr(solving, "direct_bound", lambda *_: None)
    for seed in range(5):
        rng, pairs = np.random.default_rng(seed), list(itertools.combinations(range(5), 2))
        tables = np.where(rng.random((10, 4, 4)) < 0.2, penalty, rng.normal(size=(10, 4, 4)))
        model = Model.from_tables([4] * 5, [(pairs, tables)], log=True)
        solution = polytope.solve(model)
        assert solution.status == "solved"
        assert solution.lower == pytest.approx(reference.value(model, range(5)))


def test_an_easy_wide_model_loads_no_compiler_and_starts_no_thread():
    subprocess.run([sys.executable, "-c", LOADED], cwd=Path(__file__).parents[3], check=True)
