"""The question put to a model, and the form of its answer."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import ClassVar, get_type_hints

from messagepassing.arrays import Floats
from messagepassing.errors import InputError
from messagepassing.model import Model
from polytope.proof.derivation import ARGUMENT_TYPES, Interval, Problem, require, typed_argument

TASKS = ("map", "pr", "mar", "mmap")


class Status(StrEnum):
    SOLVED = "solved"
    BOUNDED = "bounded"
    INFEASIBLE = "infeasible"


@dataclass(frozen=True, eq=False)
class Term:
    """A further part of a question, which a certificate holds under the key `KEY`.

    Each kind is a frozen dataclass beside the rules that use it. Its fields are strings, or have the types
    of a rule's arguments, and are as little to be trusted.
    """

    KEY: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "KEY" in vars(cls):  # else it is a base for several kinds
            TERMS[cls.KEY] = cls

    def __post_init__(self) -> None:
        types = get_type_hints(type(self))
        for name, value in vars(self).items():
            if types[name] is str:
                require(type(value) is str, f"{name} is not a string")
            else:
                object.__setattr__(self, name, typed_argument(name, value, ARGUMENT_TYPES[types[name]]))

    def posed(self, model: Model, question: Question, problem: Problem) -> Problem:
        """Raise Rejected unless the term fits the model and the question. It may change the posed tables."""
        return problem

    def concluded(self, model: Model, interval: Interval, gap: float | None, verdict: Verdict) -> Verdict:
        """The verdict with this term stated, and with what the interval's findings prove of it."""
        raise NotImplementedError


TERMS: dict[str, type[Term]] = {}


@dataclass(frozen=True)
class Question:
    task: str
    evidence: tuple[tuple[int, int], ...] = ()  # (variable, state)
    query: tuple[int, ...] | None = None
    terms: tuple[Term, ...] = ()  # at most one of each kind

    def __post_init__(self) -> None:
        if self.task not in TASKS:
            raise InputError(f"there is no task {self.task!r}; choose from {', '.join(TASKS)}")
        if (self.task == "mmap") != (self.query is not None):
            raise InputError("task mmap needs a query, and no other task takes one")
        if len(dict(self.evidence)) < len(self.evidence):
            raise InputError("the evidence lists a variable twice")


@dataclass(frozen=True, eq=False)
class Marginals:
    """For each variable, bounds on the probability of each of its states."""

    lower: tuple[Floats, ...]
    upper: tuple[Floats, ...]


@dataclass(frozen=True, eq=False)
class Verdict:
    """What the checker proved. Values are natural logs; for `mar` they bound ln Z."""

    task: str
    evidence: tuple[tuple[int, int], ...]
    query: tuple[int, ...] | None
    status: Status
    lower: float
    upper: float
    assignment: tuple[int | None, ...] | None  # worth at least `lower`; None for a summed variable
    marginals: Marginals | None
    terms: tuple[Term, ...] = field(default=(), kw_only=True, repr=False, metadata={"json": False})
