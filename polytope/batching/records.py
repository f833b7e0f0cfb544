"""A batch's output folder: results and certificates as they finish, and the summary of all."""

import json
from dataclasses import dataclass, fields, replace
from hashlib import sha256
from pathlib import Path

from messagepassing.formats import require_distinct, write_atomically
from polytope.batching.jobs import Job, Parcel, Solved
from polytope.output.folders import make_folder, write_csv

SEAL_FORMAT = "0.1.0"  # it is part of every seal, so another value would disown every existing folder


@dataclass(frozen=True)
class Entry:
    """One row of the summary. A bound that is not finite is None."""

    model: str
    evidence: str | None  # the file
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
    stop: str | None = None  # why the search stopped
    observed_count: int | None = None  # 0 if it was solved with no evidence
    query: str | None = None  # the file


class Records:
    def __init__(self, folder: Path, task: str, jobs: list[Job]) -> None:
        self.folder = folder
        self.task = task
        self.summary = folder / "summary.csv"
        inputs = {path for job in jobs for path in job.files.values()}
        outputs = [path for job in jobs for path in self._paths(job)]
        require_distinct(inputs, [self.summary, *outputs])
        make_folder(folder / "results")
        make_folder(folder / "certificates")

    def find(self, parcel: Parcel) -> Solved | None:
        """The earlier answer to the same input, if its search did not crash and its files are unchanged."""
        result_path, certificate_path = self._paths(parcel.job)
        try:
            earlier = Solved(json.loads(result_path.read_bytes()), certificate_path.read_bytes(), True)
            intact = earlier.result.pop("seal") == _seal(parcel, earlier)
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return None
        return earlier if intact and not earlier.result.get("error") else None

    def store(self, parcel: Parcel, solved: Solved) -> None:
        result_path, certificate_path = self._paths(parcel.job)
        write_atomically(certificate_path, solved.certificate)
        write_atomically(result_path, json.dumps(solved.result | {"seal": _seal(parcel, solved)}))

    def discard(self, job: Job) -> None:
        """Remove any earlier result, which answers an input that is no more."""
        for path in self._paths(job):
            path.unlink(missing_ok=True)

    def summarise(self, entries: list[Entry]) -> None:
        write_csv(self.summary, [field.name for field in fields(Entry)], entries)

    def pending(self, job: Job) -> Entry:
        files = {role: str(path) for role, path in job.files.items()}
        return Entry(files["model"], files.get("evidence"), self.task, query=files.get("query"))

    def entry(self, job: Job, solved: Solved) -> Entry:
        result = solved.result
        copied = {key: result[key] for key in ("lower", "upper", "seconds", "error", "stop")}
        return replace(
            self.pending(job),
            status="failed" if result["error"] else result["status"],
            gap=None if None in (result["lower"], result["upper"]) else result["upper"] - result["lower"],
            resumed=solved.resumed,
            result=job.result,
            certificate=job.certificate,
            observed_count=len(result["evidence"]),
            **copied,
        )

    def _paths(self, job: Job) -> tuple[Path, Path]:
        return self.folder / job.result, self.folder / job.certificate


def _seal(parcel: Parcel, solved: Solved) -> str:
    """One hash of the input, the result and the certificate. A file's name counts: it gives the format."""
    files = parcel.job.files
    hashes = [(role, files[role].name, sha256(parcel.contents[role]).hexdigest()) for role in files]
    digest = sha256(repr((SEAL_FORMAT, hashes, parcel.format, parcel.options)).encode()).hexdigest()
    return sha256((digest + json.dumps(solved.result)).encode() + solved.certificate).hexdigest()
