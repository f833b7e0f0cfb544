"""`polytope solve`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from click import Option

import polytope
from polytope.cli.options import CERTIFICATE, GAP, QUESTION, TASK, THREADS, limits, load, subcommand
from polytope.cli.output import live_bounds, show, time_row, verdict_lines
from polytope.output.wording import rounded

OUTPUT = Option(["--output"], type=Path, metavar="FILE", help="Write a UAI result file here.")


@subcommand(*QUESTION, TASK, *limits(60), GAP, THREADS, CERTIFICATE, OUTPUT)
def command(as_json: bool, **given: Any) -> int:
    """Find the answer, with a proven interval and a certificate."""
    model, keywords = load(**given)
    with live_bounds() as progress:
        result = polytope.solve(model, progress=progress, **keywords)
    details = [*_sources(result), time_row(result.seconds)]
    if given["certificate"]:
        details.append(("certificate", str(given["certificate"])))
    show(result, as_json, verdict_lines(model, result, *details))
    return 1 if result.error else 0


def _sources(result: "polytope.Solution") -> Iterator[tuple[str, str]]:
    """What proved the bounds. For an open question, also the best guess and why the search stopped."""
    if result.status == "infeasible":
        yield "proved by", result.upper_from
        return
    yield "lower from", result.lower_from or "nothing yet"
    yield "upper from", result.upper_from
    if result.status == "bounded":
        if result.estimate is not None:
            yield "estimate", f"{result.estimate:.6g}, off by {rounded(result.estimate_error, +1, 3)} at most"
        reason = f"{result.stop}: {result.error}" if result.error else str(result.stop)
        yield "stopped", f"{reason}; some methods need more --memory" if result.short_of_memory else reason
