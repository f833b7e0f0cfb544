"""`polytope solve --rows`."""

import json
import sys
from pathlib import Path
from typing import Any

from click import Option

import messagepassing
import polytope
from messagepassing import InputError
from messagepassing.errors import printable
from polytope.cli.output import live_rows
from polytope.output.serialising import plain

ROWS_HELP = "Solve each row of a CSV file. Then --output is a CSV file, and --certificate a folder."
ROWS = Option(["--rows"], type=Path, metavar="FILE", help=ROWS_HELP)
UNUSED = ("factor_marginals", "resume", "scheduler", "top", "trust_workers")  # a table has no room for them


def solve_table(model: "messagepassing.Model", rows: Path, as_json: bool, keywords: dict[str, Any]) -> int:
    """The table goes to --output, or else to standard output, with the summary on standard error."""
    from polytope.output.folders import make_folder  # it loads NumPy, which --help does without

    folder = keywords.pop("certificate")
    for name in UNUSED:
        if (value := keywords.pop(name, None)) is not None and value is not False:
            raise InputError(f"--rows does not go with --{name.replace('_', '-')}")
    if folder:
        make_folder(folder)
    with live_rows() as progress:
        solutions = polytope.solve_rows(model, rows, progress=progress, **keywords)
    if as_json:
        _print_json(solutions)
    elif not keywords["output"]:
        sys.stdout.writelines(piece.replace("\r\n", "\n") for piece in solutions.csv_pieces())
    for line in solutions.summary():
        print(printable(line), file=sys.stdout if keywords["output"] and not as_json else sys.stderr)
    if folder and not solutions.interrupted:
        for number, solution in enumerate(solutions, 1):
            if solution.certificate:
                solution.certificate.write(folder / f"row-{number}.json")
    return 0


def _print_json(solutions: "polytope.RowSolutions") -> None:
    print(f'{{"columns": {json.dumps(solutions.column_names)}, "rows": [', end="")
    for number, block in enumerate(solutions.blocks()):
        print(", " * bool(number) + json.dumps(plain(list(block)))[1:-1], end="")
    print("]}")
