"""Problems, bounds on them, and the steps that derive one from another.

Provers call the rules directly. Each call checks its arguments, does its own arithmetic and records a
`Step`, so a `Bound` that a rule returned is proved, and its steps are its certificate.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar, cast, get_args, get_type_hints

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, frozen
from messagepassing.budget import Budget, OverBudget
from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout
from polytope.proof.rounding import Balls, magnitudes

MAX_MAGNITUDE = 1e150  # of arguments and entries, so that neither sums nor products of two overflow


class Rejected(Exception):
    """A step does not follow, or a certificate does not prove what it claims."""


BAD_DATA = (ArithmeticError, LookupError, MemoryError, RecursionError, TypeError, ValueError)
REFUSALS = (Rejected, OverBudget, *BAD_DATA)


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Rejected(otherwise)


def require_indices(indices: Ints | int, count: int, what: str) -> None:
    require(np.all((indices >= 0) & (indices < count)), f"{what} is out of range")


Findings = Mapping[str, tuple[Any, Any]]  # the ends of an interval on each named number, or array of numbers


class Interval(NamedTuple):
    """lower ≤ V ≤ upper, for the value V = max over x_Q of ln Σ over the rest of exp θ(x)."""

    lower: float = -math.inf
    upper: float = math.inf
    marginals: tuple[Floats, Floats] | None = None  # (lows, highs) for each state; only if Q is empty
    assignment: Ints | None = None  # states for all of Q that are worth at least `lower`
    findings: Findings | None = None  # about the terms of the question, so only on the posed problem

    def unchanged(self) -> Interval:
        """The lift when the child has the same θ(x) for every x."""
        return self

    def upper_only(self) -> Interval:
        """The lift when V(parent) ≤ V(child)."""
        return Interval(upper=self.upper)

    def lower_only(self) -> Interval:
        """The lift when V(child) ≤ V(parent)."""
        return Interval(lower=self.lower)


Lift = Callable[[Interval], Interval]  # from a problem to its parent
Decoder = Callable[[Ints], Ints]  # likewise for an assignment, which only provers need
Combine = Callable[[Sequence[Interval]], Interval]  # from the parts of a split to the whole
Poll = Callable[..., None]  # as `Budget.require`
Kind = TypeVar("Kind")


@dataclass(frozen=True, eq=False)
class Step:
    rule: str
    premises: tuple[Step, ...]
    arguments: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Origin:
    """A problem's identity, without its tables. `lift` turns an interval on it into one on its parent.

    Through `poll`, a replay limits what lifts take. Provers lift their bounds however late it is.
    """

    parent: Origin | None = None
    lift: Lift = Interval.unchanged
    part: tuple[Junction, int] | None = None
    poll: Poll = lambda size=0: None

    def lineage(self) -> Iterator[Origin]:
        origin: Origin | None = self
        while origin is not None:
            self.poll()
            yield origin
            origin = origin.parent

    def nearest_part(self) -> tuple[Origin, Junction, int]:
        """The latest problem in the lineage that is a part of a split, with that split and its index."""
        for origin in self.lineage():
            if origin.part:
                return origin, *origin.part
        raise Rejected("a bound is not on a part")


@dataclass(frozen=True, eq=False)
class Junction:
    """How intervals on all the parts of a split give one on the problem that was split."""

    origin: Origin
    count: int
    combine: Combine


@dataclass(frozen=True, eq=False)
class Problem:
    """One exact real model, whose log-entries and constant lie within `radii` of those of `graph`."""

    graph: FactorGraph
    radii: Floats  # one for each entry, then one for the constant
    maximised: Bools
    budget: Budget
    origin: Origin
    decoders: tuple[Decoder, ...] = ()  # from the posed problem down. No bound depends on them.
    keeps: tuple = ()  # the arrays that its rule made and left in closures; see `replay.Holdings`
    terms: tuple = ()  # of the question. Only the posed problem has them.
    step: Step | None = None

    @property
    def layout(self) -> Layout:
        return self.graph.layout

    @property
    def entries(self) -> Balls:
        return Balls(self.graph.theta, self.radii[:-1])

    @property
    def constant(self) -> Balls:
        return Balls(np.array([self.graph.constant]), self.radii[-1:])

    @property
    def tables(self) -> Balls:
        """The entries, followed by the constant."""
        return Balls(np.append(self.graph.theta, self.graph.constant), self.radii)

    def child(
        self,
        tables: Balls,
        lift: Lift,
        layout: Layout | None = None,
        maximised: Bools | None = None,
        decode: Decoder | None = None,
        keeps: tuple = (),
    ) -> Problem:
        """For rules only: a problem with the given entries, followed by the constant."""
        sizes = (magnitudes(tables.middle).max(), tables.radius.max())
        require(all(size <= MAX_MAGNITUDE for size in sizes), "an entry is too large")
        graph = FactorGraph(layout or self.layout, tables.middle[:-1], float(tables.middle[-1]))
        maximised = self.maximised if maximised is None else frozen(maximised)
        origin = Origin(self.origin, lift, poll=self.origin.poll)
        decoders = (*self.decoders, decode) if decode else self.decoders
        return Problem(graph, frozen(tables.radius), maximised, self.budget, origin, decoders, keeps)

    def parts(self, count: int, make: Callable[[int], Problem], combine: Combine, keeps: tuple) -> Parts:
        """For rules only: a split of this problem."""
        return Parts(Junction(self.origin, count, combine), make, keeps)

    def bound(self, lower: float, upper: float, marginals: tuple[Floats, Floats] | None = None) -> Bound:
        """For rules only: a bound on this problem."""
        require(lower <= upper and lower < math.inf, "the result is not an interval")
        return Bound(self.origin, Interval(float(lower), float(upper), marginals))

    def term(self, kind: type[Kind]) -> Kind:
        """For rules only: the question's term of this kind. It also shows that this is the posed problem."""
        for term in self.terms:
            if isinstance(term, kind):
                return term
        raise Rejected("the step needs the posed problem of a question with another term")

    def finding(self, **findings: tuple[Any, Any]) -> Bound:
        """For rules only: intervals on numbers that the question's terms define, and nothing about V."""
        require(self.terms, "a finding must be on the posed problem")
        require(all(np.all(low <= high) for low, high in findings.values()), "the result is not an interval")
        return Bound(self.origin, Interval(findings=findings))

    def under(self, budget: Budget) -> Problem:
        """The same problem, on which rules keep to another budget. No result depends on the budget."""
        return replace(self, budget=budget)

    def assignment_in(self, ancestor: Problem, assignment: Ints) -> Ints:
        """An assignment of this problem as one of an ancestor, with −1 where it says nothing."""
        for decode in reversed(self.decoders[len(ancestor.decoders) :]):
            assignment = decode(assignment)
        return assignment


@dataclass(frozen=True, eq=False)
class Parts:
    """A problem divided into parts, which `make` builds on demand."""

    junction: Junction
    make: Callable[[int], Problem]
    keeps: tuple = ()  # as in `Problem`
    step: Step | None = None


@dataclass(frozen=True, eq=False)
class Bound:
    origin: Origin
    interval: Interval
    step: Step | None = None

    @property
    def lower(self) -> float:
        return self.interval.lower

    @property
    def upper(self) -> float:
        return self.interval.upper

    def about(self, ancestor: Origin) -> Interval:
        """What this bound proves of a problem that its own was derived from."""
        interval = self.interval
        for origin in self.origin.lineage():
            if origin is ancestor:
                return interval
            interval = origin.lift(interval._replace(assignment=None, findings=None))
        raise Rejected("a bound is about an unrelated problem")


class ArgumentType(NamedTuple):
    name: str  # in the specification
    dimensions: int
    dtype: type
    kinds: str  # of the dtypes in which it may be given
    least: float
    most: float


ARGUMENT_TYPES: dict[Any, ArgumentType] = {
    bool: ArgumentType("flag", 0, np.bool_, "b", 0, 1),
    int: ArgumentType("integer", 0, np.int64, "iu", -(2**53), 2**53),
    float: ArgumentType("real", 0, np.float64, "fiu", -MAX_MAGNITUDE, MAX_MAGNITUDE),
    Bools: ArgumentType("flags", 1, np.bool_, "biu", 0, 1),
    Ints: ArgumentType("integers", 1, np.int64, "iu", -(2**53), 2**53),
    Floats: ArgumentType("reals", 1, np.float64, "fiu", -MAX_MAGNITUDE, MAX_MAGNITUDE),
}
RULES: dict[str, Callable[..., Any]] = {}
Function = TypeVar("Function", bound=Callable[..., Any])


def rule(function: Function) -> Function:
    """Make a function an inference rule.

    Premises come first: each is a Problem, a Parts or a Bound. The arguments that follow have a type in
    ARGUMENT_TYPES, perhaps `| None`. They arrive as finite read-only copies of that type.
    """
    signature, types = inspect.signature(function), get_type_hints(function)
    optional = {name for name, kind in types.items() if type(None) in get_args(kind)}
    types |= {name: get_args(types[name])[0] for name in optional}

    @functools.wraps(function)
    def apply(*given: Any, **named: Any) -> Any:
        premises: list[Any] = []
        arguments = {}
        for name, value in signature.bind(*given, **named).arguments.items():
            kind = types[name]
            if kind in (Problem, Parts, Bound):
                several = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
                new = value if several else [value]
                require(all(isinstance(p, kind) and p.step for p in new), f"{name} is not a {kind.__name__}")
                premises += new
            elif value is not None or name not in optional:
                arguments[name] = typed_argument(name, value, ARGUMENT_TYPES[kind])
        try:
            with np.errstate(over="raise", invalid="raise", divide="ignore", under="ignore"):
                result = function(*premises, **arguments)
        except FloatingPointError as error:
            raise Rejected(str(error)) from error
        return replace(result, step=Step(function.__name__, tuple(p.step for p in premises), arguments))

    RULES[function.__name__] = apply
    return cast(Function, apply)


def typed_argument(name: str, value: Any, expected: ArgumentType) -> Any:
    """A finite, read-only copy of an untrusted value."""
    mistyped = f"{name} is not of type {expected.name}"
    if type(value) in (list, int):  # NumPy would read true as 1, and pad all items to the longest string
        item_types = set(map(type, value)) if type(value) is list else {int}
        require(all(np.dtype(item_type).kind in expected.kinds for item_type in item_types), mistyped)
        value = np.array(value, np.float64 if expected.dtype is np.float64 else None)
    array = np.asarray(value)
    require(array.ndim == expected.dimensions, mistyped)
    if array.size:
        require(array.dtype.kind in expected.kinds, mistyped)
        with np.errstate(invalid="ignore"):  # a signalling NaN
            within = expected.least <= array.min().item() and array.max().item() <= expected.most
        require(within, f"{name} holds NaN or a number beyond the range of {expected.name}")
    array = array.astype(expected.dtype)
    return frozen(array) if expected.dimensions else array.item()
