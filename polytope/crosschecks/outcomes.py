"""What comparing two routes to one answer can show. A pair is a function `Case -> Outcome`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Outcome:
    passed: bool  # False only if an identity is broken, which is a bug in one of the two routes
    difference: float
    note: str  # what was compared
    finding: bool = False  # the routes differ, as the theory allows


class Skip(Exception):
    """The pair does not apply. The message says why."""


class Broken(Exception):
    """A route gave an impossible answer, so there is nothing to measure. The message says what."""


def identity(difference: float, tolerance: float, note: str) -> Outcome:
    """The routes must agree. NaN fails."""
    return Outcome(bool(difference <= tolerance), float(difference), note)


def finding(difference: float, note: str) -> Outcome:
    return Outcome(True, float(difference), note, finding=True)


def at_least(excess: float, tolerance: float, note: str, otherwise: str, *, tight: bool = False) -> Outcome:
    """One route must not fall below the other. To lie above is a finding, unless it must be tight."""
    if excess > tolerance and not tight:
        return finding(excess, otherwise)
    return identity(abs(excess), tolerance, note)
