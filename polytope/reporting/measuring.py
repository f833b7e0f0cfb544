"""Run everything on one model, within a time limit, and make the results rows of the report's tables."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import polytope
from messagepassing import Budget, FactorGraph, Inference, Layout, Model, OverBudget
from messagepassing.arrays import Bools, Floats, Ints, flattened
from messagepassing.cycles import ProjectionGraph, violated_cycles
from messagepassing.cycles.projection import MAX_LINKS
from messagepassing.regions.specs import DEFAULT_REGIONS
from polytope.output.wording import states_text
from polytope.proof.certificate import Certificate
from polytope.proof.derivation import Interval
from polytope.proof.questions import Marginals
from polytope.proof.verdict import status_of
from polytope.provers.solution import Solution
from polytope.provers.solving import prover_for
from polytope.reporting.results import Accuracy, Comparison, Ladder, Moment, Rung, Study, Variable, is_tight
from polytope.reporting.sentences import model_finding
from polytope.reporting.stages import KIKUCHI_METHODS, METHODS, NoResult, Stages

METHOD_SHARE = 0.05  # of the time limit, at most, since a method that does not converge uses all it gets
FRACTIONAL = 1e-4  # how far below 1 a variable's largest pseudo-marginal must be
LISTED_VARIABLES = 5000
NO_DISTRIBUTION = "the model is infeasible, so it has no distribution"
MAX_MOMENTS = 200
WIDEST = 0.05  # of a marginal's interval; a wider one would make every method look right

Filing = Callable[[str, Certificate], tuple[str, str]]  # saves one; gives its path and the checking command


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

    def run(stage: str, function: str, *arguments: str, unless: str = "") -> Any:
        """One of Polytope's public functions on the model, or NoResult."""

        def work(seconds: float) -> Any:
            time_limit = min(seconds, method_seconds) if stage in METHODS else seconds
            options = {"evidence": evidence, "time_limit": time_limit, "memory": stages.budget.memory}
            if stage in KIKUCHI_METHODS:  # left to choose, they might only repeat BP
                options["regions"] = DEFAULT_REGIONS
            return getattr(polytope, function)(model, *arguments, **options)

        return stages.run(stage, work, unless)

    def relax(relaxations: list[str], solution: Any) -> dict[str, Any]:
        """Each relaxation in turn, until one is tight."""
        results = {}
        reason = ""
        for relaxation in relaxations:
            results[relaxation] = run(f"{relaxation} relaxation", "relax", relaxation, unless=reason)
            upper = getattr(results[relaxation], "upper", None)
            if upper is not None and is_tight(upper, getattr(solution, "lower", -math.inf)):
                reason = f"the {relaxation} relaxation is already tight"
        return results

    layout = FactorGraph.of(model, evidence)[0].layout
    prover_for("map")  # so that no rung is charged for loading it
    maximum = run("MAP", "solve", "map")
    sums = run("ln Z and marginals", "solve", "mar")
    linear = relax(["local", "cycle", "marginal"], maximum)
    marks = _marks_of(linear["local"], layout, stages)
    maximum_ladder = _ladder("map", maximum, linear, file)
    sum_ladder = _ladder("mar", sums, relax(["trw", "trw-cycle"], sums), file, maximum_ladder.lower)

    bounds = getattr(sums, "marginals", None)
    yardstick = _Yardstick(model.layout, layout.cardinalities > 1, bounds, sum_ladder)
    undefined = NO_DISTRIBUTION if maximum_ladder.status == "infeasible" else ""
    methods = [yardstick.judge(method, run(method, "infer", method, unless=undefined)) for method in METHODS]
    crosschecks = run("cross-checks", "crosscheck")
    found = Study(
        model=name,
        finding=model_finding(maximum_ladder, bool(evidence)),
        variable_count=model.layout.variable_count,
        factor_count=model.layout.factor_count,
        observed_count=len(evidence),
        map=maximum_ladder,
        log_z=sum_ladder,
        fractional_count=None if marks.fractional is None else int(marks.fractional.sum()),
        violated_cycle_count=None if marks.cycles is None else len(marks.cycles),
        marginal_width=float(yardstick.widths.max(initial=0)) if bounds else None,
        judged_count=int(yardstick.judged.sum()),
        methods=tuple(methods),
        crosschecks=tuple(_comparisons(crosschecks)),
        variables=tuple(_variables(model, evidence, getattr(maximum, "assignment", None), bounds, marks)),
        seconds=time.perf_counter() - started,
        evidence=tuple(evidence.items()),
        observed=states_text(model, evidence.items()) or "none",
        error="; ".join(stages.errors) or None,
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


def _ladder(
    task: str, solution: Solution | NoResult, relaxed: dict[str, Any], file: Filing, lower: float = -math.inf
) -> Ladder:
    """`lower` is a bound proved elsewhere: any assignment's score is one for ln Z."""
    rungs = []
    moments = []
    upper_from = ""
    if isinstance(solution, Solution):
        lower = max(solution.lower, lower)
        upper_from = solution.upper_from
        stride = len(solution.history) // MAX_MOMENTS + 1
        moments = [Moment(*moment) for moment in solution.history[::-stride][::-1]]
        if solution.history:
            first = solution.history[0]
            rungs.append(_proved("table maxima", first.upper, lower, first.seconds))
    results: dict[str, Any] = relaxed | {"solve": solution}
    for name, result in results.items():
        rung = _rung(name, result, lower)
        if rung.upper is not None and result.certificate:
            path, command = file(f"{task}-{name}", result.certificate)
            rung = replace(rung, certificate=path, command=command)
        rungs.append(rung)
    upper = min((rung.upper for rung in rungs if rung.upper is not None), default=math.inf)
    status = status_of(Interval(lower, upper), None)
    return Ladder(task, str(status), lower, upper, upper_from, tuple(rungs), tuple(moments))


def _rung(name: str, result: Any, lower: float) -> Rung:
    """The bound of an unfinished relaxation holds, but measures its gap only if it shows it to be tight."""
    if isinstance(result, NoResult):
        return Rung(name, skipped=result.skipped, error=result.error)
    if result.upper is None:
        cause = "it proved no bound" if result.finished else "it reached no bound in its share of the time"
        return Rung(name, seconds=result.seconds, skipped=cause)
    rung = _proved(name, result.upper, lower, result.seconds)
    if isinstance(result, Solution):
        return replace(rung, error=result.error)
    rung = replace(rung, inequalities=result.inequalities)
    if result.finished:
        return replace(rung, value=result.value)
    return rung if rung.tight else replace(rung, gap=None, unfinished=True)


def _proved(name: str, upper: float, lower: float, seconds: float) -> Rung:
    gap = upper - lower if lower > -math.inf else None
    return Rung(name, upper, gap, is_tight(upper, lower), seconds=seconds)


class _Yardstick:
    """The certified marginals and ln Z. Only the free variables with narrow intervals are `judged`."""

    def __init__(self, layout: Layout, free: Bools, bounds: Marginals | None, sums: Ladder) -> None:
        self._starts = layout.state_offsets[:-1]
        self._sums = sums
        self._lows = flattened(bounds.lower) if bounds else np.zeros(layout.state_count)
        self._highs = flattened(bounds.upper) if bounds else np.ones(layout.state_count)
        self.widths = np.maximum.reduceat(self._highs - self._lows, self._starts)
        self.judged = free & (self.widths <= WIDEST)

    def judge(self, method: str, result: Inference | NoResult) -> Accuracy:
        if isinstance(result, NoResult):
            return Accuracy(method, skipped=result.skipped, error=result.error)
        if result.marginals is None:
            return Accuracy(method, seconds=result.seconds, skipped=f"it gave no answer ({result.stop})")
        estimate = flattened(result.marginals)
        above = estimate - self._highs
        below = self._lows - estimate
        at_least = np.maximum.reduceat(np.maximum(above, below).clip(min=0), self._starts)[self.judged]
        at_most = np.maximum.reduceat(-np.minimum(above, below), self._starts)[self.judged]
        least = float(at_least.max()) if self.judged.any() else None
        most = float(at_most.max()) if self.judged.any() else None
        log_z = result.log_z if result.log_z is not None and math.isfinite(result.log_z) else None
        excess = None if log_z is None else log_z - min(max(log_z, self._sums.lower), self._sums.upper)
        stop = str(result.stop)
        return Accuracy(method, stop, least, most, log_z, excess, result.seconds, distances=at_least)


def _comparisons(result: Any) -> Iterator[Comparison]:
    if isinstance(result, NoResult):
        outcome = "error" if result.error else "skipped"
        yield Comparison("all", outcome, None, str(result.error or result.skipped))
        return
    for check in result.checks:
        agreement = "differs" if check.finding else "passed"
        yield Comparison(check.name, agreement if check.passed else "failed", check.difference, check.note)
    for skip in result.skipped:
        yield Comparison(skip.name, "skipped", None, skip.reason)
