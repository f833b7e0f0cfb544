"""`polytope audit`."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from click import Argument, Option

import messagepassing
import polytope
from polytope.cli.options import CERTIFICATE, QUESTION, THREADS, limits, load, subcommand
from polytope.cli.output import assignment_text, live_bounds, question_rows, show, table, time_row
from polytope.output.wording import QUANTITIES, interval

EXIT_STATUSES = {"confirmed": 0, "refuted": 1, "undecided": 3}
TOLERANCE_HELP = "The error allowed. [default: half the file's last digit, up to 0.01]"

RESULT = Argument(["result"], type=Path, metavar="RESULT_FILE", help="A UAI result: PR, MAR, MAP or MMAP.")
TOLERANCE = Option(["--tolerance"], type=float, metavar="T", help=TOLERANCE_HELP)


@subcommand(*QUESTION, RESULT, TOLERANCE, *limits(60), THREADS, CERTIFICATE)
def command(as_json: bool, **given: Any) -> int:
    """Confirm or refute another solver's answer."""
    model, keywords = load(**given)
    with live_bounds() as progress:
        result = polytope.audit(model, progress=progress, **keywords)
    show(result, as_json, _lines(model, result, given["certificate"]))
    return 1 if result.error else EXIT_STATUSES[result.verdict]


def _lines(
    model: "messagepassing.Model", result: "polytope.Audit", certificate: Path | None
) -> Iterator[str]:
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
