"""`polytope report`."""

from pathlib import Path
from typing import Any

from click import Argument, Option

import polytope
from messagepassing import InputError
from polytope.cli.options import EVIDENCE, LIKELIHOOD, assignments, likelihoods, limits, subcommand
from polytope.cli.output import live_count, show

MODELS = Argument(["models"], type=Path, nargs=-1, required=True, help="Model files. Several are compared.")
OUTPUT = Option(["--output"], type=Path, required=True, metavar="DIR", help="For index.html and its data.")
OWN_EVIDENCE = Option(["--own-evidence"], is_flag=True, help="Use MODEL.evid where it exists.")


@subcommand(MODELS, OUTPUT, *EVIDENCE, OWN_EVIDENCE, LIKELIHOOD, *limits(25, "For each model."))
def command(evidence: Path | None, observe: tuple[str, ...], as_json: bool, **keywords: Any) -> int:
    """Write a page on how far each relaxation and method is off."""
    if evidence and observe:
        raise InputError("a report takes --evidence or --observe, not both")
    observed = evidence or assignments(observe, "--observe")
    keywords["likelihood"] = likelihoods(keywords["likelihood"])
    with live_count() as progress:
        result = polytope.report(evidence=observed, progress=progress, **keywords)
    show(result, as_json, result.lines())
    broken = any(check.outcome == "failed" for study in result.models for check in study.crosschecks)
    return 1 if result.error or broken else 0
