"""`polytope batch`."""

from pathlib import Path
from typing import Any

from click import Argument, Option

import polytope
from polytope.cli import INTERRUPTED
from polytope.cli.options import GAP, LIKELIHOOD, SCHEDULER, TASK, likelihoods, limits, subcommand
from polytope.cli.output import live_count, show

FILES = (
    Argument(["models"], type=Path, nargs=-1, required=True, help="Model files, and any *.evid files."),
    Option(["--output"], type=Path, required=True, metavar="DIR", help="For summary.csv and the results."),
    Option(["--evidence"], type=Path, multiple=True, metavar="FILE", help="For each model. Repeatable."),
    Option(["--own-evidence"], is_flag=True, help="Use MODEL.evid where it exists."),
    Option(["--query"], type=Path, metavar="FILE", help="For mmap or mar. [default for mmap: MODEL.query]"),
)
WORKERS = (
    Option(["--threads"], default=1, metavar="N", help="Threads for each job."),
    Option(["--workers"], type=int, metavar="N", help="Local processes. [default: all cores]"),
    SCHEDULER,
)


@subcommand(*FILES, LIKELIHOOD, TASK, *limits(60, "For each job."), GAP, *WORKERS)
def command(models: tuple[Path, ...], evidence: tuple[Path, ...], as_json: bool, **keywords: Any) -> int:
    """Solve many models, or one under many evidence files. A second run resumes."""
    with live_count() as advance:
        result = polytope.batch(
            [path for path in models if path.suffix != ".evid"],
            # A shell expands `--evidence *.evid` into one option and many arguments.
            evidence=[*evidence, *(path for path in models if path.suffix == ".evid")],
            likelihood=likelihoods(keywords.pop("likelihood")),
            progress=lambda entry, total: advance(f"{entry.status}: {entry.model}", total),
            **keywords,
        )
    show(result, as_json, result.lines())
    return INTERRUPTED if result.interrupted else int(result.failed > 0)
