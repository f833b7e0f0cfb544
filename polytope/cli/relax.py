"""`polytope relax`."""

from typing import Any

from click import Option

import polytope
from polytope.cli.options import CERTIFICATE, EVIDENCE, LIKELIHOOD, MODEL, REGIONS, limits, load, subcommand
from polytope.cli.output import show

RELAXATION_HELP = (
    "local, cycle, sherali-adams:K, sdp, sdp-cycle or marginal for MAP;"
    " trw, trw-cycle, log-det or region for ln Z."
)

RELAXATION = Option(["--relaxation"], default="local", metavar="NAME", help=RELAXATION_HELP)
CONNECTED = Option(["--connected"], is_flag=True, help="For sherali-adams:K, only the connected sets.")


@subcommand(MODEL, RELAXATION, *EVIDENCE, LIKELIHOOD, REGIONS, CONNECTED, *limits(60), CERTIFICATE)
def command(as_json: bool, **given: Any) -> None:
    """Solve a convex relaxation, and bound its optimum."""
    model, keywords = load(**given)
    result = polytope.relax(model, **keywords)
    show(result, as_json, result.lines())
