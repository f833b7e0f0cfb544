"""What another solver may claim, and how wrong a checked interval shows each claim to be."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from numpy.typing import ArrayLike

from messagepassing import Model
from messagepassing.arrays import Floats, Ints, flattened
from messagepassing.display import states_text
from messagepassing.validation import first_where
from polytope.output.wording import QUANTITIES, interval, rounded
from polytope.proof.questions import Verdict

COARSEST_TOLERANCE = 0.01  # the most that a file's rounding can excuse in a confirmed claim


class Ruling(StrEnum):
    CONFIRMED = "confirmed"
    REFUTED = "refuted"
    UNDECIDED = "undecided"


@dataclass(frozen=True, eq=False, kw_only=True)
class Claim(ABC):
    """One or more statements about a model.

    It is confirmed if the error of each is within `tolerance`, and refuted if one is beyond `leeway`.
    The two differ only for a number printed so coarsely that a right answer and a wrong one look alike.
    """

    model: Model
    task: str
    evidence: dict[int, int]
    query: Sequence[int] | None
    tolerance: float | Floats
    leeway: float | Floats
    worth: tuple[float, float] | None = None  # the interval in which it puts the task's value

    @abstractmethod
    def errors(self, proved: Verdict) -> tuple[Floats, Floats]:
        """The least and the most that the error of each statement can be."""

    def flaw(self) -> str | None:
        """Why the claim is wrong whatever the true answer is."""
        return None

    def discrepancy(self, proved: Verdict, allowed: float | Floats) -> str:
        """The statement that is proved to be furthest beyond what is allowed."""
        least = math.nextafter(self.errors(proved)[0].max(), 0)
        return f"another assignment is better by at least {rounded(least, -1, 6)}"

    def is_settled(self, proved: Verdict) -> bool:
        """Whether tighter bounds would leave the ruling as it is."""
        least, most = self.errors(proved)
        if (least > self.leeway).any() or (most <= self.tolerance).all():
            return True
        return bool((least > self.tolerance).any() and (most <= self.leeway).all())


@dataclass(frozen=True, eq=False, kw_only=True)
class ValueClaim(Claim):
    """V lies within `worth`: a value if its ends are equal, and otherwise a bound."""

    worth: tuple[float, float]

    def errors(self, proved: Verdict) -> tuple[Floats, Floats]:
        return _distances(*self.worth, [proved.lower], [proved.upper])

    def flaw(self) -> str | None:
        return "the claim is NaN" if np.isnan(self.worth).any() else None

    def discrepancy(self, proved: Verdict, allowed: float | Floats) -> str:
        low, high = self.worth
        if low > proved.upper:
            truth, bound = f"at most {rounded(proved.upper, +1)}", f"at least {low:.12g}"
        else:
            truth, bound = f"at least {rounded(proved.lower, -1)}", f"at most {high:.12g}"
        stated = f"{low:.12g}" if low == high else bound
        return f"{QUANTITIES[self.task]} is {truth}, not {stated}"

    def scaled(self, factor: float) -> Claim:
        """The same value in other units."""
        value = self.worth[0] * factor
        leeway = self.leeway * abs(factor)
        tolerance = np.minimum(leeway, np.maximum(self.tolerance, COARSEST_TOLERANCE))
        return replace(self, worth=(value, value), tolerance=tolerance, leeway=leeway)


@dataclass(frozen=True, eq=False, kw_only=True)
class AssignmentClaim(Claim):
    """No assignment of the maximised variables is worth more than this one, whose value is within `worth`."""

    states: dict[int, int]
    worth: tuple[float, float] = (-math.inf, math.inf)

    def errors(self, proved: Verdict) -> tuple[Floats, Floats]:
        if proved.upper == -math.inf:
            return np.array([math.inf]), np.array([math.inf])
        return _excess([proved.lower], self.worth[1]), _rounded_up(_excess([proved.upper], self.worth[0]))

    def flaw(self) -> str | None:
        for variable, state in self.evidence.items():
            if self.states.get(variable, state) != state:
                given = self.model.state_name(variable, self.states[variable])
                observed = self.model.state_name(variable, state)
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
        owners = self.model.layout.state_variables
        if (state := first_where(~np.isfinite(self.probabilities))) is not None:
            owner = self.model.variable_name(owners[state])
            return f"a probability of variable {owner} is {self.probabilities[state]}"
        sums = np.bincount(owners, self.probabilities)
        slack = np.bincount(owners, self.leeway + 1e-15 * (1 + np.abs(self.probabilities)))
        if (variable := first_where(np.abs(sums - 1) > slack)) is not None:
            owner = self.model.variable_name(variable)
            return f"the probabilities of variable {owner} sum to {sums[variable]:.9g}"
        return None

    def discrepancy(self, proved: Verdict, allowed: float | Floats) -> str:
        model = self.model
        flat = int(np.argmax(self.errors(proved)[0] - allowed))
        variable = int(model.layout.state_variables[flat])
        event = states_text(model, [(variable, flat - model.layout.state_offsets[variable])])
        lows, highs = _flat_bounds(proved)
        return f"P({event}) is in {interval(lows[flat], highs[flat], 9)}, not {self.probabilities[flat]:.9g}"


@dataclass(frozen=True, eq=False, kw_only=True)
class ModesClaim(Claim):
    """Each of these flat states is the most probable of its variable."""

    states: Ints

    def errors(self, proved: Verdict) -> tuple[Floats, Floats]:
        if proved.marginals is None:
            return np.array([math.inf]), np.array([math.inf])
        lows, highs = _flat_bounds(proved)
        starts = self.model.layout.state_offsets[:-1]
        variables = self.model.layout.state_variables[self.states]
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
