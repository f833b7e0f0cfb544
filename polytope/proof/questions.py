"""The question put to a model, and the form of its answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache
from typing import Any, ClassVar, get_type_hints

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.display import Displayed, Row, named_states
from messagepassing.errors import InputError
from messagepassing.formats import listed_query
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.objectives import cutoff_of
from polytope.output.verdicts import verdict_lines
from polytope.proof.derivation import ARGUMENT_TYPES, Interval, Problem, require, typed_argument
from polytope.proof.objectives import SourceValue
from polytope.proof.rounding import Balls

TASKS = ("map", "pr", "mar", "mmap")
OPTIONAL = {"optional": True}  # of a field that only some questions fill; JSON leaves it out of the others

_field_types: Callable[[type], dict[str, Any]] = cache(get_type_hints)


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
        types = _field_types(type(self))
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


def reposed(problem: Problem, tables: Balls, layout: Layout | None = None) -> Problem:
    """For `Term.posed`: the posed problem with other tables. Any further variables are summed."""
    further = (layout or problem.layout).variable_count - problem.layout.variable_count
    maximised = np.append(problem.maximised, np.zeros(further, bool))
    changed = problem.child(tables, Interval.unchanged, layout, maximised)
    return replace(changed, origin=problem.origin, terms=problem.terms)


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
            raise InputError("task mmap needs a query, and apart from mar no other task takes one")
        if len(dict(self.evidence)) < len(self.evidence):
            raise InputError("the evidence lists a variable twice")

    def with_terms(self, *terms: Term) -> Question:
        """With more terms. They are posed in the order of their keys, as when a certificate is read."""
        return replace(self, terms=tuple(sorted((*self.terms, *terms), key=lambda term: term.KEY)))


@dataclass(frozen=True, eq=False)
class Marginals:
    """For each variable, bounds on the probability of each of its states."""

    lower: tuple[Floats, ...]
    upper: tuple[Floats, ...]


@dataclass(frozen=True, eq=False)
class Marginal:
    """Bounds on the probability of each joint state of some variables, with an axis for each."""

    variables: tuple[int, ...]
    lower: Floats
    upper: Floats
    estimate: Floats | None = None  # inside the bounds; `solve` gives one, and `check` none

    def transposed(self, variables: tuple[int, ...]) -> Marginal:
        axes = [self.variables.index(variable) for variable in variables]
        estimate = None if self.estimate is None else self.estimate.transpose(axes)
        return Marginal(variables, self.lower.transpose(axes), self.upper.transpose(axes), estimate)


@dataclass(frozen=True, eq=False)
class Ranked:
    """An assignment, and bounds on its value."""

    assignment: tuple[int, ...]
    lower: float
    upper: float
    model: Model = field(repr=False, metadata={"json": False})

    @property
    def named_assignment(self) -> dict[Any, Any] | None:
        return named_states(self.model, self.assignment)


@dataclass(frozen=True, eq=False)
class Ranking(Sequence[Ranked]):
    """Distinct assignments of positive weight, the best first. No other is worth more than `rest_upper`."""

    asked: int
    listed: tuple[Ranked, ...]
    rest_upper: float

    def __len__(self) -> int:
        return len(self.listed)

    def __getitem__(self, index: Any) -> Any:
        return self.listed[index]


@dataclass(frozen=True, eq=False)
class Verdict(Displayed):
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
    model: Model = field(kw_only=True, repr=False, metadata={"json": False})
    likelihood: dict[int, Floats] | None = field(default=None, kw_only=True, metadata=OPTIONAL)
    unary: tuple[Floats, ...] | None = field(default=None, kw_only=True, metadata=OPTIONAL)
    # The marginals that were asked for, and unless the question is infeasible, bounds on each.
    scopes: tuple[tuple[int, ...], ...] | None = field(default=None, kw_only=True, metadata=OPTIONAL)
    queried: tuple[Marginal, ...] | None = field(default=None, kw_only=True, metadata=OPTIONAL)
    factor_bounds: tuple[Marginal, ...] | None = field(default=None, kw_only=True, metadata=OPTIONAL)
    ranking: Ranking | None = field(default=None, kw_only=True, metadata=OPTIONAL)
    objective: SourceValue | None = field(default=None, kw_only=True, metadata=OPTIONAL)  # a cost or a count

    def lines(self, *details: Row) -> Iterator[str]:
        in_own_sense = [("answer", self.objective.text)] if self.objective else []
        if self.status is Status.BOUNDED and cutoff_of(self.model):
            in_own_sense.append(("note", "the interval allows for the file's bound on the total cost"))
        return verdict_lines(self, *in_own_sense, *details)

    @property
    def named_assignment(self) -> dict[Any, Any] | None:
        """Variable → state, by name where the model has names. It can be given back as evidence."""
        return named_states(self.model, self.assignment)

    def marginal(self, *variables: object) -> Marginal:
        """The marginal of one variable, or the joint one of several, with the axes in the order given."""
        if len(variables) == 1 and isinstance(variables[0], tuple | list):  # as the query listed it
            variables = tuple(variables[0])
        scope = tuple(listed_query(self.model, variables))  # type: ignore[arg-type]
        if self.marginals is None:
            cause = (
                "the question is infeasible" if self.task == "mar" else f"the task was {self.task}, not mar"
            )
            raise InputError(f"there are no marginals: {cause}")
        for asked in self.queried or ():
            if set(asked.variables) == set(scope):
                return asked.transposed(scope)
        if len(scope) == 1 and (self.scopes is None or any(scope[0] in each for each in self.scopes)):
            return Marginal(scope, **{name: ends[scope[0]] for name, ends in vars(self.marginals).items()})
        raise InputError(f"this marginal was not asked for; give query=[{variables!r}]")
