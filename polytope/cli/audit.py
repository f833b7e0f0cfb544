"""`polytope audit`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import messagepassing
import polytope
from polytope.cli import options
from polytope.cli.output import assignment_text, question_rows, show, table, time_row
from polytope.cli.progress import live_bounds
from polytope.output.wording import QUANTITIES, interval

if TYPE_CHECKING:
    from messagepassing.model import Model
    from polytope.auditing import Audit

EXIT_STATUSES = {"confirmed": 0, "refuted": 1, "undecided": 3}


def command(
    model_file: options.ModelFile,
    result_file: Annotated[Path, Argument(metavar="RESULT_FILE", help="A UAI result: PR, MAR, MAP or MMAP.")],
    evidence: options.EvidenceFile = None,
    observe: options.Observe = None,
    query: options.QueryFile = None,
    tolerance: Annotated[
        float | None,
        Option(metavar="T", help="The error allowed. [default: half the file's last digit, up to 0.01]"),
    ] = None,
    time_limit: options.TimeLimit = 60,
    memory: options.Memory = None,
    threads: options.Threads = None,
    certificate: options.CertificateFile = None,
    format: options.Format = None,
    as_json: options.Json = False,
) -> None:
    """Confirm or refute another solver's answer."""
    from messagepassing.formats import require_distinct

    require_distinct([model_file, result_file, evidence, query], [certificate])
    model = messagepassing.read(model_file, format)
    with live_bounds() as progress:
        result = polytope.audit(
            model,
            result_file,
            evidence=options.evidence(model, evidence, observe),
            query=query,
            tolerance=tolerance,
            time_limit=time_limit,
            memory=memory,
            threads=threads,
            certificate=certificate,
            progress=progress,
        )
    show(result, as_json, lambda: _lines(model, result, certificate))
    raise Exit(1 if result.error else EXIT_STATUSES[result.verdict])


def _lines(model: Model, result: Audit, certificate: Path | None) -> Iterator[str]:
    yield f"{result.verdict}: {result.reason}"
    rows = [("likely cause", cause) for cause in result.causes]
    rows += question_rows(model, result.evidence, result.query)
    if result.task == "pr" and result.claimed_lower is not None:
        log10 = result.claimed_lower / math.log(10)
        rows.append(("claimed ln Z", f"{result.claimed_lower:.12g} (log10 Z = {log10:.9g})"))
    elif result.claimed_lower is not None and result.claimed_upper is not None:
        rows.append(("its value", interval(result.claimed_lower, result.claimed_upper)))
    rows.append((QUANTITIES[result.task], interval(result.lower, result.upper)))
    if result.verdict == "refuted" and result.assignment is not None:
        rows.append(("better assignment", assignment_text(model, result.assignment)))
    rows.append(("tolerance", f"{result.tolerance:.3g}"))
    if result.error:
        rows.append(("error", f"a search crashed: {result.error}"))
    elif result.verdict == "undecided" and result.stop not in ("answered", "until"):
        rows.append(("stopped", result.stop))
    rows.append(time_row(result.seconds, result.interrupted))
    if certificate:
        rows.append(("certificate", str(certificate)))
    yield from table(rows)
