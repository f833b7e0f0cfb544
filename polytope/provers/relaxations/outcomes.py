"""What a relaxation's prover is given, and what it returns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from messagepassing import Budget
from messagepassing.regions import RegionGraph, RegionSpec
from messagepassing.regions.specs import DEFAULT_REGIONS
from polytope.programs import ProgramSolution, Termination
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.relaxed import Relaxed

NOT_SOLVED = ProgramSolution(Termination.UNFINISHED, rounds=0)


class Request(NamedTuple):
    name: str  # of a row of the table
    regions: RegionSpec = DEFAULT_REGIONS
    level: int = 0  # of Sherali-Adams
    connected: bool = False

    @property
    def title(self) -> str:
        return f"{self.name}:{self.level}" if self.level else self.name


@dataclass(frozen=True, eq=False)
class SolvedProgram:
    """A solved program. `prove` gives bounds that have the finding `optimum`, and further bounds on V.

    It may raise OverBudget after any of them.
    """

    solution: ProgramSolution
    bound: Bound | None  # on V
    regions: RegionGraph  # those of `solution.beliefs`
    prove: Callable[[Budget], Iterable[Bound]] = lambda budget: ()


class Relaxer(NamedTuple):
    """A row of the table. `term` gets the problem without a term, and `solve` the one posed with it."""

    task: str
    term: Callable[[Request, Problem, Budget], Relaxed]
    solve: Callable[[Request, Problem, Budget], SolvedProgram]
