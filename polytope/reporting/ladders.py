"""The ladder of bounds for one quantity, from the results of `solve` and `relax`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from polytope.proof.certificate import Certificate
from polytope.proof.derivation import Interval
from polytope.proof.verdict import status_of
from polytope.provers.solution import Solution
from polytope.reporting.results import TIGHT, Ladder, Moment, Rung
from polytope.reporting.stages import NoResult

MAX_MOMENTS = 200

Filing = Callable[[str, Certificate], tuple[str, str]]  # saves one; gives its path and the checking command


def is_tight(upper: float, lower: float) -> bool:
    return upper == -math.inf or (lower > -math.inf and upper - lower <= TIGHT * (1 + abs(lower)))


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
