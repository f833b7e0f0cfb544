"""Run everything on one model, within a time limit, and make the results rows of the report's tables."""

import math
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import polytope
from messagepassing import Budget, FactorGraph, Layout, Model, OverBudget
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.cycles import ProjectionGraph, violated_cycles
from messagepassing.cycles.projection import MAX_LINKS
from messagepassing.display import states_text, vectors_text
from messagepassing.likelihoods import likelihood_of, prior_of
from messagepassing.regions.specs import DEFAULT_REGIONS
from messagepassing.structured import needs_sums
from polytope.provers.searches import prover_for
from polytope.reporting.accuracy import Yardstick
from polytope.reporting.ladders import Filing, ladder_of, rung_of
from polytope.reporting.results import Comparison, Ladder, StateMarginal, Study, Variable
from polytope.reporting.sentences import methods_finding, model_finding
from polytope.reporting.stages import KIKUCHI_METHODS, METHODS, NoResult, Stages

METHOD_SHARE = 0.05  # of the time limit, at most, since a method that does not converge uses all it gets
FRACTIONAL = 1e-4  # how far below 1 a variable's largest pseudo-marginal must be
LISTED_VARIABLES = 5000
LISTED_STATES = 100_000
NO_DISTRIBUTION = "the model is infeasible, so it has no distribution"


class Marks(NamedTuple):
    """What the drawing of the graph shows. None where the local relaxation gave no optimum."""

    layout: Layout
    fractional: Bools | None
    cycles: list[Ints] | None  # the variables round each, the most violated first


def study(
    name: str, model: Model, evidence: dict[int, int], stages: Stages, file: Filing
) -> tuple[Study, Marks]:
    started = time.perf_counter()
    method_seconds = METHOD_SHARE * stages.budget.seconds_left

    def run(stage: str, function: str, *arguments: str, unless: str = "", **keywords: Any) -> Any:
        """One of Polytope's public functions on the model, or NoResult."""

        def work(seconds: float) -> Any:
            time_limit = min(seconds, method_seconds) if stage in METHODS else seconds
            options = {"evidence": evidence, "time_limit": time_limit, "memory": stages.budget.memory}
            if stage in KIKUCHI_METHODS:  # left to choose, they might only repeat BP
                options["regions"] = DEFAULT_REGIONS
            return getattr(polytope, function)(model, *arguments, **options, **keywords)

        return stages.run(stage, work, unless)

    def relax(relaxations: list[str], truth: Ladder) -> dict[str, Any]:
        """Each relaxation in turn, until one is tight."""
        results = {}
        reason = ""
        for relaxation in relaxations:
            results[relaxation] = run(f"{relaxation} relaxation", "relax", relaxation, unless=reason)
            if rung_of(relaxation, results[relaxation], truth.lower, truth.upper).tight:
                reason = f"the {relaxation} relaxation is already tight"
        return results

    summing = needs_sums(model, evidence, stages.budget)
    layout = FactorGraph.of(model, evidence, summing=summing, budget=stages.budget)[0].layout
    stages.layout = layout
    prover_for("map")  # so that no rung is charged for loading it
    maximum = run("MAP", "solve", "map")
    sums = run("ln Z and marginals", "solve", "mar")
    linear = relax(["local", "cycle", "marginal"], ladder_of("map", maximum, {}))
    marks = _marks_of(linear["local"], layout, stages)
    maximum_ladder = ladder_of("map", maximum, linear, file)
    reweighted = relax(["trw", "trw-cycle"], ladder_of("mar", sums, {}))
    sum_ladder = ladder_of("mar", sums, reweighted, file, maximum_ladder.lower)

    bounds = getattr(sums, "marginals", None)
    assignment = getattr(maximum, "assignment", None)
    yardstick = Yardstick(model, evidence, bounds, sum_ladder)
    undefined = NO_DISTRIBUTION if maximum_ladder.status == "infeasible" else ""
    estimates = {method: run(method, "infer", method, unless=undefined) for method in METHODS}
    methods = yardstick.accuracies(estimates)
    results = [maximum, sums, *linear.values(), *reweighted.values()]
    proved = [result for result in results if not isinstance(result, NoResult)]
    crosschecks = run("cross-checks", "crosscheck", reuse=proved)
    count = model.layout.variable_count
    found = Study(
        model=name,
        finding=model_finding(maximum_ladder, bool(evidence)),
        variable_count=count,
        factor_count=prior_of(model).layout.factor_count,
        observed_count=len(evidence),
        map=maximum_ladder,
        log_z=sum_ladder,
        fractional_count=None if marks.fractional is None else int(marks.fractional[:count].sum()),
        violated_cycle_count=None if marks.cycles is None else len(marks.cycles),
        marginal_width=float(yardstick.widths.max(initial=0)) if bounds else None,
        judged_count=int(yardstick.judged.sum()),
        methods=methods,
        crosschecks=tuple(_comparisons(crosschecks)),
        variables=tuple(_variables(model, evidence, assignment, bounds, marks)),
        seconds=time.perf_counter() - started,
        evidence=tuple(evidence.items()),
        observed=states_text(model, evidence.items()) or "none",
        error="; ".join(stages.errors) or None,
        methods_finding=methods_finding(methods),
        errors=tuple(yardstick.misses(estimates)),
        marginals=tuple(_marginals(model, evidence, assignment, bounds)),
        likelihood=vectors_text(model, likelihood_of(model) or {}) or None,
    )
    return found, marks


def _marks_of(local: Any, layout: Layout, stages: Stages) -> Marks:
    beliefs = local.factor_beliefs if getattr(local, "finished", False) else None
    if beliefs is None:
        stages.announce("violated cycles")  # so that the count of stages still adds up
        return Marks(layout, None, None)
    cycles = stages.run("violated cycles", partial(_violated_cycles, layout, beliefs))
    largest = np.maximum.reduceat(beliefs[: layout.state_count], layout.state_offsets[:-1])
    return Marks(layout, largest < 1 - FRACTIONAL, None if isinstance(cycles, NoResult) else cycles)


def _violated_cycles(layout: Layout, beliefs: Floats, seconds: float) -> list[Ints]:
    budget = Budget.of(seconds)
    projection = ProjectionGraph(layout)
    if projection.link_count > MAX_LINKS:
        raise OverBudget("the model has too many states")
    cut = projection.cut_probabilities(beliefs)
    cycles = violated_cycles(projection.network, cut, tolerance=FRACTIONAL, budget=budget)
    if not len(cycles):
        budget.require()  # to find none means nothing if the time ran out
        return []
    rounds = projection.variables_round(cycles[np.argsort(cycles.slacks(cut), kind="stable")])
    return list({frozenset(cycle.tolist()): cycle for cycle in rounds}.values())


def _variables(
    model: Model, evidence: dict[int, int], assignment: tuple[int, ...] | None, bounds: Any, marks: Marks
) -> Iterator[Variable]:
    for variable in range(min(model.layout.variable_count, LISTED_VARIABLES)):
        state = int(bounds.estimate[variable].argmax()) if bounds else 0
        yield Variable(
            name=model.variable_name(variable),
            observed=variable in evidence,
            map_state=model.state_name(variable, assignment[variable]) if assignment else None,
            fractional=None if marks.fractional is None else bool(marks.fractional[variable]),
            likeliest_state=model.state_name(variable, state) if bounds else None,
            probability_lower=float(bounds.lower[variable][state]) if bounds else None,
            probability_upper=float(bounds.upper[variable][state]) if bounds else None,
        )


def _marginals(
    model: Model, evidence: dict[int, int], assignment: tuple[int, ...] | None, bounds: Any
) -> Iterator[StateMarginal]:
    """Every state of as many variables as fit."""
    count = np.searchsorted(model.layout.state_offsets[1:], LISTED_STATES, side="right")
    for variable, cardinality in enumerate(model.cardinalities[:count]):
        for state in range(cardinality):
            yield StateMarginal(
                variable=model.variable_name(variable),
                state=model.state_name(variable, state),
                observed=variable in evidence,
                in_map=assignment[variable] == state if assignment else None,
                probability_lower=float(bounds.lower[variable][state]) if bounds else None,
                probability_upper=float(bounds.upper[variable][state]) if bounds else None,
            )


def _comparisons(result: Any) -> Iterator[Comparison]:
    if isinstance(result, NoResult):
        outcome = "error" if result.error else "skipped"
        yield Comparison("all", outcome, None, str(result.error or result.skipped))
        return
    for check in result.checks:
        if not check.passed:
            yield Comparison(check.name, "failed", check.difference, check.note)
        elif math.isnan(check.difference):
            yield Comparison(check.name, "unconverged", None, check.note)
        else:
            outcome = "differs" if check.finding else "passed"
            yield Comparison(check.name, outcome, check.difference, check.note)
    for skip in result.skipped:
        yield Comparison(skip.name, "skipped", None, skip.reason)
