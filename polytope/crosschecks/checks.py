"""What comparing two routes to one answer can show. A pair is a function `Case -> Check`."""

import math
from dataclasses import dataclass, field

TOLERANCE = 1e-6  # on values, relative to their size; and on residuals


@dataclass(frozen=True)
class Check:
    name: str = field(default="", kw_only=True)  # of the pair
    passed: bool  # False only if an identity is broken, which is a bug in one of the two routes
    difference: float  # between values it is relative
    finding: bool  # the routes differ, as the theory allows
    note: str  # what was compared


class Skip(Exception):
    """The pair does not apply, or cannot tell. The message says why."""


@dataclass
class Broken(Exception):
    """A route crashed or gave an impossible answer, so the pair fails without going further."""

    note: str
    difference: float = math.inf


class Unconverged(Exception):
    """The method reached no answer to compare. The argument is its finding, which passes nothing."""


def identity(difference: float, note: str, tolerance: float = TOLERANCE) -> Check:
    """The routes must agree. NaN fails."""
    return Check(bool(difference <= tolerance), float(difference), False, note)


def require(excess: float, note: str) -> None:
    """An identity on the way to a pair's own. NaN fails."""
    if not excess <= TOLERANCE:
        raise Broken(note, excess)


def finding(difference: float, note: str) -> Check:
    return Check(True, float(difference), True, note)


def at_least(excess: float, note: str, cause: str, *, tight: bool = False) -> Check:
    """One route must not fall below the other. To lie above is a finding, unless it must be tight."""
    if excess > TOLERANCE and not tight:
        return finding(excess, f"{cause}: {note}")
    return identity(abs(excess), note)
