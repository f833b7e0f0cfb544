"""MAP instances solved against time: toulbar2, HiGHS and SCIP beside Polytope on one core and on two.

MODELS holds `cases.tsv`, with the columns model, family, task and evidence; its `map` rows are run.
Each run has a fresh process and is saved as it ends, so a stopped benchmark resumes where it was.
"""

import argparse
import csv
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import polytope
from messagepassing.formats import as_evidence, read
from messagepassing.graph import FactorGraph
from reports import peer_solvers
from reports.common import OUTPUT, save_figure, save_table
from reports.peer_solvers import Outcome

NAME = "map_peers"
PEERS = {"toulbar2": peer_solvers.toulbar2, "HiGHS": peer_solvers.highs, "SCIP": peer_solvers.scip}
THREADS = {"Polytope, 1 core": 1, "Polytope, 2 cores": 2}
SOLVERS = [*PEERS, *THREADS]

Row = dict[str, str]


def run(solver: str, folder: Path, case: Row, limit: float) -> Row:
    model = read(folder / case["model"])
    evidence = as_evidence(model, folder / case["evidence"] if case["evidence"] else None)
    if solver in PEERS:
        outcome = PEERS[solver](FactorGraph.of(model, evidence)[0], limit)
    else:
        found = polytope.solve(model, evidence=evidence, time_limit=limit, threads=THREADS[solver])
        outcome = Outcome(found.status == "solved", found.lower, found.upper, found.seconds)
    figures = {key: f"{float(value):.10g}" for key, value in outcome._asdict().items()}
    return {
        "solver": solver,
        "model": case["model"],
        "family": case["family"],
        "limit": f"{limit:g}",
        **figures,
    }


def solved_times(rows: list[Row], solvers: list[str]) -> dict[str, float]:
    """For each model that one of the solvers solved within the limit, the least time."""
    times: dict[str, float] = {}
    for row in rows:
        if row["solver"] in solvers and row["solved"] == "1" and float(row["seconds"]) <= float(row["limit"]):
            times[row["model"]] = min(float(row["seconds"]), times.get(row["model"], np.inf))
    return times


def plot(rows: list[Row], limit: float) -> None:
    figure, axes = plt.subplots(figsize=(6.5, 4))
    for label, solvers in {
        **{one: [one] for one in SOLVERS},
        "the three peers together": list(PEERS),
    }.items():
        times = sorted(solved_times(rows, solvers).values())
        counts, style = [*range(len(times) + 1), len(times)], "--" if len(solvers) > 1 else "-"
        axes.step([0, *times, limit], counts, style, where="post", label=f"{label}: {len(times)}")
    total = len({row["model"] for row in rows})
    axes.set(xscale="log", xlim=(0.01, limit), xlabel="seconds", ylabel=f"instances solved, of {total}")
    axes.legend(loc="upper left")
    save_figure(figure, NAME)


def print_families(rows: list[Row]) -> None:
    """Instances solved, and the geometric mean of the best peer's time over ours where both solve."""
    print("| Family | Cases | " + " | ".join(SOLVERS) + " | Speed-up |\n" + "|---" * (len(SOLVERS) + 3) + "|")
    for family in dict.fromkeys(row["family"] for row in rows):
        part = [row for row in rows if row["family"] == family]
        theirs, ours = solved_times(part, list(PEERS)), solved_times(part, SOLVERS[-1:])
        ratios = [np.log(theirs[model] / ours[model]) for model in theirs.keys() & ours.keys()]
        counts = [len({row["model"] for row in part}), *(len(solved_times(part, [one])) for one in SOLVERS)]
        speed_up = f"{np.exp(np.mean(ratios)):.2g}" if ratios else ""
        print(f"| {family} | " + " | ".join(map(str, counts)) + f" | {speed_up} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--time-limit", type=float, default=10.0)
    parser.add_argument("--jobs", type=int, default=1, help="one-core runs side by side")
    parser.add_argument("--name", default="", help="only the models whose path contains this")
    parser.add_argument(
        "--again", action="append", default=[], choices=SOLVERS, help="forget this solver's runs"
    )
    options = parser.parse_args()
    limit, saved = options.time_limit, OUTPUT / f"{NAME}.csv"
    cases = csv.DictReader((options.models / "cases.tsv").read_text().splitlines(), delimiter="\t")
    chosen = [case for case in cases if case["task"] == "map" and options.name in case["model"]]
    rows = list(csv.DictReader(saved.read_text().splitlines())) if saved.exists() else []
    rows = [row for row in rows if float(row["limit"]) == limit and row["solver"] not in options.again]
    polytope.solve(Path(__file__).parents[1] / "examples" / "frustrated.uai")  # compiles the kernels

    for solver in SOLVERS:
        done = {row["model"] for row in rows if row["solver"] == solver}
        jobs = max(1, options.jobs // THREADS.get(solver, 1))
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            runs = [
                pool.submit(run, solver, options.models, c, limit) for c in chosen if c["model"] not in done
            ]
            for finished in as_completed(runs):
                rows.append(finished.result())
                print(*rows[-1].values(), sep="\t", flush=True)
                save_table(rows, NAME)
    plot(rows, limit)
    print_families(rows)


if __name__ == "__main__":
    main()
