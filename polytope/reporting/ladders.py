"""The ladder of bounds for one quantity, from the results of `solve` and `relax`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from polytope.proof.certificate import Certificate
from polytope.proof.derivation import Interval
from polytope.proof.verdict import status_of
from polytope.reporting.results import TIGHT, Ladder, Moment, Rung
from polytope.reporting.schedule import Skipped

if TYPE_CHECKING:
    from polytope.provers.relaxing import Relaxation
    from polytope.provers.solving import Solution

MAX_MOMENTS = 200

Filing = Callable[[str, Certificate], tuple[str, str]]  # saves one; gives its path and the checking command


def is_tight(upper: float, lower: float) -> bool:
    return upper == -math.inf or (lower > -math.inf and upper - lower <= TIGHT * (1 + abs(lower)))


def ladder(
    task: str,
    solution: Solution | Skipped,
    relaxed: dict[str, Relaxation | Skipped],
    file: Filing,
    at_least: float = -math.inf,
) -> Ladder:
    """`at_least` is a lower bound proved elsewhere: any assignment's score is one for ln Z."""
    lower = at_least if isinstance(solution, Skipped) else max(solution.lower, at_least)
    history = () if isinstance(solution, Skipped) else solution.history

    def proved(name: str, upper: float, seconds: float, certificate: Certificate | None) -> Rung:
        path, command = file(f"{task}-{name}", certificate) if certificate else (None, None)
        gap = upper - lower if lower > -math.inf else None
        return Rung(
            name, upper, gap, is_tight(upper, lower), seconds=seconds, certificate=path, command=command
        )

    rungs = [proved("table maxima", first.upper, first.seconds, None) for first in history[:1]]
    for name, result in relaxed.items():
        if isinstance(result, Skipped):
            rungs.append(Rung(name, skipped=result.reason))
        elif result.upper is None:
            cause = (
                "it proved no bound" if result.finished else "it reached no bound in its share of the time"
            )
            rungs.append(Rung(name, seconds=result.seconds, skipped=cause))
        else:
            rung = proved(name, result.upper, result.seconds, result.certificate)
            value = result.value if result.finished else None
            rungs.append(replace(rung, value=value, inequalities=result.inequalities))
    if isinstance(solution, Skipped):
        rungs.append(Rung("solve", skipped=solution.reason))
    else:
        rungs.append(proved("solve", solution.upper, solution.seconds, solution.certificate))

    upper = min((rung.upper for rung in rungs if rung.upper is not None), default=math.inf)
    source = "" if isinstance(solution, Skipped) else solution.upper_from
    stride = len(history) // MAX_MOMENTS + 1
    moments = tuple(Moment(*moment) for moment in history[::-stride][::-1])
    status = status_of(Interval(lower, upper), None)
    return Ladder(task, str(status), lower, upper, source, tuple(rungs), moments)
