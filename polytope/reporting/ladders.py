"""The results of `solve` and `relax` on one quantity as a ladder, with each rung's gap as an interval."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from polytope.proof.certificate import Certificate
from polytope.proof.derivation import Interval
from polytope.proof.verdict import status_of
from polytope.provers.gaps import Ends, Tightness, relaxation_gap
from polytope.provers.relaxing import Relaxation
from polytope.provers.solution import Solution
from polytope.reporting.results import Ladder, Moment, Rung
from polytope.reporting.stages import NoResult

TIGHT = 1e-6  # a gap up to this share of 1 + |value| is within the LP solvers' own tolerance
MAX_MOMENTS = 200
VERDICTS = {Tightness.TIGHT: "tight", Tightness.LOOSE: "loose", Tightness.OPEN: "unfinished"}

Filing = Callable[[str, Certificate], tuple[str, str]]  # saves one; gives its path and the checking command


def ladder_of(
    task: str,
    solution: Solution | NoResult,
    relaxed: Mapping[str, Relaxation | NoResult],
    file: Filing | None = None,
    lower: float = -math.inf,
) -> Ladder:
    """`lower` is a bound proved elsewhere: any assignment's score is one for ln Z."""
    results: dict[str, Solution | Relaxation | NoResult] = {**relaxed, "solve": solution}
    uppers = [getattr(result, "upper", None) for result in results.values()]
    upper = min((bound for bound in uppers if bound is not None), default=math.inf)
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
            rung = Rung("table maxima", first.upper, seconds=first.seconds)
            rungs.append(_with_gap(rung, (first.upper, first.upper), lower, upper))
    for name, result in results.items():
        rung = rung_of(name, result, lower, upper)
        if file and not isinstance(result, NoResult) and rung.upper is not None and result.certificate:
            path, command = file(f"{task}-{name}", result.certificate)
            rung = replace(rung, certificate=path, command=command)
        rungs.append(rung)
    status = status_of(Interval(lower, upper), None)
    return Ladder(task, str(status), lower, upper, upper_from, tuple(rungs), tuple(moments))


def rung_of(name: str, result: Solution | Relaxation | NoResult, lower: float, upper: float) -> Rung:
    """The true value lies in [lower, upper]."""
    if isinstance(result, NoResult):
        return Rung(name, skipped=result.skipped, error=result.error)
    rung = Rung(name, result.upper, seconds=result.seconds)
    if isinstance(result, Solution):
        return _with_gap(replace(rung, error=result.error), (result.upper, result.upper), lower, upper)
    least, most = result.optimum
    if result.upper is None and least is None and most is None:
        cause = "it proved no bound" if result.finished else "it reached no bound in its share of the time"
        return replace(rung, skipped=cause)
    rung = replace(rung, inequalities=result.inequalities, optimum_lower=least, optimum_upper=most)
    rung = _with_gap(rung, result.optimum, lower, upper, signed=result.relaxation == "region")
    if result.finished:
        return replace(rung, value=result.value)
    return rung if rung.tight else replace(rung, gap=None, unfinished=True)


def _with_gap(rung: Rung, optimum: Ends, lower: float, upper: float, signed: bool = False) -> Rung:
    """Unless it is `signed`, the optimum is never below the true value."""
    gap = relaxation_gap(optimum, (lower, upper))
    least = gap.lower if signed else max(gap.lower, 0.0)
    status = gap.status
    allowed = TIGHT * (1 + abs(lower))
    if status is Tightness.OPEN and lower > -math.inf and max(-least, gap.upper) <= allowed:
        status = Tightness.TIGHT
    return replace(
        rung,
        gap=rung.upper - lower if rung.upper is not None and lower > -math.inf else None,
        tight=status is Tightness.TIGHT,
        gap_lower=least,
        gap_upper=gap.upper,
        verdict=VERDICTS[status],
    )
