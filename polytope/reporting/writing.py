"""`report`: study each model, and write the page, its data and the certificates."""

import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace
from functools import partial
from glob import escape
from importlib.metadata import version
from pathlib import Path
from typing import Any

from messagepassing import Budget, Evidence, InputError, Model
from messagepassing.formats import PathLike, as_evidence, as_model, require_distinct, write_atomically
from messagepassing.likelihoods import Likelihoods, weighted
from polytope.output.folders import distinct_names, make_folder, one_or_many, write_csv
from polytope.output.inputs import evidence_beside, own_evidence_files
from polytope.output.serialising import to_json
from polytope.proof.certificate import Certificate
from polytope.reporting.figures import draw
from polytope.reporting.measuring import study
from polytope.reporting.page import render
from polytope.reporting.results import (
    Accuracy,
    Comparison,
    Ladder,
    Miss,
    Moment,
    Report,
    Rung,
    StateMarginal,
    Study,
    Variable,
)
from polytope.reporting.sentences import overall_finding
from polytope.reporting.stages import WEIGHTS, Stages

DRAWING_SECONDS = 2.0  # of each model's time, but at most a third of it
PACKAGES = ("polytope-certify", "numpy", "numba", "cvxpy", "highspy")
LADDER_TABLES = {"ladders": Rung, "history": Moment}
STUDY_TABLES = {
    "methods": Accuracy,
    "errors": Miss,
    "crosschecks": Comparison,
    "variables": Variable,
    "marginals": StateMarginal,
}
TABLES = LADDER_TABLES | STUDY_TABLES
DATA = ("report.json", "summary.csv", *(f"{table}.csv" for table in TABLES))
FILES = ("index.html", *DATA)

Source = Model | PathLike
Observations = Evidence | PathLike | None


def report(
    models: Source | Iterable[Source | tuple[Source, Observations]],
    output: PathLike,
    *,
    evidence: Observations = None,
    own_evidence: bool = False,
    likelihood: Likelihoods | None = None,
    time_limit: float = 25.0,
    memory: int | str | None = None,
    format: str | None = None,
    progress: Callable[[str, int], None] | None = None,
) -> Report:
    """Write index.html, report.json, CSV tables and certificates into the folder `output`.

    `evidence` and `likelihood` are for every model. To give each its own evidence, list pairs
    (model, evidence), or have `own_evidence` read MODEL.evid. The time limit is for each model.
    `progress` gets each stage's name as it starts, and the number of stages.
    Ctrl-C skips the stages and models that are left, and writes what there is.
    """
    size = Budget.of(time_limit, memory).memory
    folder = Path(output)
    sources, givens = _with_evidence(one_or_many(models), evidence, own_evidence)
    loaded = [weighted(as_model(source, format), likelihood) for source in sources]
    observed = [as_evidence(model, given) for model, given in zip(loaded, givens, strict=True)]
    paths = [Path(f"model-{n}" if isinstance(one, Model) else one) for n, one in enumerate(sources, 1)]
    names = distinct_names([[path] for path in paths])
    # Which certificates there will be is not yet known, but only a file that exists can be an input.
    certificates = {path for name in names for path in folder.glob(f"certificates/{escape(name)}.*.cert")}
    require_distinct([*sources, *givens], [*(folder / name for name in FILES), *certificates])
    make_folder(folder / "certificates")

    def announce(path: Path, stage: str) -> None:
        if progress:
            progress(f"{path.name}: {stage}", len(WEIGHTS) * len(paths))

    studies: list[Study] = []
    figures = []
    seconds = time_limit - min(DRAWING_SECONDS, time_limit / 3)
    for index, (path, name, model, states) in enumerate(zip(paths, names, loaded, observed, strict=True)):
        stages = Stages(Budget.of(seconds, size), partial(announce, path))
        title = path.name if name == path.name else str(path)
        try:
            found, marks = study(title, model, states, stages, partial(_file, folder, path, name, format))
            figures.append(draw(found, marks))
            studies.append(_with_evidence_files(found, sources[index], givens[index]))
        except KeyboardInterrupt:  # between stages: the earlier models are still worth writing
            if not studies:
                raise
            stages.interrupted = True
        if stages.interrupted:
            break

    page = folder / "index.html"
    finding = overall_finding(studies)
    error = "; ".join(f"{found.model}: {found.error}" for found in studies if found.error) or None
    versions = {package: version(package) for package in PACKAGES}
    result = Report(finding, str(page), tuple(studies), time_limit, stages.interrupted, error, versions)
    write_atomically(folder / "report.json", to_json(result))
    _write_tables(folder, studies)
    result = replace(result, html=render(result, figures, DATA))
    write_atomically(page, result.html.encode(errors="replace"))
    return result


def _with_evidence(
    items: list[Any], evidence: Observations, own_evidence: bool
) -> tuple[list[Source], list[Observations]]:
    """The models, and the evidence for each."""
    if not items:
        raise InputError("a report needs at least one model")
    has_pairs = any(isinstance(item, tuple) for item in items)
    if has_pairs + own_evidence + bool(evidence) > 1:
        raise InputError("give evidence in one way: for all models, in pairs, or as each model's own")
    pairs = [item if isinstance(item, tuple) else (item, evidence) for item in items]
    if not all(len(pair) == 2 and isinstance(pair[0], Model | str | os.PathLike) for pair in pairs):
        raise InputError("a report takes models, paths, or a list of pairs (model, evidence)")
    sources = [source for source, _ in pairs]
    if not own_evidence:
        return sources, [given for _, given in pairs]
    if any(isinstance(source, Model) for source in sources):
        raise InputError("only a model's file has its own evidence; list pairs (model, evidence) instead")
    return sources, list(own_evidence_files([Path(source) for source in sources]))


def _with_evidence_files(found: Study, source: Source, given: Observations) -> Study:
    if isinstance(given, str | os.PathLike):
        return replace(found, evidence_file=os.fspath(given))
    if not given and not isinstance(source, Model) and (unused := evidence_beside(Path(source))):
        return replace(found, unused_evidence_file=str(unused))
    return found


def _file(
    folder: Path, model: Path, name: str, format: str | None, label: str, certificate: Certificate
) -> tuple[str, str]:
    """Save a certificate, and return its place in the folder and the command that checks it."""
    place = f"certificates/{name}.{label}.cert"
    certificate.write(folder / place)
    paths = [f"./{path}" if path.startswith("-") else path for path in map(str, (model, folder / place))]
    options = ["--format", format] if format else []
    return place, shlex.join(["polytope", "check", *paths, *options])


def _write_tables(folder: Path, studies: Sequence[Study]) -> None:
    rows: dict[str, list[dict[str, object]]] = {table: [] for table in TABLES}
    summary = []
    for found in studies:
        scalars = {key: value for key, value in vars(found).items() if not isinstance(value, tuple | Ladder)}
        for name, ladder in (("map", found.map), ("log_z", found.log_z)):
            scalars |= {f"{name}_{key}": getattr(ladder, key) for key in ("status", "lower", "upper")}
            keys = {"model": found.model, "task": ladder.task}
            rows["ladders"] += [keys | vars(rung) for rung in ladder.rungs]
            rows["history"] += [keys | vars(moment) for moment in ladder.history]
        for table in STUDY_TABLES:
            rows[table] += [{"model": found.model} | vars(row) for row in getattr(found, table)]
        summary.append(scalars)
    write_csv(folder / "summary.csv", list(summary[0]), summary)
    for table, kind in TABLES.items():
        columns = ["model", "task"] if table in LADDER_TABLES else ["model"]
        columns += [field.name for field in fields(kind) if field.metadata.get("json", True)]
        write_csv(folder / f"{table}.csv", columns, rows[table])
