"""What there is to solve, packed with its files' contents so that a worker needs no shared disk."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from messagepassing.errors import InputError
from messagepassing.formats import PathLike
from polytope.output.folders import distinct_names

RELEASE = version("polytope-certify")


class File(NamedTuple):
    path: Path
    content: bytes


@dataclass(frozen=True)
class Parcel:
    files: dict[str, File]  # by role: model, evidence, query
    format: str | None
    options: dict[str, Any]  # for `solve`

    @cached_property
    def digest(self) -> str:
        """Changes with anything that could change the result. A file's name counts: it gives the format."""
        contents = [
            (role, file.path.name, hashlib.sha256(file.content).hexdigest())
            for role, file in self.files.items()
        ]
        return hashlib.sha256(repr((RELEASE, contents, self.format, self.options)).encode()).hexdigest()


@dataclass(frozen=True)
class Job:
    name: str
    model: Path
    evidence: Path | None
    query: Path | None

    def packed(self, format: str | None, options: dict[str, Any]) -> Parcel:
        paths = {"model": self.model, "evidence": self.evidence, "query": self.query}
        return Parcel({role: _read(path) for role, path in paths.items() if path}, format, options)


def plan_jobs(
    models: Iterable[PathLike] | PathLike,
    evidence: Iterable[PathLike] | PathLike | None,
    query: PathLike | None,
    needs_query: bool,
    own_evidence: bool,
) -> list[Job]:
    """Each model under each evidence file. MODEL.query is the query if one is needed and none is given."""
    model_paths = _paths(models)
    evidence_paths = _paths(() if evidence is None else evidence)
    if not model_paths:
        raise InputError("a batch needs at least one model")
    if own_evidence and evidence_paths:
        raise InputError("give evidence files or use each model's own, not both")
    groups = list(itertools.product(model_paths, *([evidence_paths] if evidence_paths else [])))
    jobs = []
    for name, (model, *given) in zip(distinct_names(groups), groups, strict=True):
        if own_evidence and os.path.exists(f"{model}.evid"):
            given = [Path(f"{model}.evid")]
        query_path = Path(query or f"{model}.query") if needs_query else None
        jobs.append(Job(name, model, given[0] if given else None, query_path))
    return jobs


def _paths(given: Iterable[PathLike] | PathLike) -> list[Path]:
    """The paths in order, each once."""
    paths: dict[str, Path] = {}
    for path in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"a batch takes files' paths, not a {type(path).__name__}")
        paths.setdefault(os.path.abspath(path), Path(path))
    return list(paths.values())


def _read(path: Path) -> File:
    try:
        return File(path, path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None
