"""A verdict of the checker as lines of text, with the model's names."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import TYPE_CHECKING

from messagepassing.display import (
    SHOWN,
    Row,
    assignment_text,
    listed,
    marginal_lines,
    question_rows,
    table,
    vectors_text,
)
from polytope.output.wording import QUANTITIES, infeasibility, interval, rounded

if TYPE_CHECKING:
    from messagepassing.model import Model
    from polytope.proof.questions import Marginal, Ranking, Verdict

CONSTRAINT_END = 200  # characters shown at each end of a long constraint
SHOWN_ENTRIES = 64  # of one table of probabilities


def verdict_lines(verdict: Verdict, *details: Row) -> Iterator[str]:
    """The status and the interval, then the question and the details, then the answer."""
    constraints = getattr(verdict, "constraints", ())
    details = (*asked_rows(verdict), *_constraint_rows(constraints), *details)
    if verdict.status == "infeasible":
        under = "under the constraints, " if constraints else ""
        under += "" if verdict.unary is None else "with the unary potentials, "
        yield f"infeasible: {under}{infeasibility(bool(verdict.evidence or verdict.likelihood))}"
        yield from table(details)
        return
    quantity = QUANTITIES[verdict.task] + (" under the constraints" if constraints else "")
    yield f"{verdict.status}: {quantity} in {interval(verdict.lower, verdict.upper)}"
    rows = [("gap", f"{verdict.upper - verdict.lower:.3g}"), *details]
    if verdict.assignment is not None:
        rows.append(("assignment", assignment_text(verdict.model, verdict.assignment) or "no variable"))
    yield from table(rows)
    yield from _answer_lines(verdict)


def asked_rows(verdict: Verdict) -> list[Row]:
    """The evidence, the likelihoods and the query."""
    model = verdict.model
    rows = question_rows(model, verdict.evidence, verdict.query)
    if verdict.likelihood:
        rows.insert(1, ("likelihood", vectors_text(model, verdict.likelihood)))
    if verdict.unary is not None:
        rows.append(("unary", vectors_text(model, dict(enumerate(verdict.unary)))))
    if verdict.scopes:
        scopes = (_names(model, scope) for scope in verdict.scopes)
        rows.append(("query", listed(scopes, len(verdict.scopes))))
    return rows


def _constraint_rows(constraints: Sequence[str]) -> Iterator[Row]:
    for constraint in constraints[:SHOWN]:
        if len(constraint) > 2 * CONSTRAINT_END:
            constraint = f"{constraint[:CONSTRAINT_END]} … {constraint[-CONSTRAINT_END:]}"
        yield "subject to", constraint
    if len(constraints) > SHOWN:
        yield "subject to", f"… ({len(constraints):,} in all; see --json)"


def _answer_lines(verdict: Verdict) -> Iterator[str]:
    model, bounds = verdict.model, verdict.marginals
    if verdict.queried:
        yield from table_lines(model, "marginals", verdict.queried)
    elif bounds and bounds.lower:
        widths = [float((high - low).max()) for low, high in zip(bounds.lower, bounds.upper, strict=True)]
        yield _heading("marginals", max(widths))
        yield from marginal_lines(model, lambda v, s: [interval(bounds.lower[v][s], bounds.upper[v][s], 7)])
    if verdict.factor_bounds:
        yield from table_lines(model, "factor marginals", verdict.factor_bounds)
    if verdict.ranking is not None:
        yield from _ranking_lines(model, verdict.ranking)


def _ranking_lines(model: Model, ranking: Ranking) -> Iterator[str]:
    rest = f"any other is worth at most {rounded(ranking.rest_upper, +1)}"
    if ranking.rest_upper == -math.inf:
        rest = "any other has weight zero"
    yield f"ranking, with {len(ranking):,} of the {ranking.asked:,} asked for; {rest}:"
    yield from table(
        (str(place), interval(each.lower, each.upper), assignment_text(model, each.assignment))
        for place, each in enumerate(ranking[:SHOWN], 1)
    )
    if len(ranking) > SHOWN:
        yield "  … (see --json)"


def table_lines(model: Model, what: str, marginals: Sequence[Marginal]) -> Iterator[str]:
    yield _heading(what, max(float((marginal.upper - marginal.lower).max()) for marginal in marginals))
    rows = []
    for marginal in marginals[:SHOWN]:
        name = _names(model, marginal.variables) or "no variable"
        for states in islice(product(*map(range, marginal.lower.shape)), SHOWN_ENTRIES):
            label = ",".join(map(model.state_name, marginal.variables, states))
            rows.append((name, label, interval(marginal.lower[states], marginal.upper[states], 7)))
            name = ""
    yield from table(rows)
    if len(rows) < (count := sum(marginal.lower.size for marginal in marginals)):
        yield f"  … ({count:,} probabilities in all; see --json)"


def _heading(what: str, width: float) -> str:
    return f"{what}, proved to a width of {rounded(width, +1, 2)} at most:"


def _names(model: Model, variables: Sequence[int]) -> str:
    return ",".join(map(model.variable_name, variables))
