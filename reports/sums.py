"""Bounds on ln Z beyond exact reach, against the log-determinant and a convex region graph."""

import math

import numpy as np

import messagepassing
import polytope
from messagepassing import Model, generators
from reports.tables import save_table

SECONDS = 3
MOST_LOG_DET_STATES = 900


def sparse(count: int, degree: int, coupling: float, states: int = 2) -> Model:
    rng = np.random.default_rng(0)
    pairs = np.column_stack(np.triu_indices(count, 1))
    edges = rng.permutation(pairs)[: count * degree // 2]
    return generators.on_graph(count, edges, states=states, coupling=coupling, field=0.25)


def complete(count: int, strength: float, states: int = 2) -> Model:
    """With two states, this is the Sherrington-Kirkpatrick model at the inverse temperature `strength`."""
    coupling = strength / math.sqrt(count)
    return generators.complete(count, states=states, coupling=coupling, field=0.1, distribution="normal")


MODELS = {  # name: the model, and whether it has few enough short loops for a region each
    "complete, 100 spins, weak": (complete(100, 0.5), False),
    "complete, 100 spins, strong": (complete(100, 3), False),
    "complete, 50 of 3 states, weak": (complete(50, 0.5, states=3), False),
    "complete, 50 of 3 states, strong": (complete(50, 3, states=3), False),
    "degree 8, 200 spins": (sparse(200, 8, 1), True),
    "degree 8, 100 of 3 states": (sparse(100, 8, 1, states=3), True),
    "grid, 50 x 50": (generators.grid(50, coupling=2, field=0.25), True),
}


def row(name: str, model: Model, has_regions: bool) -> dict[str, object]:
    solution = polytope.solve(model, "pr", time_limit=SECONDS)
    log_det = regions = None
    if model.layout.state_count <= MOST_LOG_DET_STATES:
        log_det = polytope.relax(model, "log-det", time_limit=SECONDS).upper
    if has_regions:
        regions = messagepassing.infer(model, "gbp", regions="convex:4", time_limit=SECONDS).log_z
    return {
        "model": name,
        "lower": solution.lower,
        "upper": solution.upper,
        "log-det": log_det,
        "convex regions": regions,
    }


def main() -> None:
    polytope.solve(complete(60, 1), "pr", time_limit=1)  # loads the kernels
    rows = []
    for name, (model, has_regions) in MODELS.items():
        rows.append(row(name, model, has_regions))
        print(rows[-1], flush=True)
    save_table(rows, "sums")


if __name__ == "__main__":
    main()
