"""What there is to solve, and what travels to a worker and back."""

import os
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from messagepassing import InputError
from messagepassing.formats import PathLike
from polytope.output.folders import distinct_names, one_or_many
from polytope.output.inputs import own_evidence_files

RELEASE = version("polytope-certify")

Paths = Iterable[PathLike] | PathLike


class Job(NamedTuple):
    files: dict[str, Path]  # by role: the model, then any evidence, then any query
    result: str  # these two are relative to the output folder
    certificate: str


class Solved(NamedTuple):
    result: dict[str, Any]  # as `solve --json` prints it, with the `version` that last checked it
    certificate: bytes
    resumed: bool = False


class Parcel(NamedTuple):
    """A job with its files' contents, so that a worker needs no shared disk."""

    job: Job
    contents: dict[str, bytes]
    format: str | None
    options: dict[str, Any]  # for `solve`
    earlier: Solved | None = None  # another version's answer, which is kept if it still checks


def plan_jobs(
    models: Paths, evidence: Paths, own_evidence: bool, task: str, query: PathLike | None
) -> list[Job]:
    """Each model under each evidence file. MODEL.query is the query if one is needed and none is given."""
    model_paths = _paths(models)
    evidence_paths = _paths(evidence)
    if not model_paths:
        raise InputError("a batch needs at least one model")
    if own_evidence and evidence_paths:
        raise InputError("give evidence files or use each model's own, not both")
    own_files = dict(zip(model_paths, own_evidence_files(model_paths), strict=True)) if own_evidence else {}
    groups = [{"model": model} for model in model_paths]
    if evidence_paths:
        groups = [files | {"evidence": path} for files in groups for path in evidence_paths]
    names = distinct_names([list(files.values()) for files in groups])
    jobs = []
    for name, files in zip(names, groups, strict=True):
        model = files["model"]
        if own_file := own_files.get(model):
            files["evidence"] = own_file
        if task == "mmap" or query:
            files["query"] = Path(query or f"{model}.query")
        jobs.append(Job(files, f"results/{name}.json", f"certificates/{name}.cert"))
    return jobs


def contents_of(job: Job) -> dict[str, bytes]:
    try:
        return {role: path.read_bytes() for role, path in job.files.items()}
    except OSError as error:
        raise InputError(f"{error.filename}: cannot read it: {error.strerror}") from None


def _paths(given: Paths) -> list[Path]:
    """The paths in order, each once."""
    paths: dict[str, Path] = {}
    for path in one_or_many(given):
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"a batch takes files' paths, not a {type(path).__name__}")
        paths.setdefault(os.path.abspath(path), Path(path))
    return list(paths.values())
