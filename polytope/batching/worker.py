"""The worker's side of a batch."""

import contextlib
import os
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import polytope
from messagepassing.errors import InputError
from messagepassing.formats import read
from polytope.batching.jobs import Parcel
from polytope.output.serialising import plain

NAME_END = 60  # characters of a file's name that its copy keeps, for the suffixes


class Solved(NamedTuple):
    result: dict[str, Any]  # as `solve --json` prints it
    certificate: bytes


def work(parcel: Parcel) -> Solved:
    with tempfile.TemporaryDirectory(prefix="polytope-") as folder:
        copies = {
            role: Path(folder, f"{role}-{file.path.name[-NAME_END:]}") for role, file in parcel.files.items()
        }
        for role, copy in copies.items():
            copy.write_bytes(parcel.files[role].content)
        try:
            model = read(copies["model"], parcel.format)
            solution = polytope.solve(
                model, evidence=copies.get("evidence"), query=copies.get("query"), **parcel.options
            )
        except InputError as error:
            message = str(error)
            for role, copy in copies.items():
                message = message.replace(str(copy), str(parcel.files[role].path))
            raise InputError(message) from None
    return Solved(plain(solution), solution.certificate.to_bytes())


def serve() -> None:
    """Answer parcels on the standard streams, until they close."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that no library's printing reaches the replies
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            parcel = pickle.load(sys.stdin.buffer)
            try:
                reply: Solved | Exception = work(parcel)
            except Exception as error:
                reply = error if isinstance(error, InputError) else RuntimeError(repr(error))
            pickle.dump(reply, replies)
            replies.flush()
