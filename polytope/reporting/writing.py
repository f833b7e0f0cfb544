"""`report`: study each model, and write the page, its data and the certificates."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from messagepassing.budget import Budget
from messagepassing.errors import InputError
from messagepassing.formats import PathLike, as_evidence, as_model, write_atomically
from messagepassing.model import Evidence, Model
from polytope.output.folders import distinct_names, make_folder, write_csv
from polytope.output.serialising import plain, to_json
from polytope.proof.certificate import Certificate
from polytope.reporting.figures import draw
from polytope.reporting.measuring import STAGES, Subject, study
from polytope.reporting.page import render
from polytope.reporting.results import Accuracy, Comparison, Moment, Report, Rung, Study, Variable
from polytope.reporting.schedule import Schedule
from polytope.reporting.sentences import overall_finding

DEFAULT_TIME_LIMIT = 25.0
DRAWING_SECONDS = 2.0  # of each model's time, but at most a third of it
PACKAGES = ("polytope-certify", "numpy", "numba", "cvxpy", "highspy")


def report(
    models: Model | PathLike | Iterable[Model | PathLike],
    output: PathLike,
    *,
    evidence: Evidence | PathLike | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    memory: int | str | None = None,
    format: str | None = None,
    progress: Callable[[str, int], None] | None = None,
) -> Report:
    """Write index.html, report.json, CSV tables and certificates into the folder `output`.

    The time limit is for each model. `progress` gets each stage's name as it starts, and the number of
    stages. Ctrl-C skips the stages and models that are left, and writes what there is.
    """
    size, folder = Budget.of(time_limit, memory).memory, Path(output)
    sources = list(models) if isinstance(models, Iterable) and not isinstance(models, str) else [models]
    if not sources:
        raise InputError("a report needs at least one model")
    loaded = [as_model(source, format) for source in sources]
    observed = [as_evidence(model, evidence) for model in loaded]
    paths = [Path(f"model-{n}" if isinstance(s, Model) else s) for n, s in enumerate(sources, 1)]
    make_folder(folder / "certificates")

    def announce(path: Path, stage: str) -> None:
        if progress:
            progress(f"{path.name}: {stage}", len(STAGES) * len(paths))

    studies, figures = [], []
    names = distinct_names([[path] for path in paths])
    seconds = time_limit - min(DRAWING_SECONDS, time_limit / 3)
    for path, name, model, states in zip(paths, names, loaded, observed, strict=True):
        schedule = Schedule(seconds, STAGES, partial(announce, path))
        title = path.name if name == path.name else str(path)
        subject = Subject(title, model, states, schedule, size)
        found, marks = study(subject, partial(_file, folder, path, name, format))
        studies.append(found)
        figures.append(draw(found, marks, str(len(studies))))
        if schedule.interrupted:
            break

    page = folder / "index.html"
    versions = {package: version(package) for package in PACKAGES}
    result = Report(
        overall_finding(studies), str(page), tuple(studies), time_limit, schedule.interrupted, versions
    )
    result = replace(result, html=render(result, figures))
    write_atomically(folder / "report.json", to_json(result))
    _write_tables(folder, studies)
    write_atomically(page, result.html.encode(errors="replace"))
    return result


def _file(
    folder: Path, model: Path, name: str, format: str | None, label: str, certificate: Certificate
) -> tuple[str, str]:
    """Save a certificate, and return its place in the folder and the command that checks it."""
    place = f"certificates/{name}.{label}.cert"
    certificate.write(folder / place)
    paths = [
        os.path.join(".", path) if str(path).startswith("-") else str(path)
        for path in (model, folder / place)
    ]
    return place, shlex.join(["polytope", "check", *paths, *(["--format", format] if format else [])])


def _write_tables(folder: Path, studies: Sequence[Study]) -> None:
    def write(name: str, kind: type, groups: Sequence[tuple[dict[str, str], Sequence[Any]]]) -> None:
        columns = [*groups[0][0], *(field.name for field in fields(kind) if field.metadata.get("json", True))]
        write_csv(
            folder / f"{name}.csv", columns, (keys | plain(row) for keys, rows in groups for row in rows)
        )

    ladders = [({"model": s.model, "task": one.task}, one) for s in studies for one in (s.map, s.log_z)]
    write("ladders", Rung, [(keys, ladder.rungs) for keys, ladder in ladders])
    write("history", Moment, [(keys, ladder.history) for keys, ladder in ladders])
    for name, kind in (("methods", Accuracy), ("crosschecks", Comparison), ("variables", Variable)):
        write(name, kind, [({"model": s.model}, getattr(s, name)) for s in studies])
    rows = list(map(_summary_row, studies))
    write_csv(folder / "summary.csv", list(rows[0]), rows)


def _summary_row(found: Study) -> dict[str, object]:
    row = {name: value for name, value in vars(found).items() if isinstance(value, str | int | float | None)}
    ends = ("status", "lower", "upper")
    return row | {
        f"{name}_{end}": getattr(getattr(found, name), end) for name in ("map", "log_z") for end in ends
    }
