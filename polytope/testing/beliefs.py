"""Assertions on beliefs, in any form that `polytope.membership` takes."""

from typing import Any

from messagepassing.formats import PathLike, as_evidence, as_model
from messagepassing.model import Evidence, Model
from polytope.crosschecks.fixed_points import FixedPoint, certify_fixed_point
from polytope.crosschecks.realisability import Membership, membership
from polytope.testing.failures import failing_if_malformed, failure

__tracebackhide__ = True
POLYTOPES = ("local", "cycle", "marginal")
SHOWN_SCOPES = 12


def assert_fixed_point(
    model: Model | PathLike, beliefs: Any, *, evidence: Evidence | PathLike | None = None, **options: Any
) -> FixedPoint:
    """The beliefs are a stationary point of the free energy. Options are as for `certify_fixed_point`."""
    model = as_model(model)
    observed = as_evidence(model, evidence)
    with failing_if_malformed(model, observed):
        point = certify_fixed_point(model, beliefs, evidence=observed, **options)
    if point.is_fixed_point:
        return point
    lines = [
        f"not shown to be a fixed point: {point.verdict}",
        f"consistency residual {point.consistency:.3g}, stationarity residual {point.stationarity:.3g}",
    ]
    if point.excluded:
        lines.append(f"{point.excluded} entries have no belief, although no zero rules them out")
    raise failure(model, lines, observed)


def assert_realisable(
    model: Model | PathLike,
    beliefs: Any,
    *,
    within: str = "marginal",
    evidence: Evidence | PathLike | None = None,
    **options: Any,
) -> Membership:
    """Some distribution has these marginals, or they lie `within` the `local` or the `cycle` polytope."""
    if within not in POLYTOPES:
        raise ValueError(f"within must be one of {POLYTOPES}, not {within!r}")
    model = as_model(model)
    observed = as_evidence(model, evidence)
    with failing_if_malformed(model, observed):
        result = membership(model, beliefs, evidence=observed, **options)
    if getattr(result, within):
        return result
    broken = result.inequality
    if broken is None:
        reason = f"undecided: the beliefs were not shown to lie in the {within} polytope"
        if result.disputed is not None:
            reason = f"two tables disagree on the variables {result.disputed}"
        raise failure(model, [reason], observed)
    lines = [
        f"the beliefs lie outside the {broken.kind} polytope",
        f"this sum is always at least {broken.least:.9g}, but they give {broken.value:.9g}:",
    ]
    terms = [f"  {table.tolist()} on {scope}" for scope, table in dict(broken.coefficients).items()]
    if len(terms) > SHOWN_SCOPES:
        terms[SHOWN_SCOPES:] = ["  …"]
    raise failure(model, lines + terms, observed)
