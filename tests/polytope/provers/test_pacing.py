"""No long step starts without the time for it. A slow machine stands in for a large model."""

import math

import pytest

import polytope
from messagepassing import Budget, FactorGraph, OverBudget, generators
from messagepassing.regions import region_graph
from messagepassing.speeds import speeds
from polytope import programs
from polytope.provers import tuning
from polytope.provers.relaxations import linear, pacing, rounding
from polytope.reporting.stages import NoResult, Stages

MODEL = generators.spin_glass(3, field=0.1)
LIMIT = 1000.0


@pytest.fixture
def time_for(monkeypatch):
    """Make the time limit last for so many passes over the model."""

    def slow_down(passes):
        layout = FactorGraph.of(MODEL)[0].layout
        reads = layout.entry_count + tuning.RELAX_READS_PER_SLOT * len(layout.scope_variables)
        slow = speeds()._replace(entry=LIMIT / (passes * reads))
        monkeypatch.setattr(pacing, "speeds", lambda: slow)
        return layout

    return slow_down


@pytest.mark.parametrize("name", ["local", "cycle", "sherali-adams:3", "marginal", "trw", "trw-cycle"])
def test_a_relaxation_that_could_not_be_checked_in_time_is_not_solved(time_for, name):
    finished = polytope.relax(MODEL, name)
    time_for(10)
    result = polytope.relax(MODEL, name, time_limit=LIMIT)
    assert (result.status, result.rounds, result.value) == ("unfinished", 0, None)
    assert finished.upper < result.upper < math.inf
    assert polytope.check(MODEL, result.certificate).upper == result.upper


def test_a_free_energy_that_could_not_be_set_up_in_time_is_not_solved(time_for):
    time_for(10)
    result = polytope.relax(MODEL, "region", time_limit=LIMIT)
    assert (result.status, result.value) == ("unfinished", None)


def test_without_time_for_a_point_or_for_decoding_the_lower_side_is_a_plain_assignment(monkeypatch):
    finished = polytope.relax(MODEL, "local")
    for module in (linear, rounding):
        monkeypatch.setattr(module, "has_time_for", lambda *_: False)
    monkeypatch.delattr(linear, "decode")
    monkeypatch.delattr(rounding, "exact_counts")
    optimum = polytope.relax(MODEL, "local").optimum
    assert -math.inf < optimum.lower <= polytope.solve(MODEL).upper < finished.optimum.lower
    assert optimum.upper == pytest.approx(finished.optimum.upper)


def test_the_solver_leaves_time_to_check_its_duals(time_for):
    layout = time_for(100)
    left = pacing.solving_budget(75, layout, Budget.of(LIMIT)).seconds_left
    assert left == pytest.approx(tuning.RELAX_SOLVING_SHARE * LIMIT / 4, rel=0.05)
    assert pacing.solving_budget(200, layout, Budget.of(LIMIT)).spent


def test_no_pair_starts_without_time_to_set_it_up(time_for):
    time_for(10)
    result = polytope.crosscheck(MODEL, time_limit=LIMIT)
    assert (result.checks, {skip.reason for skip in result.skipped}) == ((), {"the time ran out"})


def test_no_stage_of_a_report_starts_without_time_to_set_it_up(time_for):
    stages = Stages(Budget.of(LIMIT), lambda _: None, layout=time_for(10))
    assert stages.run("bp", lambda _: "ran") == NoResult("the time limit left no room for it")
    time_for(100)
    assert stages.run("bp", lambda _: "ran") == "ran"


def test_highs_is_not_started_with_a_limit_that_it_would_ignore(monkeypatch):
    regions = region_graph(FactorGraph.of(MODEL)[0], "loops:4")
    monkeypatch.setattr(programs.concavity, "speeds", lambda: speeds()._replace(entry=LIMIT))
    with pytest.raises(OverBudget, match="the time ran out"):
        programs.split_entropy(regions, Budget.of(LIMIT))
