"""`polytope check`."""

import math
import sys
from pathlib import Path
from typing import Any

from click import Argument

import messagepassing
import polytope
from polytope.cli.options import GAP, MODEL, SCHEDULER, THREADS, limits, subcommand
from polytope.cli.output import show

PROOF = Argument(["certificate"], type=Path, help="A file from solve --certificate.")


@subcommand(MODEL, PROOF, GAP, *limits(math.inf), THREADS, SCHEDULER)
def command(model_file: Path, certificate: Path, format: str | None, as_json: bool, **keywords: Any) -> int:
    """Verify a certificate, and print what it proves."""
    model = messagepassing.read(model_file, format)
    try:
        result = polytope.check(model, certificate, **keywords)
    except polytope.Rejected as error:
        print(f"rejected: {certificate}:", " ".join(str(error).split()), file=sys.stderr)
        show({"status": "rejected", "reason": str(error)}, as_json, [])
        return 1
    helpers = f" with the workers of {keywords['scheduler']}" if keywords["scheduler"] else ""
    show(result, as_json, result.lines(("certificate", f"{certificate}, verified{helpers}")))
    return 0
