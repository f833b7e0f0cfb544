"""What comparing two routes to one answer can show. A pair is a function `Case -> Check`."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Check:
    name: str = field(default="", kw_only=True)  # of the pair
    passed: bool  # False only if an identity is broken, which is a bug in one of the two routes
    difference: float  # between values it is relative
    finding: bool  # the routes differ, as the theory allows
    note: str  # what was compared


class Skip(Exception):
    """The pair does not apply, or cannot tell. The message says why."""


class Broken(Exception):
    """A route crashed or gave an impossible answer, so there is nothing to measure."""


class Unconverged(Exception):
    """The method, whose result is the argument, reached no fixed point to compare."""


def identity(difference: float, tolerance: float, note: str) -> Check:
    """The routes must agree. NaN fails."""
    return Check(bool(difference <= tolerance), float(difference), False, note)


def finding(difference: float, note: str) -> Check:
    return Check(True, float(difference), True, note)


def at_least(excess: float, tolerance: float, note: str, cause: str, *, tight: bool = False) -> Check:
    """One route must not fall below the other. To lie above is a finding, unless it must be tight."""
    if excess > tolerance and not tight:
        return finding(excess, f"{cause}: {note}")
    return identity(abs(excess), tolerance, note)
