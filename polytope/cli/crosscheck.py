"""`polytope crosscheck`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import messagepassing
import polytope
from polytope.cli import options
from polytope.cli.output import question_rows, show, table

if TYPE_CHECKING:
    from polytope.crosschecks.checks import Check
    from polytope.crosschecks.pairs import Crosscheck

EXIT_STATUS = {"passed": 0, "failed": 1, "undecided": 3}


def command(
    model_file: options.ModelFile,
    evidence: options.EvidenceFile = None,
    observe: options.Observe = None,
    query: options.QueryFile = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="WORD", help="Run the pairs with this in their name. May be repeated."),
    ] = None,
    time_limit: options.TimeLimit = 15,
    memory: options.Memory = None,
    seed: options.Seed = 0,
    format: options.Format = None,
    as_json: options.Json = False,
) -> None:
    """Hold each method against a convex program or exact inference."""
    model = messagepassing.read(model_file, format)
    result = polytope.crosscheck(
        model,
        evidence=options.evidence(model, evidence, observe),
        query=query,
        only=only,
        time_limit=time_limit,
        memory=memory,
        seed=seed,
    )
    show(result, as_json, lambda: _lines(model, result))
    raise Exit(EXIT_STATUS[result.verdict])


def _kind(check: Check) -> str:
    if not check.passed:
        return "BROKEN"
    return "finding" if check.finding else "agrees"


def _lines(model: messagepassing.Model, result: Crosscheck) -> Iterator[str]:
    kinds = [_kind(check) for check in result.checks]
    yield (
        f"{result.verdict}: {kinds.count('BROKEN')} broken, {kinds.count('agrees')} in agreement, "
        f"{kinds.count('finding')} with a finding, {len(result.skipped)} skipped ({result.seconds:.1f} s)"
    )
    yield from table(question_rows(model, result.evidence, result.query))
    rows = [(check.name, _kind(check), f"{check.difference:.1e}", check.note) for check in result.checks]
    yield from table(rows + [(skip.name, "skipped", "", skip.reason) for skip in result.skipped])
