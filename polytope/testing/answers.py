"""Assertions on answers. Each passes only if `audit` confirms the claim, and returns that audit."""

import math
from typing import Any, TypedDict, Unpack

import numpy as np

from messagepassing.formats import PathLike, as_evidence, as_model, as_query
from messagepassing.model import Evidence, Model, Query
from polytope.auditing import Audit, Ruling, audit
from polytope.auditing.claim_reader import Assignment, MarginalTables
from polytope.output.wording import QUANTITIES, interval
from polytope.testing.failures import failing_if_malformed, failure

__tracebackhide__ = True
SHOWN_CHARACTERS = 300


class Options(TypedDict, total=False):
    """As for `audit`."""

    evidence: Evidence | PathLike | None
    tolerance: float
    time_limit: float
    diagnose: bool


def assert_map(model: Model | PathLike, assignment: Assignment, **options: Unpack[Options]) -> Audit:
    """The assignment has the greatest weight. Any of several tied optima passes."""
    return _confirmed(model, "map", None, {"assignment": assignment}, options)


def assert_marginal_map(
    model: Model | PathLike,
    assignment: Assignment,
    query: Query | PathLike | None = None,
    **options: Unpack[Options],
) -> Audit:
    """The assignment is best once all but `query`, by default its own variables, are summed out."""
    return _confirmed(model, "mmap", query, {"assignment": assignment}, options)


def assert_log_z(model: Model | PathLike, value: float, **options: Unpack[Options]) -> Audit:
    """`value` is the natural log of the partition function."""
    return _confirmed(model, "pr", None, {"log_z": value}, options)


def assert_value(
    model: Model | PathLike,
    value: float,
    task: str,
    *,
    query: Query | PathLike | None = None,
    **options: Unpack[Options],
) -> Audit:
    """`value` is the optimum of `map` or `mmap`, or ln Z for `pr`, as a natural log."""
    return _confirmed(model, task, query, {"value": value}, options)


def assert_marginals(model: Model | PathLike, marginals: MarginalTables, **options: Unpack[Options]) -> Audit:
    """There is a table for each variable, and every probability is right."""
    return _confirmed(model, "mar", None, {"marginals": marginals}, options)


def assert_bounds(
    model: Model | PathLike,
    lower: float = -math.inf,
    upper: float = math.inf,
    *,
    task: str | None = None,
    query: Query | PathLike | None = None,
    **options: Unpack[Options],
) -> Audit:
    """The value of `task`, by default ln Z, lies between the bounds."""
    claim = {"lower": math.nan if lower is None else lower, "upper": math.nan if upper is None else upper}
    return _confirmed(model, task, query, claim, options)


def _confirmed(
    model: Model | PathLike,
    task: str | None,
    query: Query | PathLike | None,
    claim: dict[str, Any],
    options: Options,
) -> Audit:
    model = as_model(model)
    evidence = as_evidence(model, options.get("evidence"))
    queried = None if query is None else as_query(model, query)
    with failing_if_malformed(model, evidence, queried):
        result = audit(model, task=task, query=queried, **claim, **options)
    if result.verdict is Ruling.CONFIRMED:
        return result
    lines = [f"{result.verdict}: {result.reason}", *(f"likely cause: {cause}" for cause in result.causes)]
    lines += [f"claimed {name}: {_brief(value)}" for name, value in claim.items()]
    if result.error:
        lines.append(f"a search crashed: {result.error}")
    elif result.verdict is Ruling.UNDECIDED:
        lines.append(f"that does not prove it within {result.tolerance:g}: raise time_limit or tolerance")
    elif result.assignment is not None:
        lines.append(f"best found: {_brief(result.assignment)}")
    lines.append(f"{QUANTITIES[result.task]} in {interval(result.lower, result.upper)}")
    lines.append(f"evidence: {_brief(evidence or 'none')}")
    raise failure(model, lines, evidence, result.query)


def _brief(value: object) -> str:
    with np.printoptions(legacy="1.25"):  # 1, not np.int64(1)
        text = " ".join(str(value).split())
    return text if len(text) <= SHOWN_CHARACTERS else text[:SHOWN_CHARACTERS] + " …"
