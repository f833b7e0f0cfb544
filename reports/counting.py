"""Model counting: Ganak beside Polytope, whose time includes its proof.

MODELS holds `cases.tsv`, with the columns model, family and task. Its `pr` rows of the family `sat` are run.
Each must be a formula: binary variables, weights of 0 and 1, and no evidence.
"""

import argparse
import math
import multiprocessing
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

import polytope
from messagepassing import Model, read
from messagepassing.arrays import offsets_of
from messagepassing.cubes import states_at
from reports.measuring import timed
from reports.tables import listed_cases, markdown_row, markdown_table, save_table

NAME = "counting"
START_SECONDS = 10.0  # allowed beyond the limit, for a process to start and read the model
AGREEMENT = 1e-6  # on ln Z


class Count(NamedTuple):
    log_count: float = math.nan  # if it was found
    seconds: float = math.inf
    check_seconds: float = math.nan
    megabytes: float = math.nan  # of the certificate


def clauses_of(model: Model) -> list[list[int]]:
    """One for each zero entry, in DIMACS numbering."""
    is_zero = model.entries == (-np.inf if model.is_log else 0)
    is_one = model.entries == (0 if model.is_log else 1)
    if not (np.all(model.layout.cardinalities == 2) and np.all(is_zero | is_one)):
        raise SystemExit("A model is not a formula.")
    states, lengths = states_at(model.layout, np.flatnonzero(is_zero))
    literals = (states // 2 + 1) * np.where(states % 2, -1, 1)
    return [clause.tolist() for clause in np.split(literals, offsets_of(lengths)[1:-1])]


def by_ganak(model: Model, _limit: float) -> Count:
    import pyganak

    counter = pyganak.Counter()
    counter.new_vars(model.layout.variable_count)
    counter.add_clauses(clauses_of(model))
    seconds, count = timed(counter.count)
    return Count(math.log(count) if count else -math.inf, seconds)


def by_polytope(model: Model, limit: float) -> Count:
    with tempfile.TemporaryDirectory() as folder:
        certificate = Path(folder, "proof.json")
        seconds, _ = timed(polytope.solve, model, "pr", time_limit=limit, threads=1, certificate=certificate)
        check_seconds, verdict = timed(polytope.check, model, certificate)
        if verdict.status == "bounded":
            return Count()
        return Count(verdict.upper, seconds, check_seconds, certificate.stat().st_size / 1e6)


def in_fresh_process(counter: Callable[[Model, float], Count], model: Model, limit: float) -> Count:
    """Ganak has no time limit of its own, so the process is ended."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        allowance = START_SECONDS + (2 * limit if counter is by_polytope else limit)  # it also checks
        try:
            count = pool.apply_async(counter, (model, limit)).get(allowance)
        except multiprocessing.TimeoutError:
            return Count()
    return count if count.seconds <= limit else Count()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--time-limit", type=float, default=60.0)
    parser.add_argument("--name", default="", help="only the models with this in their paths; saves no table")
    options = parser.parse_args()
    cases = listed_cases(options.models)
    names = [case["model"] for case in cases if (case["family"], case["task"]) == ("sat", "pr")]

    rows, ratios = [], []
    print(markdown_table(["Formula", "ln Z", "Ganak, s", "`solve`, s", "`check`, s", "Certificate, MB"]))
    for name in (name for name in names if options.name in name):
        model = read(options.models / name)
        if not rows:
            by_polytope(model, options.time_limit)  # compiles the kernels
        theirs = in_fresh_process(by_ganak, model, options.time_limit)
        ours = in_fresh_process(by_polytope, model, options.time_limit)
        if abs(theirs.log_count - ours.log_count) > AGREEMENT:
            raise SystemExit(f"{name}: Ganak has {theirs.log_count}, and Polytope {ours.log_count}")
        if max(theirs.seconds, ours.seconds) < math.inf:
            ratios.append(theirs.seconds / ours.seconds)
        rows.append({"model": name, "ganak_seconds": theirs.seconds, **ours._asdict()})
        figures = (f"{figure:.2f}" for figure in (theirs.seconds, *ours[1:]))
        print(markdown_row([Path(name).name, f"{ours.log_count:.4f}", *figures]), flush=True)
    if not ratios:
        return
    if not options.name:
        save_table(rows, NAME)
    speed_up = geometric_mean(ratios)
    print(f"Both solve {len(ratios)} of {len(rows)}. The geometric mean speed-up is {speed_up:.2f}.")


if __name__ == "__main__":
    main()
