"""`polytope convert`."""

from pathlib import Path

from click import Argument, Option

import messagepassing
from polytope.cli.options import MODEL, subcommand
from polytope.cli.output import show

OUTPUT = Argument(["output"], type=Path, help="Its suffix gives the format and compression.")
TARGETS = "uai, lg, bif, net, xmlbif, xdsl, xdsl-pyagrum, fg, mc or npz"
TO = Option(["--to"], metavar="F", help=f"{TARGETS}. [default: OUTPUT's suffix]")


@subcommand(MODEL, OUTPUT, TO)
def command(model_file: Path, output: Path, to: str | None, format: str | None, as_json: bool) -> None:
    """Write a model in another format, unless that would change it."""
    result = messagepassing.convert(model_file, output, format=format, to=to)
    show(result, as_json, result.lines())
