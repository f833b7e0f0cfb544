"""`polytope relax`."""

from collections.abc import Iterator
from typing import Any

from click import Option

import messagepassing
import polytope
from polytope.cli.options import CERTIFICATE, EVIDENCE, MODEL, REGIONS, limits, load, subcommand
from polytope.cli.output import question_rows, show, table, time_row
from polytope.output.wording import QUANTITIES, rounded

FRACTIONAL = 1e-6  # how far below 1 the largest pseudo-marginal must be
RELAXATION_HELP = "local, cycle or marginal for MAP; trw, trw-cycle or region for ln Z."

RELAXATION = Option(["--relaxation"], default="local", metavar="NAME", help=RELAXATION_HELP)


@subcommand(MODEL, RELAXATION, *EVIDENCE, REGIONS, *limits(60), CERTIFICATE)
def command(as_json: bool, **given: Any) -> None:
    """Solve a convex relaxation, and prove a bound from its duals."""
    model, keywords = load(**given)
    result = polytope.relax(model, **keywords)
    show(result, as_json, _lines(model, result))


def _lines(model: "messagepassing.Model", result: "polytope.Relaxation") -> Iterator[str]:
    if result.status == "infeasible":
        checked = "checked" if result.upper is not None else "not checked"
        yield f"infeasible: no beliefs fit the model's zeros, so every assignment has weight zero ({checked})"
    elif result.upper is not None:
        yield f"{result.status}: {QUANTITIES[result.task]} ≤ {rounded(result.upper, +1)}"
    elif result.relaxation == "region":
        yield f"{result.status}: no bound follows from this free energy"
    else:
        yield f"{result.status}: no bound"
    rows = [("relaxation", result.relaxation), *question_rows(model, result.evidence)]
    if result.marginals is not None:
        meaning = "an estimate" if result.finished else "the last reached, not the optimum"
        rows.append(("value", f"{result.value:.10g} ({meaning})"))
    if result.marginals is not None and result.task == "map":
        fractional = sum(bool(marginal.max() < 1 - FRACTIONAL) for marginal in result.marginals)
        rows.append(("fractional", f"{fractional:,} of {len(result.marginals):,} variables"))
    if "cycle" in result.relaxation:
        rows.append(("inequalities", f"{result.inequalities:,}"))
    if result.rounds > 1:
        rows.append(("programs solved", f"{result.rounds:,}"))
    yield from table([*rows, time_row(result.seconds, result.interrupted)])
