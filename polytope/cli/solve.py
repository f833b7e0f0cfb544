"""`polytope solve`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import messagepassing
import polytope
from polytope.cli import options
from polytope.cli.output import show, time_row, verdict_lines
from polytope.cli.progress import live_bounds
from polytope.output.wording import rounded

if TYPE_CHECKING:
    from polytope.provers.solution import Solution


def command(
    model_file: options.ModelFile,
    task: options.Task = "map",
    evidence: options.EvidenceFile = None,
    observe: options.Observe = None,
    query: options.QueryFile = None,
    time_limit: options.TimeLimit = 60,
    gap: options.Gap = None,
    memory: options.Memory = None,
    threads: options.Threads = None,
    certificate: options.CertificateFile = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="Write a UAI result file here.")] = None,
    format: options.Format = None,
    as_json: options.Json = False,
) -> None:
    """Find the answer, with a proven interval and a certificate."""
    from messagepassing.formats import require_distinct

    require_distinct([model_file, evidence, query], [certificate, output])
    model = messagepassing.read(model_file, format)
    with live_bounds() as progress:
        result = polytope.solve(
            model,
            task,
            evidence=options.evidence(model, evidence, observe),
            query=query,
            time_limit=time_limit,
            gap=gap,
            memory=memory,
            threads=threads,
            certificate=certificate,
            output=output,
            progress=progress,
        )
    details = [*_sources(result), time_row(result.seconds)]
    if certificate:
        details.append(("certificate", str(certificate)))
    show(result, as_json, lambda: verdict_lines(model, result, *details))
    raise Exit(1 if result.error else 0)


def _sources(result: "Solution") -> Iterator[tuple[str, str]]:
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
