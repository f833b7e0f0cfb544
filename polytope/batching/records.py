"""A batch's output folder: results and certificates as they finish, and the summary of all."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from messagepassing.formats import write_atomically
from polytope.batching.jobs import Job
from polytope.batching.worker import Solved
from polytope.output.folders import make_folder, write_csv


@dataclass(frozen=True)
class Entry:
    """One row of the summary. A bound that is not finite is None."""

    model: str
    evidence: str | None
    task: str
    status: str = "pending"  # or solved, bounded, infeasible, failed
    lower: float | None = None
    upper: float | None = None
    gap: float | None = None
    seconds: float | None = None
    resumed: bool = False  # kept from an earlier run
    result: str | None = None  # these two are relative to the output folder
    certificate: str | None = None
    error: str | None = None


class Records:
    def __init__(self, folder: Path, task: str) -> None:
        self.folder, self.task = folder, task
        self.summary = folder / "summary.csv"
        make_folder(folder / "results")
        make_folder(folder / "certificates")

    def pending(self, job: Job) -> Entry:
        return Entry(str(job.model), str(job.evidence) if job.evidence else None, self.task)

    def find(self, job: Job, digest: str) -> Entry | None:
        """The earlier result for the same input, if it and its certificate are still as they were written."""
        result_path, certificate_path = (self.folder / name for name in _files(job))
        try:
            result = json.loads(result_path.read_bytes())
            if result.pop("seal") == _seal(digest, Solved(result, certificate_path.read_bytes())):
                return replace(self._entry(job, result), resumed=True)
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            pass
        return None

    def store(self, job: Job, digest: str, solved: Solved) -> Entry:
        result_path, certificate_path = (self.folder / name for name in _files(job))
        write_atomically(certificate_path, solved.certificate)
        write_atomically(result_path, json.dumps(solved.result | {"seal": _seal(digest, solved)}))
        return self._entry(job, solved.result)

    def discard(self, job: Job) -> None:
        """Remove any earlier result, which answers an input that is no more."""
        for name in _files(job):
            (self.folder / name).unlink(missing_ok=True)

    def failure(self, job: Job, reason: str) -> Entry:
        return replace(self.pending(job), status="failed", error=" ".join(reason.split()))

    def summarise(self, entries: Iterable[Entry]) -> None:
        write_csv(self.summary, [field.name for field in fields(Entry)], map(vars, entries))

    def _entry(self, job: Job, result: dict[str, Any]) -> Entry:
        lower, upper = result["lower"], result["upper"]
        result_name, certificate_name = _files(job)
        return replace(
            self.pending(job),
            status=str(result["status"]),
            lower=lower,
            upper=upper,
            gap=None if None in (lower, upper) else upper - lower,
            seconds=result["seconds"],
            result=result_name,
            certificate=certificate_name,
        )


def _files(job: Job) -> tuple[str, str]:
    return f"results/{job.name}.json", f"certificates/{job.name}.cert"


def _seal(digest: str, solved: Solved) -> str:
    """One hash of the input, the result and the certificate."""
    return hashlib.sha256((digest + json.dumps(solved.result)).encode() + solved.certificate).hexdigest()
