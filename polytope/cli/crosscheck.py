"""`polytope crosscheck`."""

from typing import Any

from click import Option

import polytope
from polytope.cli.options import QUESTION, SEED, limits, load, subcommand
from polytope.cli.output import show

EXIT_STATUS = {"passed": 0, "failed": 1, "undecided": 3}

ONLY = Option(["--only"], multiple=True, metavar="WORD", help="Run the pairs with this word. Repeatable.")


@subcommand(*QUESTION, ONLY, *limits(15), SEED)
def command(as_json: bool, **given: Any) -> int:
    """Hold each method against a convex program or exact inference."""
    model, keywords = load(**given)
    result = polytope.crosscheck(model, **keywords)
    show(result, as_json, result.lines())
    return EXIT_STATUS[result.verdict]
