"""Time every command and feature, as a process and as a Python call, on generated models.

python -m reports.timings [--kinds hub features] [--sizes large] [--jobs solve relax] [--ways call]

Only the whole table is saved. It needs Linux, for `fork` and peak memory.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import polytope
from messagepassing import generators
from messagepassing.errors import InputError
from messagepassing.formats import read, write, write_result
from messagepassing.model import Model
from polytope.output.serialising import plain
from reports.measuring import peak_kilobytes
from reports.tables import OUTPUT, markdown_table, save_table
from reports.timed_features import FEATURES, Job

TIME_LIMIT, REPORT_TIME_LIMIT, MEMORY = 1, 2, "500MB"
PATIENCE = 60  # seconds, after which a run is killed
QUERY_SPACING = 3
BAD_INPUT = 2  # an exit status

KINDS: dict[str, tuple[Callable[[int], Model], tuple[int, int, int]]] = {  # large has ten times the entries
    "states": (lambda states: generators.grid(4, states=states, tables="random"), (3, 64, 200)),
    "arity": (lambda arity: generators.random_factor_graph(5 * arity, 30, arity=arity), (3, 12, 15)),
    "dense": (generators.complete, (6, 100, 316)),
    "zeros": (lambda n: generators.random_factor_graph(n, n, states=4, zeros=0.5), (6, 1000, 10_000)),
    "hub": (lambda n: generators.on_graph(n + 1, [(0, leaf + 1) for leaf in range(n)]), (5, 1000, 10_000)),
}
SIZES = ("tiny", "usual", "large")
WAYS = ("process", "call")
UNITS = {"seconds": 2, "megabytes": 0}  # with the decimals shown
MARKS = {"refused": "\\*", "bounded": "+", "one-sided": "+"}


class Measurement(NamedTuple):
    seconds: float
    megabytes: int  # the peak of a process, or what a call added to it
    outcome: str


def jobs(folder: Path) -> dict[str, Job]:
    limits = {"time_limit": TIME_LIMIT, "memory": MEMORY}
    return {
        "solve map": Job("solve", (), limits | {"certificate": folder / "proof"}),
        "check": Job("check", (folder / "proof",), {"memory": MEMORY}),
        "solve pr": Job("solve", (), limits | {"task": "pr"}),
        "solve mar": Job("solve", (), limits | {"task": "mar"}),
        "solve mmap": Job("solve", (), limits | {"task": "mmap", "query": folder / "query"}),
        "infer": Job("infer", (), limits | {"method": "bp"}),
        "relax": Job("relax", (), limits),
        "crosscheck": Job("crosscheck", (), limits),
        "audit": Job("audit", (folder / "answer.PR",), limits),
        "convert": Job("convert", (folder / "copy.lg",), {}),
        "report": Job("report", (), limits | {"output": folder / "page", "time_limit": REPORT_TIME_LIMIT}),
        "batch": Job("batch", (), limits | {"output": folder / "results"}),
    }


def write_inputs(model: Callable[[], Model], folder: Path) -> None:
    """The model, a query, and a wrong ln Z to audit."""
    folder.mkdir(parents=True)
    write(built := model(), folder / "model.lg")
    query = range(1, len(built.cardinalities), QUERY_SPACING)
    (folder / "query").write_text(" ".join(map(str, [len(query), *query])))
    write_result(folder / "answer.PR", "pr", log_z=1.0)


def outcome_of(result: Mapping[str, Any]) -> str:
    if "samples" in result:
        return "done"
    if "skipped" in result:
        return f"{sum(check['passed'] for check in result['checks'])} of {len(result['checks'])} passed"
    if result.get("status") == "bounded":
        return "bounded" if None not in (result["lower"], result["upper"]) else "one-sided"
    return next((result[key] for key in ("status", "verdict", "stop") if key in result), "done")


def as_words(option: str, value: Any) -> list[str]:
    flag = f"--{option.replace('_', '-')}"
    if isinstance(value, dict):
        return [f"{flag}={name}={','.join(map(str, weights))}" for name, weights in value.items()]
    return [flag if value is True else f"{flag}={value}"]


def as_process(job: Job, model: Path) -> Measurement:
    options = [word for option, value in job.options.items() for word in as_words(option, value)]
    program = ["timeout", str(PATIENCE), str(Path(sys.executable).with_name("polytope")), job.command]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            [*program, model, *job.arguments, *options, "--json"], stdout=output, stderr=errors
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        printed, complaints = output.read(), errors.read().splitlines()
    if process.returncode == BAD_INPUT:
        outcome = "refused"
    elif "rows" in job.options and not process.returncode:
        outcome = "done"  # its summary is on the standard error
    elif complaints:
        outcome = complaints[-1].replace(f"{model.parent}/", "")
    else:
        outcome = outcome_of(json.loads(printed)) if printed else "killed"
    return Measurement(seconds, usage.ru_maxrss // 1000, outcome)


def call(job: Job, path: Path) -> Measurement:
    """In this process, on a model that is already read."""
    model = path if job.command == "batch" else read(path)
    function = getattr(polytope, "solve_rows" if "rows" in job.options else job.command)
    before, started = peak_kilobytes(), time.perf_counter()
    with warnings.catch_warnings(record=True) as complaints:
        try:
            result = function(model, *job.arguments, **job.options)
        except InputError:
            result = {"status": "refused"}
    seconds = time.perf_counter() - started
    added = peak_kilobytes() - before
    if complaints:
        outcome = str(complaints[-1].message)
    else:
        is_table = job.command == "sample" or "rows" in job.options
        outcome = "done" if is_table else outcome_of(plain(result))
    return Measurement(seconds, added // 1000, outcome)


def forked(function: Callable[[], Any]) -> Any:
    """The result from a copy of this process, which keeps its loaded kernels and has a peak of its own."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=lambda: sender.send(function()))
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(PATIENCE) else Measurement(PATIENCE, 0, "killed")
    except EOFError:
        return Measurement(0, 0, "crashed")
    finally:
        child.kill()
        child.join()


def runs(chosen: argparse.Namespace, root: Path) -> Iterator[tuple[str, str, str, Job, Path]]:
    """The kind, the size and the name of each run, with its job and its model, whose files are written."""
    for kind, size in product(chosen.kinds, chosen.sizes):
        if kind in KINDS:
            folder, (generator, parameters) = root / kind / size, KINDS[kind]
            forked(partial(write_inputs, partial(generator, parameters[SIZES.index(size)]), folder))
            for name, job in chosen_jobs(chosen, folder).items():
                yield kind, size, name, job, folder / "model.lg"
            continue
        for number, (name, feature) in enumerate(FEATURES.items()):
            if name.startswith(tuple(chosen.jobs)):
                folder = root / kind / size / str(number)
                folder.mkdir(parents=True)
                model, job = forked(partial(feature.prepared, SIZES.index(size), folder))
                yield kind, size, name, job, model


def measure(way: str, chosen: argparse.Namespace, root: Path) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for kind, size, name, job, model in runs(chosen, root / way):
        taken = as_process(job, model) if way == "process" else forked(partial(call, job, model))
        figures = f"{taken.seconds:6.2f} s{taken.megabytes:6} MB  {taken.outcome}"
        print(f"{way:8}{kind:9}{size:6}{name:22}{figures}", flush=True)
        rows.append({"way": way, "kind": kind, "size": size, "job": name, **taken._asdict()})
    return rows


def chosen_jobs(chosen: argparse.Namespace, folder: Path) -> dict[str, Job]:
    beginnings = tuple(chosen.jobs)
    if "check" in beginnings:
        beginnings += ("solve map",)  # which writes the certificate
    return {name: job for name, job in jobs(folder).items() if name.startswith(beginnings)}


def tables(rows: list[dict[str, Any]]) -> Iterator[str]:
    """Markdown, with a row for each job, a column for each kind, and the three sizes in each cell."""
    cells = defaultdict(list)
    for row in rows:
        cells[row["way"], row["job"], row["kind"]].append(row)

    def cell(way: str, job: str, kind: str, unit: str) -> str:
        figures = (
            f"{row[unit]:.{UNITS[unit]}f}{MARKS.get(row['outcome'], '')}" for row in cells[way, job, kind]
        )
        return " / ".join(figures)

    yield "Each cell is tiny / usual / large. A * marks a refusal, and a + an answer left open.\n"
    for way, unit in product(WAYS, UNITS):
        yield f"## As a {way}: {unit}\n"
        table = ([job, *(cell(way, job, kind, unit) for kind in KINDS)] for job in jobs(Path()))
        yield markdown_table(["", *KINDS], table) + "\n"
    columns = list(product(WAYS, UNITS))
    headings = [f"As a {way}: {unit}" for way, unit in columns]
    table = ([name, *(cell(way, name, "features", unit) for way, unit in columns)] for name in FEATURES)
    yield "## Features\n"
    yield markdown_table(["", *headings], table) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, choices in {"kinds": [*KINDS, "features"], "sizes": SIZES, "ways": WAYS}.items():
        parser.add_argument(f"--{option}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--jobs", nargs="+", default=[""], help="how their names begin")
    chosen, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        if "process" in chosen.ways:  # first, while this process is small: a child's peak starts at its own
            rows += measure("process", chosen, root)
        if "call" in chosen.ways:
            polytope.precompile()
            warm_up = argparse.Namespace(kinds=["dense", "features"], sizes=["tiny"], jobs=chosen.jobs)
            for *_, job, model in runs(warm_up, root / "warm"):
                call(job, model)
            rows += measure("call", chosen, root)
    if not sys.argv[1:]:
        save_table(rows, "timings")
        (OUTPUT / "timings.md").write_text("\n".join(tables(rows)))


if __name__ == "__main__":
    main()
