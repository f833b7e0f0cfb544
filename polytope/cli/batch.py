"""`polytope batch`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from click import Argument, Option

import polytope
from polytope.cli import INTERRUPTED
from polytope.cli.options import GAP, TASK, limits, subcommand
from polytope.cli.output import live_count, show, table
from polytope.output.wording import SHOWN

FILES = (
    Argument(["models"], type=Path, nargs=-1, required=True, help="Model files, and any *.evid files."),
    Option(["--output"], type=Path, required=True, metavar="DIR", help="For summary.csv and the results."),
    Option(["--evidence"], type=Path, multiple=True, metavar="FILE", help="For each model. Repeatable."),
    Option(["--own-evidence"], is_flag=True, help="Use MODEL.evid where it exists."),
    Option(["--query"], type=Path, metavar="FILE", help="For mmap. [default: MODEL.query]"),
)
WORKERS = (
    Option(["--threads"], default=1, metavar="N", help="Threads for each job."),
    Option(["--workers"], type=int, metavar="N", help="Local processes. [default: all cores]"),
    Option(["--scheduler"], metavar="ADDRESS", help="Use this Dask cluster."),
)


@subcommand(*FILES, TASK, *limits(60, "For each job."), GAP, *WORKERS)
def command(models: tuple[Path, ...], evidence: tuple[Path, ...], as_json: bool, **keywords: Any) -> int:
    """Solve many models, or one under many evidence files. A second run resumes."""
    with live_count() as advance:
        result = polytope.batch(
            [path for path in models if path.suffix != ".evid"],
            # A shell expands `--evidence *.evid` into one option and many arguments.
            evidence=[*evidence, *(path for path in models if path.suffix == ".evid")],
            progress=lambda entry, total: advance(f"{entry.status}: {entry.model}", total),
            **keywords,
        )
    show(result, as_json, _lines(result))
    return INTERRUPTED if result.interrupted else int(result.failed > 0)


def _lines(result: "polytope.Batch") -> Iterator[str]:
    counts = Counter(entry.status for entry in result.results)
    verdict = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
    yield f"interrupted: {verdict}; run it again to resume" if result.interrupted else verdict
    kept = f", with {result.resumed:,} kept from an earlier run" if result.resumed else ""
    observing = sum(entry.evidence is not None and entry.observed_count != 0 for entry in result.results)
    rows = [("evidence", f"in {observing:,} of {len(result.results):,} jobs" if observing else "none")]
    if queries := {entry.query for entry in result.results if entry.query}:
        rows.append(("query", queries.pop() if len(queries) == 1 else "each model's own"))
    stops = Counter(entry.stop for entry in result.results if entry.status == "bounded" and entry.stop)
    rows += [("stopped", f"{stop} ({count:,})") for stop, count in stops.most_common()]
    rows += [("summary", result.summary), ("time", f"{result.seconds:.2f} s{kept}")]
    failures = [entry for entry in result.results if entry.error]
    rows += [("failed", f"{entry.error} (model {entry.model})") for entry in failures[:SHOWN]]
    yield from table(rows)
