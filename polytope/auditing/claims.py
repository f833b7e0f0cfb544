"""What another solver may claim, and how wrong a checked interval shows each claim to be."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from numpy.typing import ArrayLike

from messagepassing.arrays import Floats, Ints, flattened
from messagepassing.model import Model
from polytope.proof.verdict import Verdict


class Ruling(StrEnum):
    CONFIRMED = "confirmed"
    REFUTED = "refuted"
    UNDECIDED = "undecided"


@dataclass(frozen=True, eq=False, kw_only=True)
class Claim(ABC):
    """One or more statements about a model. It is right if the error of each is within its tolerance."""

    model: Model
    task: str
    evidence: dict[int, int] = field(default_factory=dict)
    query: tuple[int, ...] | None = None
    tolerance: float | Floats

    @abstractmethod
    def errors(self, proved: Verdict) -> tuple[Floats, Floats]:
        """The least and the most that the error of each statement can be."""

    def flaw(self) -> str | None:
        """Why the claim is wrong whatever the true answer is."""
        return None

    def ruling(self, proved: Verdict) -> Ruling:
        least, most = self.errors(proved)
        if (least > self.tolerance).any():
            return Ruling.REFUTED
        return Ruling.CONFIRMED if (most <= self.tolerance).all() else Ruling.UNDECIDED


@dataclass(frozen=True, eq=False, kw_only=True)
class ValueClaim(Claim):
    """low ≤ V ≤ high: a value if they are equal, and otherwise a bound."""

    low: float
    high: float

    def errors(self, proved: Verdict) -> tuple[Floats, Floats]:
        return _distances([self.low], [self.high], [proved.lower], [proved.upper])

    def flaw(self) -> str | None:
        if math.isnan(self.low) or math.isnan(self.high):
            return "the claim is NaN"
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class AssignmentClaim(Claim):
    """No assignment of the maximised variables is worth more than this one, whose value is within `worth`."""

    states: dict[int, int]
    worth: tuple[float, float] = (-math.inf, math.inf)

    def errors(self, proved: Verdict) -> tuple[Floats, Floats]:
        if proved.upper == -math.inf:
            return np.array([math.inf]), np.array([math.inf])
        most = _excess([proved.upper], self.worth[0]) if self.worth[0] > -math.inf else np.array([math.inf])
        return _excess([proved.lower], self.worth[1]), _rounded_up(most)

    def flaw(self) -> str | None:
        for variable, state in self.evidence.items():
            if self.states.get(variable, state) != state:
                given, observed = (self.model.state_name(variable, s) for s in (self.states[variable], state))
                name = self.model.variable_name(variable)
                return f"the assignment gives variable {name} the state {given}, but {observed} was observed"
        return "the assignment has weight zero" if self.worth[1] == -math.inf else None


@dataclass(frozen=True, eq=False, kw_only=True)
class MarginalsClaim(Claim):
    probabilities: Floats  # one for each state

    def errors(self, proved: Verdict) -> tuple[Floats, Floats]:
        if proved.marginals is None:
            unbounded = np.full(max(1, len(self.probabilities)), math.inf)
            return unbounded, unbounded
        least, most = _distances(self.probabilities, self.probabilities, *_flat_bounds(proved))
        return least, most if proved.lower > -math.inf else np.maximum(most, 1)  # they may not exist

    def flaw(self) -> str | None:
        layout, name = self.model.layout, self.model.variable_name
        for state in np.flatnonzero(~np.isfinite(self.probabilities))[:1]:
            owner = name(layout.state_variables[state])
            return f"a probability of variable {owner} is {self.probabilities[state]}"
        sums = np.bincount(layout.state_variables, self.probabilities)
        slack = np.bincount(layout.state_variables, self.tolerance + 1e-15 * (1 + np.abs(self.probabilities)))
        for variable in np.flatnonzero(np.abs(sums - 1) > slack)[:1]:
            return f"the probabilities of variable {name(variable)} sum to {sums[variable]:.9g}"
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class ModesClaim(Claim):
    """Each of these flat states is the most probable of its variable."""

    states: Ints

    def errors(self, proved: Verdict) -> tuple[Floats, Floats]:
        if proved.marginals is None:
            return np.array([math.inf]), np.array([math.inf])
        layout, (lows, highs) = self.model.layout, _flat_bounds(proved)
        starts, variables = layout.state_offsets[:-1], layout.state_variables[self.states]
        rivals = highs.copy()
        rivals[self.states] = 0
        least = _excess(np.maximum.reduceat(lows, starts)[variables], highs[self.states])
        return least, _excess(np.maximum.reduceat(rivals, starts)[variables], lows[self.states])


def _flat_bounds(proved: Verdict) -> tuple[Floats, Floats]:
    assert proved.marginals is not None
    return flattened(proved.marginals.lower), flattened(proved.marginals.upper)


def _distances(low: ArrayLike, high: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> tuple[Floats, Floats]:
    """How near and how far a number in [lower, upper] can be from [low, high]. NaN is infinitely far."""
    least = np.maximum(_excess(low, upper), _excess(lower, high))
    return least, _rounded_up(np.maximum(_excess(low, lower), _excess(upper, high)))


def _excess(first: ArrayLike, second: ArrayLike) -> Floats:
    """max(first − second, 0). Rounding is monotonic, so it tops a tolerance only if the exact value does."""
    with np.errstate(invalid="ignore", over="ignore"):
        differences = np.where(np.less_equal(first, second), 0.0, np.subtract(first, second))
    return np.where(np.isnan(differences), math.inf, differences)


def _rounded_up(errors: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.where(errors > 0, np.nextafter(errors, math.inf), 0.0)
