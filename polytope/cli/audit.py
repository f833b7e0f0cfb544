"""`polytope audit`."""

from pathlib import Path
from typing import Any

from click import Argument, Option

import polytope
from polytope.cli.options import CERTIFICATE, QUESTION, THREADS, limits, load, subcommand
from polytope.cli.output import live_bounds, show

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
    files = [("certificate", str(given["certificate"]))] if given["certificate"] else []
    show(result, as_json, result.lines(*files))
    return 1 if result.error else EXIT_STATUSES[result.verdict]
