"""The `polytope` command. Each subcommand is a thin shell over the Python function of the same name."""

import codecs
import gc
import logging
import os
import signal
import sys
import traceback
import warnings
from contextlib import suppress
from importlib import import_module
from io import TextIOWrapper

import click

from messagepassing import InputError
from messagepassing.errors import notices
from messagepassing.loading import collector_paused
from messagepassing.threads import any_left_behind

COMMANDS = (
    "solve",
    "check",
    "infer",
    "sample",
    "relax",
    "crosscheck",
    "audit",
    "report",
    "sweep",
    "batch",
    "convert",
)
INTERRUPTED = 130  # as a shell reports SIGINT
CLOSED_PIPE = 141  # and SIGPIPE
HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 110, "show_default": True}
OVERVIEW = """Certified inference for discrete graphical models.

Exit status: 0 done; 1 rejected, refuted or failed; 2 bad input or usage; 3 undecided."""
ASCII_SIGNS = str.maketrans({"≤": "<=", "≥": ">=", "−": "-", "±": "+-", "×": "x", "…": "..."})


def _invoke(arguments: list[str]) -> int:
    """This goes round Click's own main, which would turn a closed pipe into status 1."""
    # Loading only the command that was named keeps the start quick.
    names = arguments[:1] if arguments[0] in COMMANDS else list(COMMANDS)
    with collector_paused():
        commands = {name: import_module(f"polytope.cli.{name}").command for name in names}
    group = click.Group(commands=commands, help=OVERVIEW, context_settings=HELP)
    click.version_option(package_name="polytope-certify", message="polytope %(version)s")(group)
    with group.make_context("polytope", list(arguments)) as context:
        return group.invoke(context) or 0


def run(arguments: list[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        return _invoke(arguments or ["--help"])
    except click.exceptions.Exit as ending:
        return ending.exit_code
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return CLOSED_PIPE
    except InputError as error:
        if isinstance(error.__context__, BrokenPipeError):  # a file such as /dev/stdout
            return CLOSED_PIPE
        message, status = str(error), 2
    except click.ClickException as error:
        message, status = f"{error.format_message()} (see --help)", 2
    except MemoryError:
        message, status = "the machine ran out of memory", 1
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message, status = f"error, so there is no answer: {error!r} at {frame.filename}:{frame.lineno}", 1
    with suppress(OSError):
        print("polytope:", " ".join(message.split()), file=sys.stderr)
    return status


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    """ASCII in place of characters that a stream's encoding lacks."""
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(ASCII_SIGNS)
    return text.encode("ascii", "backslashreplace").decode(), error.end


def _interrupt_once(*_: object) -> None:
    """`timeout` sends SIGTERM twice, and the second must not stop the proof from being written."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise KeyboardInterrupt


def main() -> None:
    signal.signal(signal.SIGTERM, _interrupt_once)
    codecs.register_error("spell-out", _spell_out)
    streams = [stream for stream in (sys.stdout, sys.stderr) if isinstance(stream, TextIOWrapper)]
    for stream in streams:
        stream.reconfigure(errors="spell-out", line_buffering=True)
    notices.addHandler(logging.StreamHandler())
    notices.setLevel(logging.INFO)
    warnings.formatwarning = lambda message, *_, **__: f"polytope: {message}\n"
    status = run(sys.argv[1:])
    try:
        for stream in streams:
            stream.flush()
    except OSError:
        os._exit(status)  # Python would try again, complain, and change the status
    if any_left_behind():
        os._exit(status)  # a thread still inside compiled code would hold up, or crash, an orderly exit
    gc.freeze()  # or Python would search all of numba's objects several times on its way out
    sys.exit(status)
