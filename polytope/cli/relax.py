"""`polytope relax`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import messagepassing
import polytope
from polytope.cli import options
from polytope.cli.output import question_rows, show, table, time_row
from polytope.output.wording import QUANTITIES, rounded

if TYPE_CHECKING:
    from messagepassing.model import Model
    from polytope.provers.relaxing import Relaxation

FRACTIONAL = 1e-6  # how far below 1 the largest pseudo-marginal must be


def command(
    model_file: options.ModelFile,
    relaxation: Annotated[
        str,
        Option(metavar="NAME", help="local, cycle or marginal for MAP; trw, trw-cycle or region for ln Z."),
    ] = "local",
    evidence: options.EvidenceFile = None,
    observe: options.Observe = None,
    regions: options.Regions = None,
    time_limit: options.TimeLimit = 60,
    memory: options.Memory = None,
    certificate: options.CertificateFile = None,
    format: options.Format = None,
    as_json: options.Json = False,
) -> None:
    """Solve a convex relaxation, and prove a bound from its duals."""
    from messagepassing.formats import require_distinct

    require_distinct([model_file, evidence, Path(regions) if regions else None], [certificate])
    model = messagepassing.read(model_file, format)
    result = polytope.relax(
        model,
        relaxation,
        evidence=options.evidence(model, evidence, observe),
        regions=regions,
        time_limit=time_limit,
        memory=memory,
        certificate=certificate,
    )
    show(result, as_json, lambda: _lines(model, result))


def _lines(model: Model, result: Relaxation) -> Iterator[str]:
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
