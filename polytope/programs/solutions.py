"""What solving a program gives: a solver's word, and a bound that the checker proves from it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from messagepassing.arrays import Floats
from messagepassing.cycles import Cycles
from messagepassing.cycles.inequalities import CutPool
from messagepassing.display import Displayed, table
from polytope.output.wording import QUANTITIES, rounded

if TYPE_CHECKING:
    from polytope.programs.extensions import Extension
    from polytope.proof.certificate import Certificate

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


class ProgramProof(NamedTuple):
    upper: float | None
    certificate: Certificate | None
    note: str


@dataclass(frozen=True, eq=False)
class ProgramSolution(Displayed):
    """`value` is an estimate: −inf if the program is infeasible, and None if the solver reached no point.

    `upper` and `certificate` are proved when first asked for, which takes about as long as solving did.
    """

    status: Termination
    value: float | None = None
    beliefs: Floats | None = field(default=None, repr=False)  # for each entry of the program's regions
    duals: Named[Floats] = field(default=Named(), repr=False)  # for each constraint, by position or by name
    cuts: CutPool = field(default_factory=CutPool, repr=False)  # the cycle inequalities that were added
    rounds: int = 1  # the number of programs solved
    moments: Floats | None = field(default=None, repr=False)  # the matrix of a semidefinite program
    extension: Extension | str = field(default="no rule bounds this program", repr=False)  # or why none

    @property
    def upper(self) -> float | None:
        """A checked bound on the MAP value, or ln Z, of the assignments that meet the added constraints."""
        return self._proof.upper

    @property
    def certificate(self) -> Certificate | None:
        """The proof of `upper`, which states the constraints."""
        return self._proof.certificate

    @property
    def note(self) -> str:
        """What `upper` bounds, or why there is only an estimate."""
        return self._proof.note

    def lines(self) -> Iterator[str]:
        yield f"{self.status}: {self.note}"
        rows = [] if self.value is None else [("value", f"{self.value:.10g}")]
        yield from table(rows if self.upper is None else [*rows, ("upper", rounded(self.upper, +1))])

    @cached_property
    def _proof(self) -> ProgramProof:
        # These load cvxpy, and import this module.
        from polytope.programs.constraining import prove_extension
        from polytope.programs.extensions import NotProvable

        try:
            if isinstance(self.extension, str):
                raise NotProvable(self.extension)
            verdict, certificate = prove_extension(self.extension, self)
        except NotProvable as reason:
            return ProgramProof(None, None, f"the value is an estimate, and no bound is proved: {reason}")
        over = " over the assignments that meet the added constraints" if verdict.terms else ""
        note = (
            f"the value is an estimate, and upper is a checked bound on the {QUANTITIES[verdict.task]}{over}"
        )
        return ProgramProof(verdict.upper, certificate, note)

    @property
    def finished(self) -> bool:
        return self.status.finished

    @property
    def cycles(self) -> Cycles:
        return self.cuts.cycles

    @property
    def multipliers(self) -> Floats:
        return self.cuts.multipliers
