"""`polytope convert`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import messagepassing
from polytope.cli import options
from polytope.cli.output import show


def command(
    model_file: options.ModelFile,
    output: Annotated[Path, Argument(metavar="OUTPUT", help="Its suffix gives the format and compression.")],
    format: options.Format = None,
    to: Annotated[str | None, Option(metavar="uai|lg|bif|fg|mc", help="Overrides OUTPUT's suffix.")] = None,
    as_json: options.Json = False,
) -> None:
    """Write a model in another format, unless that would change it."""
    result = messagepassing.convert(model_file, output, format=format, to=to)
    summary = f"wrote {result.output}: {result.variables:,} variables, {result.factors:,} factors"
    show(result, as_json, lambda: [summary])
