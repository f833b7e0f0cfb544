"""The worker process of a batch."""

import os
import pickle
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import polytope
from messagepassing import InputError, read
from messagepassing.threads import in_background
from polytope.batching.jobs import RELEASE, Parcel, Solved
from polytope.output.serialising import plain

NAME_END = 60  # characters of a file's name that its copy keeps, for the suffixes


@dataclass(frozen=True)
class _Copy:
    """A path that opens the worker's copy of a file, and prints as the user's own in any message."""

    path: Path
    original: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.original)


def work(parcel: Parcel, folder: str) -> Solved:
    """Answer a parcel, whose files are unpacked into `folder`."""
    from polytope.proof.questions import Question
    from polytope.provers.asking import ask

    copies: dict[str, Any] = {}
    for role, original in parcel.job.files.items():
        copies[role] = _Copy(Path(folder, f"{role}-{original.name[-NAME_END:]}"), original)
        copies[role].path.write_bytes(parcel.contents[role])
    model = read(copies.pop("model"), parcel.format)
    options = parcel.options
    if earlier := parcel.earlier:
        # Another version may have read the same files as another question, or meant less by `solved`.
        observed, query = copies.get("evidence"), copies.get("query")
        question = ask(model, options["task"], observed, query, likelihood=options.get("likelihood"))
        proof = Path(folder, "earlier.cert")
        proof.write_bytes(earlier.certificate)
        with suppress(polytope.Rejected):
            verdict = polytope.check(model, proof, gap=options["gap"], memory=options["memory"])
            answered = Question(verdict.task, verdict.evidence, verdict.query, verdict.terms)
            if plain(answered) == plain(question):
                stop = earlier.result.get("stop") if verdict.status == "bounded" else "answered"
                checked = {"status": str(verdict.status), "stop": stop, "error": None, "version": RELEASE}
                return earlier._replace(result=earlier.result | checked)
    solution = polytope.solve(model, **copies, **options)
    return Solved(plain(solution) | {"version": RELEASE}, solution.certificate.to_bytes())


def serve() -> None:
    """Answer parcels on the standard streams. The input closes however the parent ends, and so does this."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that no library's printing reaches the replies
    folder = ""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            folder = pickle.load(sys.stdin.buffer)
            parcel = pickle.load(sys.stdin.buffer)
            in_background(partial(_reply, replies, parcel, folder))
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _reply(replies: BinaryIO, parcel: Parcel, folder: str) -> None:
    try:
        reply = pickle.dumps(work(parcel, folder))
    except BaseException as error:
        reply = pickle.dumps(error if isinstance(error, InputError) else RuntimeError(repr(error)))
    replies.write(reply)
    replies.flush()
