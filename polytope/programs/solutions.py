"""What solving a program gives. All of it is a solver's word, and so an estimate."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self, TypeVar

from messagepassing.arrays import Floats
from messagepassing.cycles import Cycles
from messagepassing.cycles.inequalities import CutPool

Item = TypeVar("Item")
SMALLEST_BELIEF = 1e-14  # a solver's beliefs are noise below this


class Named(tuple[Item, ...]):
    """A tuple whose items can also be looked up by name."""

    by_name: dict[str, Item]

    def __new__(cls, items: Iterable[Item] = (), names: Iterable[str] = ()) -> Self:
        named = super().__new__(cls, items)
        named.by_name = dict(zip(names, named, strict=False))  # pickle passes no names, and sets them later
        return named

    def __getitem__(self, key: Any) -> Any:
        return self.by_name[key] if isinstance(key, str) else super().__getitem__(key)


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
    duals: Named[Floats] = field(default=Named(), repr=False)  # for each constraint, by position or by name
    cuts: CutPool = field(default_factory=CutPool, repr=False)  # the cycle inequalities that were added
    rounds: int = 1  # the number of programs solved

    @property
    def finished(self) -> bool:
        return self.status.finished

    @property
    def cycles(self) -> Cycles:
        return self.cuts.cycles

    @property
    def multipliers(self) -> Floats:
        return self.cuts.multipliers
