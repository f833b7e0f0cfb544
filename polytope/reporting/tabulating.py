"""The stages' results as rows of the report's tables."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from messagepassing.arrays import Bools, flattened
from messagepassing.inference import Inference
from messagepassing.layout import Layout
from polytope.proof.certificate import Certificate
from polytope.proof.derivation import Interval
from polytope.proof.verdict import Marginals, status_of
from polytope.provers.solution import Solution
from polytope.reporting.results import Accuracy, Comparison, Ladder, Moment, Rung, is_tight
from polytope.reporting.stages import NoResult

MAX_MOMENTS = 200
WIDEST = 0.05  # of a marginal's interval; a wider one would make every method look right

Filing = Callable[[str, Certificate], tuple[str, str]]  # saves one; gives its path and the checking command


def ladder(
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


class Yardstick:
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


def comparisons(result: Any) -> Iterator[Comparison]:
    if isinstance(result, NoResult):
        outcome = "error" if result.error else "skipped"
        yield Comparison("all", outcome, None, str(result.error or result.skipped))
        return
    for check in result.checks:
        agreement = "differs" if check.finding else "passed"
        yield Comparison(check.name, agreement if check.passed else "failed", check.difference, check.note)
    for skip in result.skipped:
        yield Comparison(skip.name, "skipped", None, skip.reason)
