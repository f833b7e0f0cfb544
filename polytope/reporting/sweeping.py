"""`sweep`: the proved gap of each relaxation, against a parameter of a family of models."""

import inspect
import math
import numbers
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import polytope
from messagepassing import Budget, InputError, Model, generators
from messagepassing.display import Displayed, table
from messagepassing.formats import PathLike, as_model, write_atomically
from polytope.output.folders import make_folder, one_or_many, write_csv
from polytope.output.serialising import plain, to_json
from polytope.output.wording import QUANTITIES, interval
from polytope.proof.rounding import sum_down, sum_up
from polytope.provers.relaxations.table import RELAXERS, requested
from polytope.reporting.ladders import ladder_of
from polytope.reporting.results import SweepPoint, SweepRun
from polytope.reporting.stages import NoResult, crashed
from polytope.reporting.sweep_plot import PLOT_FORMATS, plot, plot_file

FAMILIES = ("grid", "spin_glass", "potts", "chain", "tree", "complete", "random_factor_graph")
DEFAULT_RELAXATIONS = ("local", "cycle")

Family = Callable[..., Model | PathLike]


@dataclass(frozen=True)
class Sweep(Displayed):
    parameter: str
    options: dict[str, Any]  # the family's other keywords
    points: tuple[SweepPoint, ...]
    runs: tuple[SweepRun, ...]
    output: str | None
    time_limit: float  # for each relaxation and each `solve` of each model
    seconds: float
    interrupted: bool
    error: str | None  # the first fault that crashed a search or a relaxation; the bounds still hold

    def figure(self) -> Figure:
        """The plot, to restyle or save."""
        return plot(self.parameter, self.points)

    def lines(self) -> Iterator[str]:
        counts = Counter(run.verdict for run in self.runs)
        verdicts = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in ("tight", "loose", "unfinished"))
        yield f"{'interrupted: ' if self.interrupted else ''}{verdicts} ({self.seconds:.1f} s)"
        rows = [[self.parameter, "relaxation", "above", "mean gap, in nats", "tight", "loose", "unfinished"]]
        for point in self.points:
            gap = interval(point.mean_gap_lower, point.mean_gap_upper, 4)
            tally = map(str, (point.tight, point.loose, point.unfinished))
            rows.append([str(point.value), point.relaxation, QUANTITIES[point.task], gap, *tally])
        yield from table(rows)
        reasons = Counter(f"{run.relaxation}: {run.skipped}" for run in self.runs if run.skipped)
        notes = [("no bound", f"{reason} ({count:,})") for reason, count in reasons.items()]
        notes += [(name, text) for name, text in (("error", self.error), ("output", self.output)) if text]
        yield from table(notes)

    def _repr_html_(self) -> str:
        svg = plot_file(self.figure(), "svg").decode()
        return svg[svg.index("<svg") :]  # Matplotlib escapes all text


def sweep(
    family: Family | str,
    parameter: str,
    values: Iterable[Any],
    output: PathLike | None = None,
    *,
    relaxations: Iterable[str] | str = DEFAULT_RELAXATIONS,
    seeds: int | None = None,
    options: Mapping[str, Any] | None = None,
    time_limit: float = 10.0,
    memory: int | str | None = None,
    format: str | None = None,
    progress: Callable[[str, int], None] | None = None,
) -> Sweep:
    """Prove the gap of each relaxation on `family(parameter=value, **options)`, for each of the values.

    The family is a function that returns a model or a path, the name of a generator, or a path with
    {parameter} in it. With `seeds` it also gets seed=0, 1, …, and each point is a mean over them.
    `output` is a folder for the plot and its data. The time limit is for each `relax` and each `solve`.
    `progress` gets each model's keywords as it starts, and the number of models. Ctrl-C keeps what is done.
    """
    started = time.perf_counter()
    limits = {"time_limit": time_limit, "memory": Budget.of(time_limit, memory).memory}
    tasks = {name.lower(): RELAXERS[requested(name).name].task for name in one_or_many(relaxations)}
    if not tasks:
        raise InputError("a sweep needs at least one relaxation")
    options = dict(options or {})
    members = _members(parameter, [plain(value) for value in one_or_many(values)], seeds, options)
    build = _builder(family, format)
    for keywords in members[:: seeds or 1]:  # so that a bad value is refused before any time is spent
        build(keywords | options)
    if output is not None:
        make_folder(Path(output))

    runs: list[SweepRun] = []
    interrupted = False
    try:
        for keywords in members:
            if progress:
                progress(", ".join(f"{name}={value}" for name, value in keywords.items()), len(members))
            model = build(keywords | options)
            runs += list(_runs(model, keywords[parameter], keywords.get("seed"), tasks, limits))
    except KeyboardInterrupt:
        if not runs:
            raise
        interrupted = True
    result = Sweep(
        parameter=parameter,
        options={name: _recorded(value) for name, value in options.items()},
        points=tuple(_points(runs)),
        runs=tuple(runs),
        output=None if output is None else str(output),
        time_limit=time_limit,
        seconds=time.perf_counter() - started,
        interrupted=interrupted,
        error=next((run.error for run in runs if run.error), None),
    )
    if output is not None:
        _write(result, Path(output))
    return result


def _members(parameter: str, values: list[Any], seeds: int | None, options: dict) -> list[dict[str, Any]]:
    """The keywords that differ from one model to the next."""
    if not values:
        raise InputError("a sweep needs at least one value")
    for value in values:
        if not isinstance(value, numbers.Real | str):
            raise InputError(f"a value of {parameter} must be a finite number or a string, not {value!r:.60}")
    if len(set(values)) < len(values):
        raise InputError(f"a value of {parameter} is given twice")
    if parameter in options or (seeds is not None and "seed" in {parameter, *options}):
        raise InputError(f"{parameter if parameter in options else 'the seed'} is both varied and set")
    if seeds is None:
        return [{parameter: value} for value in values]
    if not isinstance(seeds, numbers.Integral) or seeds < 1:
        raise InputError(f"seeds must be a whole number from 1, not {seeds!r}")
    return [{parameter: value, "seed": seed} for value in values for seed in range(seeds)]


def _builder(family: Family | str, format: str | None) -> Callable[[dict[str, Any]], Model]:
    def from_function(keywords: dict[str, Any]) -> Model:
        assert callable(family)
        try:
            inspect.signature(family).bind(**keywords)
        except TypeError as error:
            raise InputError(f"the family cannot take the keywords {', '.join(keywords)}: {error}") from None
        return as_model(family(**keywords), format)

    def from_generator(keywords: dict[str, Any]) -> Model:
        try:
            return getattr(generators, str(family).replace("-", "_"))(**keywords)
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"{family} cannot be built from {keywords}: {error}") from None

    def from_file(keywords: dict[str, Any]) -> Model:
        path = str(family)
        for name, value in keywords.items():
            if f"{{{name}}}" not in path:
                raise InputError(f"the path {family} has no {{{name}}} in it")
            path = path.replace(f"{{{name}}}", str(value))
        return as_model(path, format)

    if callable(family):
        return from_function
    if "{" in str(family):
        return from_file
    if str(family).replace("-", "_") in FAMILIES:
        return from_generator
    choices = ", ".join(FAMILIES)
    raise InputError(f"there is no family {family!r}; choose from {choices}, or give a path with {{NAME}}")


def _runs(
    model: Model, value: Any, seed: int | None, tasks: dict[str, str], limits: dict[str, Any]
) -> Iterator[SweepRun]:
    """Each relaxation of one model, against one `solve` for each task."""

    def answer(function: Callable[..., Any], argument: str) -> Any:
        try:
            result = function(model, argument, **limits)
        except InputError as refusal:  # the model is too large for it, say
            return NoResult(str(refusal))
        except Exception as error:  # the other results still hold
            return crashed(f"the sweep's {argument!r} at {value!r}", error)
        if result.interrupted:
            raise KeyboardInterrupt
        return result

    for task in dict.fromkeys(tasks.values()):
        solution = answer(polytope.solve, task)
        relaxed = {name: answer(polytope.relax, name) for name in tasks if tasks[name] == task}
        ladder = ladder_of(task, solution, relaxed)
        for rung in map(ladder.rung, relaxed):
            yield SweepRun(
                value=value,
                seed=seed,
                variable_count=model.layout.variable_count,
                relaxation=rung.name,
                task=task,
                verdict=rung.verdict or "unfinished",
                gap_lower=-math.inf if rung.gap_lower is None else rung.gap_lower,
                gap_upper=math.inf if rung.gap_upper is None else rung.gap_upper,
                optimum_lower=rung.optimum_lower,
                optimum_upper=rung.optimum_upper,
                true_lower=ladder.lower,
                true_upper=ladder.upper,
                seconds=rung.seconds,
                skipped=rung.skipped,
                error=rung.error or ladder.rung("solve").error,
            )


def _points(runs: Sequence[SweepRun]) -> Iterator[SweepPoint]:
    groups: dict[tuple[str, Any], list[SweepRun]] = {}
    for run in runs:
        groups.setdefault((run.relaxation, run.value), []).append(run)
    for (relaxation, value), group in groups.items():
        counts = Counter(run.verdict for run in group)
        yield SweepPoint(
            value=value,
            relaxation=relaxation,
            task=group[0].task,
            models=len(group),
            tight=counts["tight"],
            loose=counts["loose"],
            unfinished=counts["unfinished"],
            mean_gap_lower=_mean([run.gap_lower for run in group], -1),
            mean_gap_upper=_mean([run.gap_upper for run in group], +1),
        )


def _mean(bounds: list[float], side: int) -> float:
    """Rounded up (side +1) or down (−1), so that it is a bound too."""
    if side * math.inf in bounds:
        return side * math.inf
    total = sum_up(bounds) if side > 0 else sum_down(bounds)
    if total == 0 or len(bounds) == 1 or not math.isfinite(total):
        return total
    return math.nextafter(total / len(bounds), side * math.inf)


def _recorded(option: Any) -> Any:
    return plain(option) if isinstance(option, numbers.Real | str | None) else f"{option!r:.200}"


def _write(result: Sweep, folder: Path) -> None:
    write_atomically(folder / "sweep.json", to_json(result))
    for name, kind, rows in (("sweep", SweepPoint, result.points), ("runs", SweepRun, result.runs)):
        columns = ["parameter", *(field.name for field in fields(kind))]
        write_csv(
            folder / f"{name}.csv", columns, [{"parameter": result.parameter} | vars(row) for row in rows]
        )
    figure = result.figure()
    for suffix in PLOT_FORMATS:
        write_atomically(folder / f"sweep.{suffix}", plot_file(figure, suffix))
