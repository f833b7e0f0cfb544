"""The `polytope` command. Each subcommand is a thin shell over the Python function of the same name."""

import logging
import os
import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

from messagepassing.errors import InputError, notices
from messagepassing.threads import any_left_behind

COMMANDS = {
    "solve": "solving",
    "check": "checking",
    "infer": "inferring",
    "relax": "relaxing",
    "crosscheck": "crosschecking",
    "audit": "auditing",
    "report": "reporting",
    "batch": "batching",
    "convert": "converting",
}


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("polytope", version("polytope-certify"))
        raise typer.Exit


Version = Annotated[
    bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
]


def application(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )

    @app.callback()
    def _(version: Version = False) -> None:
        """Certified inference for discrete graphical models.

        Exit status: 0 done; 1 rejected, refuted or failed; 2 bad input or usage; 3 an audit left undecided.
        """

    for name in COMMANDS.keys() & arguments[:1] or COMMANDS:
        app.command(name)(import_module(f"polytope.cli.{COMMANDS[name]}").command)
    return app


def run(arguments: list[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        return (
            application(arguments)(arguments or ["--help"], prog_name="polytope", standalone_mode=False) or 0
        )
    except InputError as error:
        message, status = str(error), 2
    except typer.TyperException as error:
        message, status = f"{error.format_message()} (see --help)", 2
    except MemoryError:
        message, status = "the machine ran out of memory", 1
    print("polytope:", " ".join(message.split()), file=sys.stderr)
    return status


def main() -> None:
    notices.addHandler(logging.StreamHandler())
    notices.setLevel(logging.INFO)
    warnings.formatwarning = lambda message, *_, **__: f"polytope: {message}\n"
    status = run(sys.argv[1:])
    if any_left_behind():
        # A prover still inside compiled code would hold up, or crash, an orderly exit.
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)
