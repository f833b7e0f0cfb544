"""A relaxation's gap: how far its optimum lies above the true value, from an interval on each."""

import math
from dataclasses import dataclass
from enum import StrEnum

from polytope.proof.rounding import sum_down, sum_up
from polytope.proof.verdict import require_gap, tolerance

Ends = tuple[float | None, float | None]  # None for a side that is not proved


class Tightness(StrEnum):
    TIGHT = "tight"
    LOOSE = "loose"
    OPEN = "open"


@dataclass(frozen=True)
class Gap:
    """lower ≤ optimum − true value ≤ upper, in natural logs. Only a region free energy's can be negative."""

    status: Tightness
    lower: float
    upper: float


def relaxation_gap(optimum: Ends, value: Ends, gap: float | None = None) -> Gap:
    """Compare `relax(...).optimum` with (lower, upper) from `solve`, for the same model, task and evidence.

    It is tight if the two are proved to lie within `gap` of each other, by default as `solve` counts a
    question as solved. It is loose if they are proved to lie further apart, and otherwise open.
    """
    require_gap(gap)
    (least, most), (lowest, highest) = _filled(optimum), _filled(value)
    if most == highest == -math.inf:  # both are infeasible
        return Gap(Tightness.TIGHT, 0.0, 0.0)
    lower = -math.inf if least == -math.inf else sum_down([least, -highest])
    upper = math.inf if lowest == -math.inf else sum_up([most, -lowest])
    allowed = tolerance(highest if math.isfinite(highest) else 0.0, gap)
    if -allowed <= lower and upper <= allowed:
        return Gap(Tightness.TIGHT, lower, upper)
    return Gap(Tightness.LOOSE if lower > allowed or upper < -allowed else Tightness.OPEN, lower, upper)


def _filled(ends: Ends) -> tuple[float, float]:
    lower, upper = ends
    return -math.inf if lower is None else lower, math.inf if upper is None else upper
