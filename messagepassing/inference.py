"""The calling convention that all methods share: `method(graph, settings, **options) -> Beliefs`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.budget import Budget
from messagepassing.display import (
    Displayed,
    assignment_text,
    marginal_lines,
    named_states,
    question_rows,
    table,
    time_row,
)
from messagepassing.errors import InputError
from messagepassing.factor_marginals import factor_tables
from messagepassing.graph import FactorGraph
from messagepassing.model import Model


class Stop(StrEnum):
    """Why a method stopped."""

    CONVERGED = "converged"
    FINISHED = "finished"  # it does a fixed amount of work
    ITERATION_LIMIT = "iteration limit"
    TIME_LIMIT = "time limit"
    NOT_MIXED = "not mixed"
    MIXING_UNPROVED = "irreducibility unproved"
    CONTRADICTION = "contradiction"  # it met a variable with no possible state
    NO_START = "no start found"  # a short search found no assignment of positive weight, but there may be one


@dataclass(frozen=True)
class Settings:
    """What every method understands. Where a field is None the method chooses."""

    iterations: int | None = None
    tolerance: float | None = None
    seed: int = 0
    maximised: Bools | None = None  # the query of marginal MAP
    budget: Budget = field(default_factory=Budget)

    def __post_init__(self) -> None:
        if self.iterations is not None and self.iterations < 1:
            raise InputError(f"iterations must be at least 1, not {self.iterations}")
        if self.tolerance is not None and not self.tolerance >= 0:
            raise InputError(f"the tolerance must be 0 or more, not {self.tolerance}")
        if self.seed < 0:
            raise InputError(f"the seed must be 0 or more, not {self.seed}")


@dataclass(frozen=True, eq=False)
class Beliefs:
    """A method's estimates, flat and in the terms of the factor graph that it ran on."""

    stop: Stop
    iterations: int
    residual: float | None = None
    log_z: float | None = None
    marginals: Floats | None = None  # one for each state
    assignment: Ints | None = None  # −1 for a summed variable
    value: float | None = None  # the assignment's score, summed over any summed variables
    dual: float | None = None  # the dual objective of a MAP method
    factor_beliefs: Floats | None = None  # one for each entry
    messages: Floats | None = None  # for a warm start
    details: Mapping[str, Any] = field(default_factory=dict)  # the method's own figures, fit for JSON

    @property
    def converged(self) -> bool:
        return self.stop in (Stop.CONVERGED, Stop.FINISHED)


@dataclass(frozen=True, eq=False)
class Inference(Displayed):
    """What `infer` returns, in the model's own terms. Every number is an estimate."""

    method: str
    evidence: tuple[tuple[int, int], ...]  # (variable, state)
    query: tuple[int, ...] | None
    converged: bool
    stop: Stop
    iterations: int
    residual: float | None
    log_z: float | None
    marginals: tuple[Floats, ...] | None
    assignment: tuple[int | None, ...] | None
    value: float | None
    dual: float | None
    details: Mapping[str, Any]
    seconds: float
    beliefs: Beliefs = field(repr=False, metadata={"json": False})
    summing: bool = field(repr=False, metadata={"json": False})  # as `FactorGraph.of` was called
    model: Model = field(repr=False, metadata={"json": False})
    likelihood: dict[int, Floats] | None = field(default=None, metadata={"optional": True})

    @property
    def named_assignment(self) -> dict[Any, Any] | None:
        return named_states(self.model, self.assignment)

    @cached_property
    def factor_marginals(self) -> tuple[Floats, ...] | None:
        """A table like each of the model's. None for a method that keeps no beliefs about factors."""
        if self.beliefs.factor_beliefs is None:
            return None
        way_back = FactorGraph.of(self.model, dict(self.evidence), summing=self.summing)[1]
        return factor_tables(self.model, way_back, self.beliefs.factor_beliefs)

    def lines(self) -> Iterator[str]:
        outcome = self.stop if self.converged else f"not converged ({self.stop})"
        yield f"{self.method}: {outcome} after {self.iterations:,} iterations. All figures are estimates."
        figures = {"ln Z": self.log_z, "value": self.value, "dual": self.dual, "residual": self.residual}
        rows = [
            (name.replace("_", " "), f"{value:.10g}" if isinstance(value, float) else str(value))
            for name, value in (figures | dict(self.details)).items()
            if isinstance(value, float | int | str)
        ]
        rows += question_rows(self.model, self.evidence, self.query)
        rows.append(time_row(self.seconds))
        if self.assignment is not None:
            rows.append(("assignment", assignment_text(self.model, self.assignment)))
        yield from table(rows)
        if marginals := self.marginals:
            yield "marginals:"
            yield from marginal_lines(
                self.model, lambda variable, state: [f"{marginals[variable][state]:.6f}"]
            )
