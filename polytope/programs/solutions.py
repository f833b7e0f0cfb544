"""What solving a program gives. All of it is a solver's word, and so an estimate."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.cycles.inequalities import Cycles

SMALLEST_BELIEF = 1e-14  # a solver's beliefs are noise below this


class Termination(StrEnum):
    OPTIMAL = "optimal"
    STATIONARY = "stationary"  # the objective is not known to be concave, so there may be better points
    INACCURATE = "inaccurate"  # the solver stalled short of its tolerances
    INFEASIBLE = "infeasible"
    UNFINISHED = "unfinished"  # out of time or iterations
    FAILED = "failed"

    @property
    def finished(self) -> bool:
        return self in (Termination.OPTIMAL, Termination.STATIONARY, Termination.INFEASIBLE)


@dataclass(frozen=True, eq=False)
class ProgramSolution:
    """`value` is −inf if the program is infeasible, and None if the solver reached no point."""

    status: Termination
    value: float | None = None
    beliefs: Floats | None = field(default=None, repr=False)  # for each entry of the program's regions
    duals: tuple[Floats, ...] = field(default=(), repr=False)  # for each of the program's constraints
    cycles: Cycles = field(default_factory=Cycles.joined, repr=False)  # the inequalities that were added
    multipliers: Floats = field(default_factory=lambda: np.zeros(0), repr=False)  # their duals
    rounds: int = 1  # the number of programs solved

    @property
    def finished(self) -> bool:
        return self.status.finished
