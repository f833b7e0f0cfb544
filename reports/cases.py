"""Tables of cases against pyAgrum and pgmpy, small and repeated solves, and the first run after an install.

python -m reports.cases NETWORKS, where that folder holds bnlearn's BIF files.
"""

import argparse
import itertools
import logging
import os
import subprocess
import sys
import tempfile
import timeit
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import polytope
from messagepassing import Model, generators, read
from reports.measuring import POLYTOPE_COMMAND, timed

NETWORKS = ("alarm", "hepar2", "win95pts", "andes", "pigs")
BLANK_SHARE = 0.3
PEAK = """
import sys, pandas, polytope
cases = pandas.read_pickle(sys.argv[2])
frame = polytope.solve_rows(sys.argv[1], cases, "mar", query=sys.argv[3:]).to_frame()
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def workload(model: Model, count: int, seed: int = 0) -> tuple[pd.DataFrame, list[str]]:
    """Samples of the network's leaves with some cells blank, and three inner variables to ask for."""
    rng, samples, waiting = np.random.default_rng(seed), {}, list(model.factors)
    while waiting:
        (*parents, child), logs = factor = waiting.pop(0)
        if not all(parent in samples for parent in parents):
            waiting.append(factor)
            continue
        rows = logs[tuple(samples[parent] for parent in parents)]
        samples[child] = (rows + rng.gumbel(size=(count, logs.shape[-1]))).argmax(axis=1)
    inner = sorted({parent for scope, _ in model.factors for parent in scope[:-1]})
    cells = {}
    for leaf in sorted(set(samples) - set(inner)):
        labels = np.array(model.state_names[leaf], object)[samples[leaf]]
        cells[model.variable_name(leaf)] = np.where(rng.random(count) < BLANK_SHARE, None, labels)
    query = [model.variable_name(variable) for variable in rng.choice(inner, 3, replace=False)]
    return pd.DataFrame(cells), query


def observations(frame: pd.DataFrame) -> Iterator[dict[str, str]]:
    return ({name: cell for name, cell in row.items() if pd.notna(cell)} for row in frame.to_dict("records"))


def by_polytope(model: Model, frame: pd.DataFrame, query: list[str]) -> pd.DataFrame:
    return polytope.solve_rows(model, frame, "mar", query=query, threads=1).to_frame()


def by_pyagrum(path: Path, query: list[str]) -> Callable[[pd.DataFrame], pd.DataFrame]:
    import pyagrum

    network = pyagrum.loadBN(str(path))

    def answer(frame: pd.DataFrame) -> pd.DataFrame:
        engine, rows = pyagrum.LazyPropagation(network), []
        engine.setNumberOfThreads(1)
        engine.setTargets(set(query))
        for evidence in observations(frame):
            engine.setEvidence(evidence)
            engine.makeInference()
            rows.append(np.concatenate([engine.posterior(name).toarray() for name in query]))
        return pd.DataFrame(rows)

    return answer


def by_pgmpy(path: Path, query: list[str]) -> Callable[[pd.DataFrame], pd.DataFrame]:
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    engine = VariableElimination(BIFReader(str(path)).get_model())

    def answer(frame: pd.DataFrame) -> pd.DataFrame:
        results = (
            engine.query(query, evidence, joint=False, show_progress=False)
            for evidence in observations(frame)
        )
        return pd.DataFrame([np.concatenate([result[name].values for name in query]) for result in results])

    return answer


PEERS = {"pyagrum": (by_pyagrum, 100), "pgmpy": (by_pgmpy, 10)}  # with the number of rows that each gets


def tables(folder: Path, count: int, seed: int, peers: list[str]) -> Iterator[dict[str, object]]:
    """Milliseconds a row. The peers take one row at a time, so they get only the first rows."""
    for name in NETWORKS:
        path = folder / f"{name}.bif"
        model = read(path)
        frame, query = workload(model, count, seed)
        first_seconds, ours = timed(by_polytope, model, frame, query)
        seconds = min(first_seconds, timed(by_polytope, model, frame, query)[0])
        assert set(ours["status"]) == {"solved"}
        result = {"network": name, "rows": count, "polytope": 1e3 * seconds / count}
        for label, (peer, first) in PEERS.items():
            if label in peers:
                some = frame[:first]
                seconds, theirs = timed(peer(path, query), some)
                assert np.allclose(ours.filter(regex=r"^P\(.*\)$")[:first], theirs, atol=1e-5)
                result[label] = 1e3 * seconds / len(some)
                result[f"{label} / polytope"] = result[label] / result["polytope"]
        yield result


def viterbi(unary: np.ndarray, pairs: np.ndarray) -> list[int]:
    scores, pointers = unary[0], []
    for own, pair in zip(unary[1:], pairs, strict=True):
        joint = scores[:, None] + pair
        pointers.append(joint.argmax(axis=0))
        scores = joint.max(axis=0) + own
    states = [scores.argmax()]
    for best in reversed(pointers):
        states.append(best[states[-1]])
    return states[::-1]


def small_solves() -> Iterator[dict[str, object]]:
    """Milliseconds a call: the median of 200 on the chain, and one call on the cliques."""
    rng = np.random.default_rng(0)
    chain, unary = generators.chain(20, states=5), rng.normal(size=(20, 5))
    prepared = polytope.prepare(chain)
    calls = {"Viterbi in NumPy": partial(viterbi, unary, rng.normal(size=(19, 5, 5)))}
    for task in ("map", "pr", "mar"):
        calls[f"chain, solve, {task}"] = partial(polytope.solve, chain, task)
        calls[f"chain, prepared, {task}, evidence"] = partial(prepared.solve, task, evidence={3: 1})
        calls[f"chain, prepared, {task}, unary"] = partial(prepared.solve, task, unary=unary)
    for name, call in calls.items():
        yield {"case": name, "ms": 1e3 * np.median(timeit.repeat(call, number=1, repeat=200))}
    scopes = (5 * np.arange(10_000)[:, None, None] + list(itertools.combinations(range(5), 2))).reshape(-1, 2)
    cliques = Model.from_tables([3] * 50_000, [(scopes, rng.normal(size=(len(scopes), 3, 3)))], log=True)
    for task in ("map", "pr", "mar", "mmap"):
        query = np.flatnonzero(rng.random(50_000) < 0.4) if task == "mmap" else None
        seconds, solution = timed(polytope.solve, cliques, task, query=query)
        assert solution.status == "solved"
        yield {"case": f"10,000 cliques, {task}", "ms": 1e3 * seconds}


def fresh_processes(folder: Path) -> Iterator[dict[str, object]]:
    """Whole commands with an empty cache of kernels, and the peak memory of 100,000 rows (on Linux)."""
    alarm = str(folder / "alarm.bif")
    with tempfile.TemporaryDirectory() as scratch:
        run = partial(subprocess.check_output, env=os.environ | {"NUMBA_CACHE_DIR": scratch})
        frame, query = workload(read(alarm), 100_000)
        frame.to_pickle(f"{scratch}/cases.pickle")
        frame.to_csv(f"{scratch}/cases.csv", index=False)
        Path(scratch, "query").write_text(" ".join(query))
        files = {"rows": "cases.csv", "query": "query", "output": "out.csv"}
        rows = [f"--{option}={scratch}/{name}" for option, name in files.items()]
        commands = {
            "the README's first command": ["examples/sprinkler.bif"],
            "mar on alarm": [alarm, "--task", "mar"],
            "100,000 rows of alarm, CSV to CSV": [alarm, "--task", "mar", *rows],
        }
        for name, arguments in commands.items():
            seconds, _ = timed(run, [*POLYTOPE_COMMAND, "solve", *arguments])
            yield {"case": name, "ms": 1e3 * seconds}
        peak = run([sys.executable, "-c", PEAK, alarm, f"{scratch}/cases.pickle", *query])
        yield {"case": "100,000 rows of alarm, DataFrame in and out", "MB": int(peak) * 1024 / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", type=Path)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--only", choices=["tables", "small"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    results = []
    if arguments.only != "small":
        results.append(tables(arguments.networks, arguments.rows, arguments.seed, arguments.peers))
    if arguments.only != "tables":
        results.append(itertools.chain(small_solves(), fresh_processes(arguments.networks)))
    for rows in results:
        print(pd.DataFrame(rows).to_string(index=False, float_format="{:.3g}".format, na_rep=""))


if __name__ == "__main__":
    main()
