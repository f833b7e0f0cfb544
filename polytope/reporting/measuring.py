"""Run everything on one model, within a time limit."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import polytope
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.budget import Budget
from messagepassing.cycles import ProjectionGraph, violated_cycles
from messagepassing.cycles.projection import MAX_LINKS
from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.regions.specs import DEFAULT_REGIONS
from polytope.provers.tasks import prover_for
from polytope.reporting.errors import Yardstick
from polytope.reporting.ladders import Filing, is_tight, ladder
from polytope.reporting.results import Comparison, Study, Variable
from polytope.reporting.schedule import Schedule, Skipped
from polytope.reporting.sentences import model_finding

KIKUCHI_METHODS = ("gbp", "double-loop")
METHODS = ("bp", "trw", "mean-field", "gibbs", "ais", *KIKUCHI_METHODS)
STAGES = {  # in order, each with its claim on the time
    "MAP": 9.0,
    "ln Z and marginals": 7.0,
    "local relaxation": 3.0,
    "cycle relaxation": 5.0,
    "marginal relaxation": 1.0,
    "violated cycles": 0.5,
    "trw relaxation": 3.0,
    "trw-cycle relaxation": 2.0,
    **dict.fromkeys(METHODS, 0.7),
    "cross-checks": 4.0,
}
METHOD_SHARE = 0.05  # of the time limit, at most, since a method that does not converge uses all it gets
FRACTIONAL = 1e-4  # how far below 1 a variable's largest pseudo-marginal must be
LISTED_VARIABLES = 5000
NO_DISTRIBUTION = "the model is infeasible, so it has no distribution"


class Marks(NamedTuple):
    """What the drawing of the graph shows. None where the local relaxation gave no optimum."""

    layout: Layout
    fractional: Bools | None
    cycles: list[Ints] | None  # the variables round each, the most violated first


@dataclass(frozen=True)
class Subject:
    """One model under study, and the limits that its stages share."""

    name: str
    model: Model
    evidence: dict[int, int]
    schedule: Schedule
    memory: int

    def run(self, stage: str, function: str, *arguments: str, unless: str = "") -> Any:
        """One of Polytope's public functions on the model, or Skipped."""

        def work(time_limit: float) -> Any:
            if stage in METHODS:
                time_limit = min(time_limit, METHOD_SHARE * self.schedule.seconds)
            options = {"evidence": self.evidence, "time_limit": time_limit, "memory": self.memory}
            if stage in KIKUCHI_METHODS:  # left to choose, they might only repeat BP
                options["regions"] = DEFAULT_REGIONS
            return getattr(polytope, function)(self.model, *arguments, **options)

        return self.schedule.run(stage, work, unless)

    def relax(self, names: list[str], solution: Any) -> dict[str, Any]:
        """Each relaxation in turn, until one is tight."""
        results, reason, lower = {}, "", getattr(solution, "lower", -math.inf)
        for name in names:
            result = results[name] = self.run(f"{name} relaxation", "relax", name, unless=reason)
            if getattr(result, "upper", None) is not None and is_tight(result.upper, lower):
                reason = f"the {name} relaxation is already tight"
        return results


def study(subject: Subject, file: Filing) -> tuple[Study, Marks]:
    started, model, evidence = time.perf_counter(), subject.model, subject.evidence
    layout = FactorGraph.of(model, evidence)[0].layout
    prover_for("map")  # so that no rung is charged for loading it
    maximum = subject.run("MAP", "solve", "map")
    sums = subject.run("ln Z and marginals", "solve", "mar")
    linear = subject.relax(["local", "cycle", "marginal"], maximum)
    fractional, cycles = _marks_of(linear["local"], layout, subject.schedule)
    maximum_ladder = ladder("map", maximum, linear, file)
    sum_ladder = ladder("mar", sums, subject.relax(["trw", "trw-cycle"], sums), file, maximum_ladder.lower)

    bounds = getattr(sums, "marginals", None)
    yardstick = Yardstick(model.layout, layout.cardinalities > 1, bounds, sum_ladder)
    undefined = NO_DISTRIBUTION if maximum_ladder.status == "infeasible" else ""
    methods = tuple(
        yardstick.judge(name, subject.run(name, "infer", name, unless=undefined)) for name in METHODS
    )
    comparisons = _comparisons(subject.run("cross-checks", "crosscheck"))
    found = Study(
        model=subject.name,
        finding=model_finding(maximum_ladder, bool(evidence)),
        variable_count=model.layout.variable_count,
        factor_count=model.layout.factor_count,
        observed_count=len(evidence),
        map=maximum_ladder,
        log_z=sum_ladder,
        fractional_count=None if fractional is None else int(fractional.sum()),
        violated_cycle_count=None if cycles is None else len(cycles),
        marginal_width=float(yardstick.widths.max(initial=0)) if bounds else None,
        judged_count=int(yardstick.judged.sum()),
        methods=methods,
        crosschecks=comparisons,
        variables=_variables(model, evidence, getattr(maximum, "assignment", None), fractional, bounds),
        seconds=time.perf_counter() - started,
    )
    return found, Marks(layout, fractional, cycles)


def _marks_of(local: Any, layout: Layout, schedule: Schedule) -> tuple[Bools | None, list[Ints] | None]:
    beliefs: Any = None if isinstance(local, Skipped) or not local.finished else local.factor_beliefs
    search = partial(_violated_cycles, layout, beliefs)
    cycles = schedule.run("violated cycles", search, unless="there is no optimum" if beliefs is None else "")
    if beliefs is None:
        return None, None
    largest = np.maximum.reduceat(beliefs[: layout.state_count], layout.state_offsets[:-1])
    return largest < 1 - FRACTIONAL, None if isinstance(cycles, Skipped) else cycles


def _violated_cycles(layout: Layout, beliefs: Floats, time_limit: float) -> list[Ints] | Skipped:
    projection, budget = ProjectionGraph(layout), Budget.of(time_limit)
    if projection.link_count > MAX_LINKS:
        return Skipped("the model has too many states")
    network, cut = projection.network, projection.cut_probabilities(beliefs)
    cycles = violated_cycles(network, cut, tolerance=FRACTIONAL, budget=budget)
    if not len(cycles):
        return Skipped("the time ran out") if budget.spent else []
    cycles = cycles[np.argsort(cycles.slacks(cut), kind="stable")]
    rounds = projection.variables_round(cycles)
    return list({frozenset(cycle.tolist()): cycle for cycle in rounds}.values())


def _comparisons(result: Any) -> tuple[Comparison, ...]:
    if isinstance(result, Skipped):
        return (Comparison("all", "skipped", None, result.reason),)
    made = [
        Comparison(
            c.name, "failed" if not c.passed else "differs" if c.finding else "passed", c.difference, c.note
        )
        for c in result.checks
    ]
    return (*made, *(Comparison(skip.name, "skipped", None, skip.reason) for skip in result.skipped))


def _variables(
    model: Model,
    evidence: dict[int, int],
    assignment: tuple[int, ...] | None,
    fractional: Bools | None,
    bounds: Any,
) -> tuple[Variable, ...]:
    def describe(variable: int) -> Variable:
        state = int(bounds.estimate[variable].argmax()) if bounds else 0
        return Variable(
            name=model.variable_name(variable),
            observed=variable in evidence,
            map_state=model.state_name(variable, assignment[variable]) if assignment else None,
            fractional=None if fractional is None else bool(fractional[variable]),
            likeliest_state=model.state_name(variable, state) if bounds else None,
            probability_lower=float(bounds.lower[variable][state]) if bounds else None,
            probability_upper=float(bounds.upper[variable][state]) if bounds else None,
        )

    return tuple(map(describe, range(min(model.layout.variable_count, LISTED_VARIABLES))))
