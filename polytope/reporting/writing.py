"""`report`: study each model, and write the page, its data and the certificates."""

import math
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace
from functools import partial
from glob import escape
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from messagepassing import Budget, Evidence, InputError, Model
from messagepassing.formats import PathLike, as_evidence, as_model, require_distinct, write_atomically
from polytope.output.folders import distinct_names, make_folder, one_or_many, write_csv
from polytope.output.serialising import plain, to_json
from polytope.output.wording import rounded
from polytope.proof.certificate import Certificate
from polytope.reporting.figures import Figures, draw
from polytope.reporting.measuring import study
from polytope.reporting.results import Accuracy, Comparison, Ladder, Moment, Report, Rung, Study, Variable
from polytope.reporting.sentences import overall_finding
from polytope.reporting.stages import WEIGHTS, Stages

DRAWING_SECONDS = 2.0  # of each model's time, but at most a third of it
PACKAGES = ("polytope-certify", "numpy", "numba", "cvxpy", "highspy")
LADDER_TABLES = {"ladders": Rung, "history": Moment}
STUDY_TABLES = {"methods": Accuracy, "crosschecks": Comparison, "variables": Variable}
TABLES = LADDER_TABLES | STUDY_TABLES
FILES = ("index.html", "report.json", "summary.csv", *(f"{table}.csv" for table in TABLES))


def report(
    models: Model | PathLike | Iterable[Model | PathLike],
    output: PathLike,
    *,
    evidence: Evidence | PathLike | None = None,
    time_limit: float = 25.0,
    memory: int | str | None = None,
    format: str | None = None,
    progress: Callable[[str, int], None] | None = None,
) -> Report:
    """Write index.html, report.json, CSV tables and certificates into the folder `output`.

    The time limit is for each model. `progress` gets each stage's name as it starts, and the number of
    stages. Ctrl-C skips the stages and models that are left, and writes what there is.
    """
    size = Budget.of(time_limit, memory).memory
    folder = Path(output)
    sources = one_or_many(models)
    if not sources:
        raise InputError("a report needs at least one model")
    loaded = [as_model(source, format) for source in sources]
    observed = [as_evidence(model, evidence) for model in loaded]
    paths = [Path(f"model-{n}" if isinstance(one, Model) else one) for n, one in enumerate(sources, 1)]
    names = distinct_names([[path] for path in paths])
    # Which certificates there will be is not yet known, but only a file that exists can be an input.
    certificates = {path for name in names for path in folder.glob(f"certificates/{escape(name)}.*.cert")}
    require_distinct([*sources, evidence], [*(folder / name for name in FILES), *certificates])
    make_folder(folder / "certificates")

    def announce(path: Path, stage: str) -> None:
        if progress:
            progress(f"{path.name}: {stage}", len(WEIGHTS) * len(paths))

    studies: list[Study] = []
    figures = []
    seconds = time_limit - min(DRAWING_SECONDS, time_limit / 3)
    for path, name, model, states in zip(paths, names, loaded, observed, strict=True):
        stages = Stages(Budget.of(seconds, size), partial(announce, path))
        title = path.name if name == path.name else str(path)
        try:
            found, marks = study(title, model, states, stages, partial(_file, folder, path, name, format))
            figures.append(draw(found, marks))
            studies.append(found)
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
    result = replace(result, html=_render(result, figures))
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
            rows[table] += [{"model": found.model} | plain(row) for row in getattr(found, table)]
        summary.append(scalars)
    write_csv(folder / "summary.csv", list(summary[0]), summary)
    for table, kind in TABLES.items():
        columns = ["model", "task"] if table in LADDER_TABLES else ["model"]
        columns += [field.name for field in fields(kind) if field.metadata.get("json", True)]
        write_csv(folder / f"{table}.csv", columns, rows[table])


def _render(report: Report, figures: Sequence[Figures]) -> str:
    """The page, from its template. Everything but the figures is escaped."""
    loader = PackageLoader("polytope.reporting")
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"bound": _bound, "short": _short, "value": _value, "duration": _duration}
    templates.filters["count"] = "{:,}".format
    templates.tests["finite"] = lambda value: value is not None and math.isfinite(value)
    return templates.get_template("page.html").render(report=report, figures=figures)


def _bound(value: float | None, side: int, digits: int = 10) -> str:
    return "–" if value is None else _typeset(rounded(value, side, digits))


def _short(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "–"
    return _typeset(f"{value:,.0f}" if 10**digits <= abs(value) < 1e7 else f"{value:.{digits}g}")


def _value(value: float | None) -> str:
    """A log-weight, to the six decimals that `solved` vouches for."""
    return "–" if value is None else _short(round(value, 6) + 0.0, 8)


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    return "< 0.01 s" if seconds < 0.01 else f"{seconds:.2f} s"


def _typeset(number: str) -> str:
    return number.replace("e-0", "e-").replace("-", "−").replace("inf", "∞")
