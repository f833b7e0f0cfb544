"""MAP instances solved against time: toulbar2, HiGHS, SCIP and CP-SAT beside Polytope.

Each folder holds `cases.tsv`, with the columns model, family, task and evidence; its `map` rows are run.
Each run has a fresh process and is saved as it ends, so a stopped benchmark resumes where it was.
"""

import argparse
import csv
import multiprocessing
import statistics
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import polytope
from messagepassing.formats import as_evidence, read
from messagepassing.graph import FactorGraph
from reports import peer_solvers
from reports.peer_solvers import NO_ANSWER, Outcome

NAME = "map_peers"
PEERS: dict[str, Callable[[FactorGraph, float], Outcome]] = {
    "toulbar2": peer_solvers.toulbar2,
    "toulbar2-btd": partial(peer_solvers.toulbar2, decomposed=True),
    "HiGHS": peer_solvers.highs,
    "SCIP": peer_solvers.scip,
    "CP-SAT": peer_solvers.cp_sat,
}
ONE_CORE, TWO_CORES, WARM = "polytope-1", "polytope-2", "polytope-warm"
SOLVERS = [*PEERS, ONE_CORE, TWO_CORES, WARM]
GRACE_SECONDS = 45  # to read a model and state it; a run that takes longer, or crashes, has no answer

Row = dict[str, str]


class Case(NamedTuple):
    folder: Path
    model: str
    family: str
    evidence: str


def cases_in(folder: Path) -> list[Case]:
    rows = csv.DictReader((folder / "cases.tsv").read_text().splitlines(), delimiter="\t")
    return [Case(folder, r["model"], r["family"], r["evidence"]) for r in rows if r["task"] == "map"]


def run(solver: str, case: Case, limit: float, ortools: Path | None = None) -> Outcome:
    if solver == WARM:
        polytope.precompile()
        if not (first := run(ONE_CORE, case, limit)).solved:
            return first
    model = read(case.folder / case.model)  # afresh, so that a warm run inherits nothing of the first
    evidence = as_evidence(model, case.folder / case.evidence if case.evidence else None)
    if solver == "CP-SAT" and ortools:
        sys.path.insert(0, str(ortools))
    if solver in PEERS:
        return PEERS[solver](FactorGraph.of(model, evidence)[0], limit)
    found = polytope.solve(model, evidence=evidence, time_limit=limit, threads=1 + (solver == TWO_CORES))
    return Outcome(found.status == "solved", found.lower, found.upper, found.seconds)


def run_apart(solver: str, case: Case, limit: float, ortools: Path | None) -> Row:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            outcome = pool.apply_async(run, (solver, case, limit, ortools)).get(2 * limit + GRACE_SECONDS)
        except multiprocessing.TimeoutError:
            outcome = NO_ANSWER
    figures = {key: f"{float(value):.10g}" for key, value in outcome._asdict().items()}
    names = {"solver": solver, "set": case.folder.name, "model": case.model, "family": case.family}
    return names | {"limit": f"{limit:g}"} | figures


def solved_times(rows: list[Row], solvers: Iterable[str]) -> dict[str, float]:
    """For each model of one set that one of the solvers solved within the limit, the least time."""
    times: dict[str, float] = {}
    for row in rows:
        if row["solver"] in solvers and row["solved"] == "1" and float(row["seconds"]) <= float(row["limit"]):
            times[row["model"]] = min(float(row["seconds"]), times.get(row["model"], np.inf))
    return times


def speed_up(rows: list[Row], peers: Iterable[str], solver: str) -> str:
    """The geometric mean of the best peer's time over the solver's, where both solve."""
    theirs, ours = solved_times(rows, peers), solved_times(rows, [solver])
    ratios = [theirs[model] / ours[model] for model in theirs.keys() & ours.keys()]
    return f"{float(f'{statistics.geometric_mean(ratios):.2g}'):g}" if ratios else ""


def grouped(rows: list[Row], column: str) -> dict[str, list[Row]]:
    return {key: [r for r in rows if r[column] == key] for key in dict.fromkeys(r[column] for r in rows)}


def plot(rows: list[Row], limit: float) -> None:
    from reports.common import plt, save_figure  # a run's process does without matplotlib

    sets = grouped(rows, "set")
    figure, panels = plt.subplots(1, len(sets), figsize=(2 + 4.5 * len(sets), 4), squeeze=False)
    lines = {**{one: [one] for one in grouped(rows, "solver")}, "the peers together": list(PEERS)}
    for axes, (name, part) in zip(panels[0], sets.items(), strict=True):
        for label, solvers in lines.items():
            times = sorted(solved_times(part, solvers).values())
            counts, style = [*range(len(times) + 1), len(times)], "--" if len(solvers) > 1 else "-"
            axes.step([0, *times, limit], counts, style, where="post", label=f"{label}: {len(times)}")
        total = len(grouped(part, "model"))
        axes.set(xscale="log", xlim=(0.003, limit), xlabel="seconds", ylabel=f"solved, of {total} in {name}")
        axes.legend(loc="upper left")
    save_figure(figure, NAME)


def print_families(rows: list[Row]) -> None:
    """Instances solved, with a blank for a solver that was not run, and the two speed-ups."""
    headings = ["Family", "Cases", *SOLVERS, "Cold, over the best peer", "Warm, over toulbar2"]
    for name, whole in grouped(rows, "set").items():
        print(f"\n{name}\n\n| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|")
        for family, part in {**grouped(whole, "family"), "all": whole}.items():
            counts = [
                len(solved_times(part, [one])) if one in grouped(part, "solver") else "" for one in SOLVERS
            ]
            ratios = speed_up(part, PEERS, TWO_CORES), speed_up(part, ["toulbar2"], WARM)
            print("| " + " | ".join(map(str, [family, len(grouped(part, "model")), *counts, *ratios])) + " |")


def parsed_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--time-limit", type=float, default=10.0)
    parser.add_argument("--jobs", type=int, default=1, help="one-core runs side by side")
    parser.add_argument("--solvers", nargs="*", default=SOLVERS, choices=SOLVERS, help="run only these")
    parser.add_argument("--families", nargs="+", help="run only these")
    parser.add_argument("--name", default="", help="run only the models whose path contains this")
    parser.add_argument("--again", action="store_true", help="repeat the chosen runs that are already saved")
    parser.add_argument("--ortools", type=Path, help="a folder that holds OR-Tools, for CP-SAT's process")
    return parser.parse_args()


def main() -> None:
    from reports.common import OUTPUT, save_table

    options, saved = parsed_options(), OUTPUT / f"{NAME}.csv"
    limit = options.time_limit
    cases = [case for folder in options.folders for case in cases_in(folder.resolve())]
    cases = [c for c in cases if options.name in c.model and c.family in (options.families or [c.family])]
    rows = csv.DictReader(saved.read_text().splitlines() if saved.exists() else [])
    runs = {(row["set"], row["model"], row["solver"], float(row["limit"])): row for row in rows}
    wanted = {
        (c.folder.name, c.model, solver, limit): (solver, c) for c in cases for solver in options.solvers
    }
    waiting = [each for key, each in wanted.items() if options.again or key not in runs]
    if any(solver not in PEERS for solver, _ in waiting):
        polytope.precompile()

    # A case's runs follow each other, so that a ratio compares times of the same minute.
    for two_cores, jobs in ((False, options.jobs), (True, max(1, options.jobs // 2))):
        pool = ThreadPoolExecutor(jobs)
        chosen = [(solver, case) for solver, case in waiting if (solver == TWO_CORES) == two_cores]
        try:
            for done in as_completed(
                pool.submit(run_apart, *each, limit, options.ortools) for each in chosen
            ):
                row = done.result()
                runs[row["set"], row["model"], row["solver"], limit] = row
                print(*row.values(), sep="\t", flush=True)
                save_table(runs.values(), NAME)
        finally:
            pool.shutdown(cancel_futures=True)
    if shown := [row for row in runs.values() if float(row["limit"]) == limit]:
        plot(shown, limit)
        print_families(shown)


if __name__ == "__main__":
    main()
