"""One model on two threads, on two local Dask workers, and stopped halfway and resumed.

python -m reports.spreading [--name TEXT]

It needs two quiet cores. Every run is a call of `solve` with the kernels loaded, as they are on the workers.
"""

import _thread
import argparse
import logging
import signal
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

import messagepassing
import polytope
from messagepassing import Model, generators
from polytope.provers.searches import prover_for
from reports import drawn
from reports.measuring import timed
from reports.tables import save_table

TIME_LIMIT = 600
RUNS = 3
LOOPBACK = "127.0.0.1"


def read(suffix: str, draw: Callable[..., str], *arguments: int) -> Model:
    with TemporaryDirectory() as folder:
        path = Path(folder, f"model.{suffix}")
        path.write_text(draw(*arguments))
        return messagepassing.read(path)


def dense_cut(vertices: int, seed: int) -> Model:
    return read("mc", drawn.dense_cut, vertices, seed)


def qubo(variables: int, seed: int) -> Model:
    return read("qubo", drawn.quadratic, variables, seed)


def spin_glass(spins: int, seed: int) -> Model:
    return generators.complete(spins, field=0, distribution="normal", seed=seed)


CASES: dict[str, tuple[str, Callable[[], Model]]] = {
    "spin glass 128": ("map", partial(spin_glass, 128, 2)),
    "random factors 112": ("pr", partial(generators.random_factor_graph, 112, 132)),
    "Potts grid 17 × 20": ("pr", partial(generators.potts, 17, 20)),
    "QUBO 210": ("map", partial(qubo, 210, 13)),
    "max-cut 130": ("map", partial(dense_cut, 130, 3)),
    "max-cut 122": ("map", partial(dense_cut, 122, 3)),
}


def seconds_to_solve(model: Model, task: str, **options: object) -> float:
    seconds, solution = timed(polytope.solve, model, task, time_limit=TIME_LIMIT, **options)
    if solution.status != "solved":
        raise RuntimeError(f"the search stopped: {solution.stop}")
    return seconds


def stopped_and_resumed(model: Model, task: str, halfway: float) -> float:
    """Both runs' seconds, with the writing and the reading of the certificate. Ctrl-C stops the first."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "proof.json")
        interrupt = threading.Timer(halfway, _thread.interrupt_main)
        interrupt.start()
        first, _ = timed(polytope.solve, model, task, time_limit=TIME_LIMIT, threads=1, certificate=path)
        interrupt.cancel()
        return first + seconds_to_solve(model, task, threads=1, resume=path)


def load_provers() -> None:
    for task in ("map", "pr"):
        prover_for(task)
    polytope.solve(generators.complete(40), threads=1, time_limit=2)


def one_run_of_each(model: Model, task: str, address: str) -> dict[str, float]:
    """The workers share a sum only if they are trusted, so they are for ln Z."""
    alone = seconds_to_solve(model, task, threads=1)
    on_threads = seconds_to_solve(model, task, threads=2)
    on_workers = seconds_to_solve(model, task, threads=1, scheduler=address, trust_workers=task == "pr")
    return {
        "seconds": alone,
        "two_threads": alone / on_threads,
        "two_workers": alone / on_workers,
        "resumed": stopped_and_resumed(model, task, alone / 2) / alone,
    }


def measure(name: str, address: str) -> dict[str, object]:
    task, make = CASES[name]
    runs = [one_run_of_each(make(), task, address) for _ in range(RUNS)]
    return {"case": name, "task": task} | {column: median(run[column] for run in runs) for column in runs[0]}


def main() -> None:
    from distributed import LocalCluster

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name", default="", help="only the cases with this in their names; saves no table")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    wanted, rows = parser.parse_args().name, []
    ports = {"dashboard_address": f"{LOOPBACK}:0", "worker_dashboard_address": f"{LOOPBACK}:0"}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host=LOOPBACK, memory_limit=0, silence_logs=logging.ERROR, **ports
    ) as cluster:
        load_provers()
        with cluster.get_client() as client:
            client.run(load_provers)
        for name in (name for name in CASES if wanted in name):
            rows.append(measure(name, cluster.scheduler_address))
            cells = (f"{cell:.2f}" if isinstance(cell, float) else cell for cell in rows[-1].values())
            print(*cells, sep="\t", flush=True)
    for column in ("two_threads", "two_workers", "resumed"):
        print(f"{column}: {geometric_mean(row[column] for row in rows):.2f}")
    if not wanted:
        save_table(rows, "spreading")


if __name__ == "__main__":
    main()
