"""`polytope sweep`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from click import Argument, Option

import polytope
from messagepassing import InputError
from polytope.cli.options import assignments, limits, subcommand
from polytope.cli.output import live_count, show

FAMILY_HELP = """grid, spin-glass, potts, chain, tree, complete, random-factor-graph, or the path of
model files with {NAME} in it."""
RELAXATION_HELP = "Any that `relax` takes. Repeatable."

PARAMETERS = (
    Argument(["family"], help=FAMILY_HELP),
    Option(["--vary"], required=True, metavar="NAME=A,B,...", help="The parameter and its values."),
    Option(["--set", "fixed"], multiple=True, metavar="NAME=VALUE", help="Another parameter. Repeatable."),
    Option(
        ["--relaxation", "relaxations"],
        multiple=True,
        default=("local", "cycle"),
        metavar="NAME",
        help=RELAXATION_HELP,
    ),
    Option(["--seeds"], type=int, metavar="N", help="Average over the seeds from 0 to N − 1."),
    Option(["--output"], type=Path, metavar="DIR", help="For the plot and its data."),
)


@subcommand(*PARAMETERS, *limits(10, "For each relaxation and each search."))
def command(family: str, vary: str, fixed: tuple[str, ...], as_json: bool, **keywords: Any) -> int:
    """Plot the proved gaps of relaxations against a parameter."""
    [(parameter, listed)] = assignments([vary], "--vary").items()
    texts = [text.strip() for text in listed.split(",")]
    if not all(texts):
        raise InputError(f"--vary takes NAME=A,B,..., not {vary!r}")
    options: dict[str, Any] = assignments(fixed, "--set")
    values = [_typed(text) for text in texts]
    if "{" not in family:
        options = {name: _typed(text) for name, text in options.items()}
    elif list(map(str, values)) != texts:  # a file's name needs 0.50 as it was written
        values = list(texts)
    with live_count() as progress:
        result = polytope.sweep(family, parameter, values, options=options, progress=progress, **keywords)
    show(result, as_json, result.lines())
    return 1 if result.error else 0


def _typed(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False}.get(text.lower(), text)
