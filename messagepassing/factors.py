"""Factors of any arity, given by a rule in place of a table. List them in `Model.from_tables`.

Each is a weighted automaton that reads its variables in ascending order (a noisy-OR's child comes last):

    weight(x) = start · step_1[:, x_1, :] · … · step_k[:, x_k, :] · end

`decomposition.py` cuts that product into small tables. The numbers here are weights or probabilities, never
logs, whatever the model's tables hold.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np

from messagepassing.arguments import flag, require_unmasked
from messagepassing.arrays import Floats, Ints
from messagepassing.errors import InputError

MAX_COUNT_ENTRIES = 2**25  # in one count's chain

# Certificates depend on these three, so they can never change.
WHOLE_ENTRIES = 256  # a clause or a count with no more joint states than this stays one table
WHOLE_PARENTS_IN_SUMS = 3  # likewise for a noisy-OR's parents. A chain falls apart once the child is 0.
WHOLE_PARENTS_IN_MAP = 10  # more, since a chain's helpers would turn MAP into marginal MAP

Wholes = Sequence[int] | Ints
Reals = Sequence[float] | Floats


class Automaton(NamedTuple):
    start: Floats
    steps: list[Floats]  # each with the axes: state before, the variable's state, state after
    end: Floats


class StructuredFactor:
    """What the four kinds share. `counts` are always the cardinalities of the variables, in `order`."""

    KIND: ClassVar[int]  # in the digest
    IS_BINARY: ClassVar[bool] = True
    scope: Any  # a tuple of distinct variables

    @property
    def is_deterministic(self) -> bool:
        """Whether the variables determine each state of the automaton."""
        return True

    @property
    def order(self) -> list[int]:
        """The variables as the automaton reads them. Chains that agree on it keep the treewidth low."""
        return sorted(self.scope)

    @property
    def parameters(self) -> tuple[float, ...]:
        """With the kind and the scope, these identify the factor."""
        raise NotImplementedError

    def automaton(self, counts: Ints) -> Automaton:
        raise NotImplementedError

    def cuts(self, counts: Ints, summing: bool) -> range:
        """After how many variables the automaton's state becomes a helper variable."""
        is_small = np.log2(counts).sum() < 60 and counts.prod() <= WHOLE_ENTRIES
        return range(0) if is_small else range(1, len(counts))

    def least_entries(self, cardinalities: Ints) -> int:
        """At most the number of entries in its links, and close to that if it far exceeds the arity."""
        return 0

    def run(self, states: Ints) -> Ints:
        """The automaton's state after each of the variables' states, or −1 if they leave it open."""
        raise NotImplementedError

    def check_states(self, cardinalities: Ints) -> None:
        """Refuse parameters that do not fit the cardinalities of the model's variables."""

    def _set(self, **fields: object) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True)
class Parity(StructuredFactor):
    """Weight 1 if the number of ones is even (or, with `odd`, odd), and otherwise 0."""

    KIND = 0
    scope: Wholes
    odd: bool = False

    def __post_init__(self) -> None:
        self._set(scope=_variables(self, self.scope), odd=flag(self.odd, "Parity: `odd`"))

    @property
    def parameters(self) -> tuple[float, ...]:
        return (self.odd,)

    def automaton(self, counts: Ints) -> Automaton:
        """Its state is the parity so far."""
        same, flip = np.eye(2), 1 - np.eye(2)
        return Automaton(same[0], [np.stack([same, flip], axis=1)] * len(counts), same[int(self.odd)])

    def cuts(self, counts: Ints, summing: bool) -> range:
        """Tables on four variables have no more entries in all than those on three, and half the helpers."""
        return range(3, len(counts) - 1, 2)

    def run(self, states: Ints) -> Ints:
        return np.cumsum(states) % 2


@dataclass(frozen=True)
class Clause(StructuredFactor):
    """The one joint state `states` has this weight, and all others have 1."""

    KIND = 1
    IS_BINARY = False
    scope: Wholes
    states: Wholes
    weight: float = 0.0

    def __post_init__(self) -> None:
        scope, states = _variables(self, self.scope), _wholes(self, self.states, "states")
        if len(states) != len(scope):
            raise InputError(f"Clause: {len(scope)} variables need as many states, not {len(states)}")
        [weight] = _reals(self, [self.weight], 1, "weight")
        self._set(scope=scope, states=states, weight=weight)

    @property
    def parameters(self) -> tuple[float, ...]:
        return (*self.states, self.weight)

    def automaton(self, counts: Ints) -> Automaton:
        """Its state is 1 for as long as every variable has matched."""
        steps = []
        for count, state in zip(counts, self._states_in_order(), strict=True):
            step = np.zeros((2, count, 2))
            step[:, :, 0] = 1
            step[1, state] = 0, 1
            steps.append(step)
        return Automaton(np.array([0.0, 1.0]), steps, np.array([1.0, self.weight]))

    def least_entries(self, cardinalities: Ints) -> int:
        counts = cardinalities[list(self.scope)]
        return 2 * int(counts.sum()) if self.cuts(counts, summing=True) else 0

    def run(self, states: Ints) -> Ints:
        return np.cumprod(states == self._states_in_order())

    def check_states(self, cardinalities: Ints) -> None:
        for variable, state in zip(self.scope, self.states, strict=True):
            if not 0 <= state < cardinalities[variable]:
                known = f"it has 0 to {cardinalities[variable] - 1}"
                raise InputError(f"variable {variable} has no state {state} ({known})")

    def _states_in_order(self) -> list[int]:
        return [state for _, state in sorted(zip(self.scope, self.states, strict=True))]


@dataclass(frozen=True)
class Count(StructuredFactor):
    """`weights[k]` when k of the binary variables are 1."""

    KIND = 2
    scope: Wholes
    weights: Reals

    def __post_init__(self) -> None:
        scope = _variables(self, self.scope)
        self._set(scope=scope, weights=_reals(self, self.weights, len(scope) + 1, "weights"))

    @property
    def parameters(self) -> tuple[float, ...]:
        return tuple(self.weights)

    @property
    def cap(self) -> int:
        """The least count from which the weight no longer changes."""
        return int(np.flatnonzero(np.diff(self.weights)).max(initial=-1)) + 1

    def automaton(self, counts: Ints) -> Automaton:
        """Its state is the number of ones so far, up to the cap."""
        cap, steps = self.cap, []
        for before, after in pairwise(self._widths()):
            step, ones = np.zeros((before, 2, after)), np.arange(before)
            step[ones, 0, ones] = 1
            step[ones, 1, np.minimum(ones + 1, cap)] = 1
            steps.append(step)
        return Automaton(np.ones(1), steps, np.array(self.weights[: cap + 1]))

    def least_entries(self, cardinalities: Ints) -> int:
        if not self.cuts(cardinalities[list(self.scope)], summing=True):
            return 0
        widths = self._widths()
        return 2 * int(widths[:-2] @ widths[1:-1])

    def run(self, states: Ints) -> Ints:
        return np.minimum(np.cumsum(states), self.cap)

    def _widths(self) -> Ints:
        """The number of the automaton's states after each number of variables."""
        widths = np.minimum(np.arange(len(self.scope) + 1), self.cap) + 1
        if 2.0 * widths[:-1] @ widths[1:] > MAX_COUNT_ENTRIES:
            cause = f"counting up to {self.cap:,} among {len(self.scope):,} variables"
            raise InputError(f"Count: {cause} passes the limit of {MAX_COUNT_ENTRIES:,} entries")
        return widths


@dataclass(frozen=True)
class NoisyOr(StructuredFactor):
    """P(child = 0 | parents) = (1 − leak) · Π over the parents in state 1 of (1 − strength).

    `on` is the state that stands for 1 there: one for all, or one for each parent and then the child's.
    With strengths of 1 this is an OR gate, and with `on=0` too it is an AND gate.
    """

    KIND = 3
    parents: Wholes
    child: int
    strengths: Reals
    leak: float = 0.0
    on: Any = 1

    def __post_init__(self) -> None:
        parents, [child] = _wholes(self, self.parents, "parents"), _wholes(self, [self.child], "child")
        strengths = _reals(self, self.strengths, len(parents), "strengths", most=1)
        [leak] = _reals(self, [self.leak], 1, "leak", most=1)
        on = _wholes(self, self.on if np.iterable(self.on) else [self.on] * (len(parents) + 1), "on")
        if len(on) != len(parents) + 1 or not set(on) <= {0, 1}:
            raise InputError("NoisyOr: `on` must be 0 or 1, or one of those for each parent and the child")
        self._set(parents=parents, child=child, strengths=strengths, leak=leak, on=on)
        self._set(scope=_variables(self, (*parents, child)))

    @property
    def is_deterministic(self) -> bool:
        return {*self.strengths, self.leak} <= {0, 1}

    @property
    def order(self) -> list[int]:
        return [*sorted(self.parents), self.child]

    @property
    def parameters(self) -> tuple[float, ...]:
        return (*self.strengths, self.leak, *self.on)

    def automaton(self, counts: Ints) -> Automaton:
        """Its state is 1 once the leak or a parent has fired. The last step equates it with the child."""
        steps = []
        for _, strength, on in self._causes():
            step = np.stack([np.eye(2)] * 2, axis=1)
            step[0, on] = 1 - strength, strength
            steps.append(step)
        child = np.eye(2) if self.on[-1] else 1 - np.eye(2)
        return Automaton(np.array([1 - self.leak, self.leak]), [*steps, child[:, :, None]], np.ones(1))

    def cuts(self, counts: Ints, summing: bool) -> range:
        most = WHOLE_PARENTS_IN_SUMS if summing or self.is_deterministic else WHOLE_PARENTS_IN_MAP
        return range(0) if len(self.parents) <= most else range(1, len(self.parents))

    def run(self, states: Ints) -> Ints:
        if not self.is_deterministic:
            return np.full(len(states), -1)
        fires = [
            strength * (state == on) for (_, strength, on), state in zip(self._causes(), states, strict=False)
        ]
        return np.maximum.accumulate([self.leak, *fires])[1:].astype(np.int64)

    def _causes(self) -> list[tuple[int, float, int]]:
        """(parent, strength, on), in `order`."""
        return sorted(zip(self.parents, self.strengths, self.on[:-1], strict=True))


def _variables(factor: StructuredFactor, values: Any) -> tuple[int, ...]:
    scope = _wholes(factor, values, "scope")
    if len(set(scope)) < len(scope):
        [(repeated, _)] = Counter(scope).most_common(1)
        raise InputError(f"{type(factor).__name__}: its scope lists variable {repeated} twice")
    return scope


def _wholes(factor: StructuredFactor, values: Any, what: str) -> tuple[int, ...]:
    array = _flat(factor, values, what)
    if array.size and array.dtype.kind not in "iub":
        raise InputError(f"{type(factor).__name__}: `{what}` must hold whole numbers")
    if array.dtype.kind == "b" and what not in ("states", "on"):
        raise InputError(f"{type(factor).__name__}: `{what}` must hold variables' numbers, not True or False")
    return tuple(array.astype(np.int64).tolist())


def _reals(
    factor: StructuredFactor, values: Any, count: int, what: str, most: float = np.inf
) -> tuple[float, ...]:
    array, name = _flat(factor, values, what), type(factor).__name__
    if len(array) != count:
        raise InputError(f"{name}: `{what}` must hold {count} numbers, not {len(array)}")
    if array.dtype.kind not in "iubf" or not (np.isfinite(array) & (array >= 0) & (array <= most)).all():
        rule = "lie between 0 and 1" if most == 1 else "be finite and not negative, and never a log"
        raise InputError(f"{name}: `{what}` must {rule}")
    return tuple((array.astype(np.float64) + 0.0).tolist())  # adding 0 turns −0 into 0


def _flat(factor: StructuredFactor, values: Any, what: str) -> np.ndarray:
    try:
        array = np.asarray(values if isinstance(values, np.ndarray) else list(values))
    except (TypeError, ValueError):
        array = np.zeros((0, 0))
    if array.ndim != 1:
        raise InputError(f"{type(factor).__name__}: `{what}` has the wrong shape")
    require_unmasked(values, 1, f"{type(factor).__name__}: `{what}`")
    return array
