"""`polytope report`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import polytope
from messagepassing.errors import InputError
from polytope.cli import options
from polytope.cli.output import show, table
from polytope.cli.progress import live_count

if TYPE_CHECKING:
    from polytope.reporting.results import Report


def command(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="Model files. Several are compared.")],
    output: Annotated[Path, Option(metavar="DIR", help="For index.html, its data and certificates.")],
    evidence: options.EvidenceFile = None,
    observe: options.Observe = None,
    time_limit: Annotated[float, Option(metavar="SECONDS", help="For each model.")] = 25,
    memory: options.Memory = None,
    format: options.Format = None,
    as_json: options.Json = False,
) -> None:
    """Write a page that shows which relaxations are tight, and how far each method is off."""
    if evidence and observe:
        raise InputError("a report takes --evidence or --observe, not both")
    with live_count() as progress:
        result = polytope.report(
            models,
            output,
            evidence=evidence or options.assignments(observe, "--observe"),
            time_limit=time_limit,
            memory=memory,
            format=format,
            progress=progress,
        )
    show(result, as_json, lambda: _lines(result))
    if result.error or any(check.outcome == "failed" for one in result.models for check in one.crosschecks):
        raise Exit(1)


def _lines(result: "Report") -> Iterator[str]:
    yield result.finding
    rows = []
    for study in result.models:
        if len(result.models) > 1:
            rows.append((study.model, study.finding))
        rows.append(("evidence", study.observed))
        rows += [("failed", check.name) for check in study.crosschecks if check.outcome == "failed"]
        if study.error:
            rows.append(("error", study.error))
    rows.append(("page", f"{result.page}, cut short by Ctrl-C" if result.interrupted else result.page))
    yield from table(rows)
