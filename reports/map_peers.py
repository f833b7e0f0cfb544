"""MAP instances solved against time: toulbar2, CP-SAT, HiGHS and SCIP beside Polytope, on one core each.

Each folder holds `cases.tsv`, with the columns model, family, task and evidence; its `map` rows are run.
Each run has a fresh process and is saved with its case, so a stopped benchmark resumes where it was.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import polytope
from messagepassing.formats import as_evidence, read
from messagepassing.graph import FactorGraph
from polytope.provers.searches import prover_for
from reports import peer_solvers
from reports.peer_solvers import NO_ANSWER, Outcome
from reports.tables import OUTPUT, listed_cases, markdown_table, read_rows, rewrite_tables, save_table

NAME = "map_peers"
RIVAL, COLD, WARM = "toulbar2", "polytope", "polytope-warm"
PEERS: dict[str, Callable[[FactorGraph, float], Outcome]] = {
    RIVAL: peer_solvers.toulbar2,
    "toulbar2-btd": partial(peer_solvers.toulbar2, decomposed=True),
    "CP-SAT": peer_solvers.cp_sat,
    "HiGHS": peer_solvers.highs,
    "SCIP": peer_solvers.scip,
}
COMPARED = [*PEERS, COLD]
SOLVERS = [RIVAL, WARM, *COMPARED[1:]]  # as they are run: the warm run follows the one that it is held to
GRACE_SECONDS = 20  # to read a model and state it; a run that takes longer, or crashes, has no answer
AGREEMENT = 1e-6  # relative; the peers round their costs

Row = dict[str, str]


class Case(NamedTuple):
    folder: Path
    model: str
    family: str
    evidence: str


def cases_in(folder: Path) -> list[Case]:
    rows = (row for row in listed_cases(folder) if row["task"] == "map")
    return [Case(folder, row["model"], row["family"], row["evidence"]) for row in rows]


def run(solver: str, case: Case, limit: float, ortools: Path | None = None) -> Outcome:
    if solver == WARM:
        prover_for("map")
        if not (first := run(COLD, case, limit)).solved:
            return first
    peer_solvers.exit_after(limit + GRACE_SECONDS)
    model = read(case.folder / case.model)  # afresh, so that a warm run inherits nothing of the first
    evidence = as_evidence(model, case.folder / case.evidence if case.evidence else None)
    if solver == "CP-SAT" and ortools:
        sys.path.insert(0, str(ortools))
    if solver in PEERS:
        return PEERS[solver](FactorGraph.of(model, evidence)[0], limit)
    found = polytope.solve(model, evidence=evidence, time_limit=limit, threads=1)
    return Outcome(found.status == "solved", found.lower, found.upper, found.seconds)


def run_apart(solver: str, case: Case, limit: float, ortools: Path | None) -> Row:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            outcome = pool.submit(run, solver, case, limit, ortools).result()
        except BrokenProcessPool:
            outcome = NO_ANSWER
    figures = {key: f"{float(value):.10g}" for key, value in outcome._asdict().items()}
    names = {"solver": solver, "set": case.folder.name, "model": case.model, "family": case.family}
    return names | {"limit": f"{limit:g}"} | figures


def run_case(case: Case, saved: dict[str, Row], options: argparse.Namespace) -> list[Row]:
    """The runs that a case lacks, one after another, so that a ratio compares like with like."""
    rows, limit = dict(saved), options.time_limit
    for solver in SOLVERS:
        if solver not in options.solvers or (solver in saved and not options.again):
            continue
        if solver != WARM or solved_times(rows.values(), [RIVAL], limit):
            rows[solver] = run_apart(solver, case, limit, options.ortools)
            print(*rows[solver].values(), sep="\t", flush=True)
    return list(rows.values())


def stands_for(row: Row, limit: float) -> bool:
    """A peer does not plan by its limit, so its longer run tells what a shorter one would have solved."""
    return float(row["limit"]) == limit or (row["solver"] in PEERS and float(row["limit"]) > limit)


def solved_times(rows: Iterable[Row], solvers: Collection[str], limit: float) -> dict[str, float]:
    """For each model of one set that one of the solvers solved within the limit, the least time."""
    times: dict[str, float] = {}
    for row in rows:
        if row["solver"] in solvers and row["solved"] == "1" and float(row["seconds"]) <= limit:
            times[row["model"]] = min(float(row["seconds"]), times.get(row["model"], np.inf))
    return times


def time_ratio(rows: list[Row], solver: str, peers: Collection[str], limit: float) -> str:
    """The geometric mean of the solver's time over the best peer's, and on how many cases both solve."""
    ours, theirs = solved_times(rows, [solver], limit), solved_times(rows, peers, limit)
    ratios = [ours[model] / theirs[model] for model in theirs.keys() & ours.keys()]
    if not ratios:
        return ""
    two_digits = float(f"{statistics.geometric_mean(ratios):.2g}")
    return f"{two_digits:g} ({len(ratios)})"


def grouped(rows: list[Row], column: str) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[column], []).append(row)
    return groups


def plot(rows: list[Row], limit: float) -> None:
    from reports.figures import plt, save_figure  # a run's process does without matplotlib

    sets = grouped(rows, "set")
    figure, panels = plt.subplots(1, len(sets), figsize=(2 + 4.5 * len(sets), 4), squeeze=False)
    lines = {**{one: [one] for one in COMPARED}, "the peers together": list(PEERS)}
    for axes, (name, part) in zip(panels[0], sets.items(), strict=True):
        for colour, (label, solvers) in enumerate(lines.items()):
            if grouped(part, "solver").keys() & solvers:
                times = sorted(solved_times(part, solvers, limit).values())
                counts, style = [*range(len(times) + 1), len(times)], "--" if len(solvers) > 1 else "-"
                legend = f"{label}: {len(times)}"
                axes.step([0, *times, limit], counts, f"C{colour}{style}", where="post", label=legend)
        total = len(grouped(part, "model"))
        axes.set(xscale="log", xlim=(0.003, limit), xlabel="seconds", ylabel=f"solved, of {total} in {name}")
        axes.legend(loc="upper left")
    save_figure(figure, NAME)


def family_cells(rows: list[Row], limit: float) -> list[object]:
    """The cases, how many each solver solved (blank unless it was run on all), and the ratios of times."""
    cases, runs = len(grouped(rows, "model")), grouped(rows, "solver")
    counts = [
        len(solved_times(rows, [one], limit)) if len(runs.get(one, [])) == cases else "" for one in COMPARED
    ]
    together = len(solved_times(rows, PEERS, limit))
    ratios = time_ratio(rows, COLD, PEERS, limit), time_ratio(rows, WARM, [RIVAL], limit)
    return [cases, *counts, together, *ratios]


def tables(rows: list[Row], limit: float) -> str:
    headings = ["Family", "Cases", *COMPARED, "Peers together", "Cold / best peer", f"Warm / {RIVAL}"]
    text = "\n"
    for name, whole in grouped(rows, "set").items():
        families = [*sorted(grouped(whole, "family").items()), ("all", whole)]
        table = markdown_table(headings, ([family, *family_cells(part, limit)] for family, part in families))
        text += f"Solved in {limit:g} s, of the set `{name}`:\n\n{table}\n\n"
    return text


def print_disagreements(rows: list[Row]) -> None:
    """A peer's claim of an optimum should lie in the interval that was proved."""
    proved = {(row["set"], row["model"]): row for row in rows if row["solver"] == COLD}
    for row in rows:
        if row["solved"] == "1" and (ours := proved.get((row["set"], row["model"]))):
            value, lower, upper = float(row["lower"]), float(ours["lower"]), float(ours["upper"])
            if max(lower - value, value - upper) > AGREEMENT * max(1, abs(value)):
                print(f"{row['solver']} calls {value} optimal on {row['model']}, outside [{lower}, {upper}]")


def parsed_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--time-limit", type=float, default=10.0)
    parser.add_argument("--jobs", type=int, default=1, help="cases side by side, on a core each")
    parser.add_argument("--solvers", nargs="*", default=SOLVERS, choices=SOLVERS, help="run only these")
    parser.add_argument("--families", nargs="+", help="run only these")
    parser.add_argument("--name", default="", help="run only the models whose path contains this")
    parser.add_argument("--again", action="store_true", help="repeat the chosen runs that are already saved")
    parser.add_argument("--ortools", type=Path, help="a folder that holds OR-Tools, for CP-SAT's process")
    options = parser.parse_args()
    if not 1 <= options.jobs <= len(os.sched_getaffinity(0)):
        parser.error("each job needs a core")
    return options


def chosen_cases(options: argparse.Namespace) -> list[Case]:
    cases = [case for folder in options.folders for case in cases_in(folder.resolve())]
    if options.families:
        cases = [case for case in cases if case.family in options.families]
    return [case for case in cases if options.name in case.model]


class SavedRuns:
    """The latest run of each solver on each case."""

    def __init__(self) -> None:
        self._cases: dict[tuple[str, str], dict[str, Row]] = {}
        path = OUTPUT / f"{NAME}.csv"
        if path.exists():
            self.add(read_rows(path))

    def add(self, rows: list[Row]) -> None:
        for row in rows:
            self._cases.setdefault((row["set"], row["model"]), {})[row["solver"]] = row

    def rows(self) -> list[Row]:
        return [row for by_solver in self._cases.values() for row in by_solver.values()]

    def of(self, case: Case, limit: float) -> dict[str, Row]:
        by_solver = self._cases.get((case.folder.name, case.model), {})
        return {solver: row for solver, row in by_solver.items() if stands_for(row, limit)}


def run_missing(saved: SavedRuns, options: argparse.Namespace) -> None:
    if {COLD, WARM} & set(options.solvers):
        prover_for("map")  # so that no run compiles
    cores = sorted(os.sched_getaffinity(0))  # a process inherits the core of the thread that starts it
    pool = ThreadPoolExecutor(options.jobs, initializer=lambda: os.sched_setaffinity(0, [cores.pop()]))
    try:
        futures = [
            pool.submit(run_case, case, saved.of(case, options.time_limit), options)
            for case in chosen_cases(options)
        ]
        for done in as_completed(futures):
            saved.add(done.result())
            if rows := saved.rows():
                save_table(rows, NAME)
    finally:
        pool.shutdown(cancel_futures=True)


def main() -> None:
    options, saved = parsed_options(), SavedRuns()
    run_missing(saved, options)
    limit = options.time_limit
    if shown := [row for row in saved.rows() if stands_for(row, limit)]:
        plot(shown, limit)
        text = tables(shown, limit)
        rewrite_tables(Path(__file__).with_suffix(".md"), text)
        print(text, end="")
        print_disagreements(shown)


if __name__ == "__main__":
    main()
