"""`polytope solve`."""

from pathlib import Path
from typing import Any

from click import Option

import polytope
from messagepassing.errors import InputError
from polytope.cli.options import (
    CERTIFICATE,
    GAP,
    QUESTION,
    SCHEDULER,
    TASK,
    THREADS,
    limits,
    load,
    scope_named,
    subcommand,
)
from polytope.cli.output import live_bounds, show
from polytope.cli.rows import ROWS, solve_table

OUTPUT = Option(["--output"], type=Path, metavar="FILE", help="Write a UAI result file here.")
MARGINAL_HELP = "For mar: only this marginal; A,B is a joint one. Repeatable."
MARGINAL = Option(["--marginal"], multiple=True, metavar="NAME[,NAME…]", help=MARGINAL_HELP)
FACTORS = Option(["--factor-marginals"], is_flag=True, help="For mar: the marginal of each table too.")
TOP = Option(
    ["--top"], type=int, metavar="K", help="For map: the K best assignments, and a bound on the rest."
)
RESUME = Option(["--resume"], type=Path, metavar="FILE", help="Carry on from this certificate.")
TRUST = Option(
    ["--trust-workers"], is_flag=True, help="Take the workers' word for sums, so they can share one."
)
RESOURCES = (*limits(60), GAP, THREADS, SCHEDULER, TRUST)


@subcommand(*QUESTION, TASK, MARGINAL, FACTORS, TOP, *RESOURCES, CERTIFICATE, RESUME, OUTPUT, ROWS)
def command(marginal: tuple[str, ...], rows: Path | None, as_json: bool, **given: Any) -> int:
    """Find the answer, with a proven interval and a certificate."""
    model, keywords = load(**given)
    if marginal:
        if keywords["query"] or keywords["task"].lower() != "mar":
            raise InputError("--marginal needs --task mar, and takes the place of --query")
        keywords["query"] = [scope_named(model, text) for text in marginal]
    if rows:
        return solve_table(model, rows, as_json, keywords)
    with live_bounds() as progress:
        result = polytope.solve(model, progress=progress, **keywords)
    details = [("certificate", str(given["certificate"]))] if given["certificate"] else []
    show(result, as_json, result.lines(*details))
    return 1 if result.error else 0
