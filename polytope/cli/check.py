"""`polytope check`."""

import math
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

import messagepassing
import polytope
from polytope.cli import options
from polytope.cli.output import show, verdict_lines


def command(
    model_file: options.ModelFile,
    certificate: Annotated[Path, Argument(metavar="CERTIFICATE", help="A file from solve --certificate.")],
    gap: options.Gap = None,
    memory: options.Memory = None,
    time_limit: options.TimeLimit = math.inf,
    format: options.Format = None,
    as_json: options.Json = False,
) -> None:
    """Verify a certificate, and print what it proves."""
    model = messagepassing.read(model_file, format)
    try:
        result = polytope.check(model, certificate, gap=gap, memory=memory, time_limit=time_limit)
    except polytope.Rejected as error:
        print(f"rejected: {certificate}:", " ".join(str(error).split()), file=sys.stderr)
        show({"status": "rejected", "reason": str(error)}, as_json, lambda: [])
        raise Exit(1) from error
    show(result, as_json, lambda: verdict_lines(model, result, ("certificate", f"{certificate}, verified")))
