"""`polytope report`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from click import Argument, Option

import polytope
from messagepassing import InputError
from polytope.cli.options import EVIDENCE, assignments, limits, subcommand
from polytope.cli.output import live_count, show, table

MODELS = Argument(["models"], type=Path, nargs=-1, required=True, help="Model files. Several are compared.")
OUTPUT = Option(["--output"], type=Path, required=True, metavar="DIR", help="For index.html and its data.")


@subcommand(MODELS, OUTPUT, *EVIDENCE, *limits(25, "For each model."))
def command(evidence: Path | None, observe: tuple[str, ...], as_json: bool, **keywords: Any) -> int:
    """Write a page that shows which relaxations are tight, and how far each method is off."""
    if evidence and observe:
        raise InputError("a report takes --evidence or --observe, not both")
    observed = evidence or assignments(observe, "--observe")
    with live_count() as progress:
        result = polytope.report(evidence=observed, progress=progress, **keywords)
    show(result, as_json, _lines(result))
    broken = any(check.outcome == "failed" for study in result.models for check in study.crosschecks)
    return 1 if result.error or broken else 0


def _lines(result: "polytope.Report") -> Iterator[str]:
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
