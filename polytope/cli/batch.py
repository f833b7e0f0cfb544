"""`polytope batch`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import polytope
from polytope.cli import INTERRUPTED, options
from polytope.cli.output import show, table
from polytope.cli.progress import live_count
from polytope.output.wording import SHOWN

if TYPE_CHECKING:
    from polytope.batching.dispatch import Batch


def command(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="Model files, and any *.evid files.")],
    output: Annotated[Path, Option(metavar="DIR", help="For results, certificates and summary.csv.")],
    task: options.Task = "map",
    evidence: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Solve each model under this evidence. Repeatable.")
    ] = None,
    own_evidence: Annotated[bool, Option("--own-evidence", help="Use MODEL.evid where it exists.")] = False,
    query: Annotated[Path | None, Option(metavar="FILE", help="For mmap. [default: MODEL.query]")] = None,
    time_limit: Annotated[float, Option(metavar="SECONDS", help="For each job.")] = 60,
    gap: options.Gap = None,
    memory: options.Memory = None,
    threads: Annotated[int, Option(metavar="N", help="Threads for each job.")] = 1,
    workers: Annotated[int | None, Option(metavar="N", help="Local processes. [default: all cores]")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Use this Dask cluster.")] = None,
    format: options.Format = None,
    as_json: options.Json = False,
) -> None:
    """Solve many models, or one under many evidence files. A second run resumes."""
    with live_count() as advance:
        result = polytope.batch(
            [path for path in models if path.suffix != ".evid"],
            output,
            task=task,
            # A shell expands `--evidence *.evid` into one option and many arguments.
            evidence=[*(evidence or []), *(path for path in models if path.suffix == ".evid")],
            own_evidence=own_evidence,
            query=query,
            time_limit=time_limit,
            gap=gap,
            memory=memory,
            threads=threads,
            workers=workers,
            scheduler=scheduler,
            format=format,
            progress=lambda entry, total: advance(f"{entry.status}: {entry.model}", total),
        )
    show(result, as_json, lambda: _lines(result))
    raise Exit(INTERRUPTED if result.interrupted else int(result.failed > 0))


def _lines(result: "Batch") -> Iterator[str]:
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
