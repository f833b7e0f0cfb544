"""The `polytope` command. Each subcommand is a thin shell over the Python function of the same name."""

import logging
import os
import sys
import warnings
from importlib import import_module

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


def application(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )

    @app.callback()
    def _() -> None:
        """Certified inference for discrete graphical models.

        Exit status: 0 done; 1 rejected, refuted or failed; 2 bad input or usage; 3 an audit left undecided.
        """

    for name in COMMANDS.keys() & arguments[:1] or COMMANDS:
        app.command(name)(import_module(f"polytope.cli.{COMMANDS[name]}").command)
    return app


def run(arguments: list[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        application(arguments)(arguments, prog_name="polytope")
    except InputError as error:
        print("polytope:", " ".join(str(error).split()), file=sys.stderr)
        return 2
    except MemoryError:
        print("polytope: the machine ran out of memory", file=sys.stderr)
        return 1
    except SystemExit as finished:
        return int(finished.code or 0)
    return 0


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
