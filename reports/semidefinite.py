"""`relax` on the semidefinite relaxations, beside SCS on the same cvxpy programs.

python -m reports.semidefinite [MODEL ...]
"""

import sys
import time
import warnings
from pathlib import Path

import cvxpy as cp

import messagepassing
import polytope
from messagepassing import Model, generators
from polytope import programs
from reports.measuring import relative_width
from reports.tables import save_table

SECONDS = 5.0
PROGRAMS = {"sdp": programs.sdp_program, "log-det": programs.log_det_program}


def scs_seconds(model: Model, name: str) -> float | None:
    """With cvxpy's set-up, to a tolerance of 1e-7; None if SCS does not get there in the time."""
    started = time.perf_counter()
    problem = PROGRAMS[name](model).problem
    with warnings.catch_warnings(action="ignore"):
        problem.solve(cp.SCS, eps=1e-7, time_limit_secs=SECONDS)
    return time.perf_counter() - started if problem.status == cp.OPTIMAL else None


def main(paths: list[str]) -> None:
    models = {
        "complete, 50 binary": generators.complete(50, seed=5),
        "complete, 16 of 4 states": generators.complete(16, states=4, tables="random", seed=5),
        "12 × 12 grid": generators.grid(12, coupling=2, seed=5),
    }
    models |= {Path(path).name: messagepassing.read(path) for path in paths}
    polytope.relax(generators.complete(25), "sdp-cycle", time_limit=0.5)  # loads the kernels
    rows = []
    for label, model in models.items():
        for name in ("sdp", "sdp-cycle", "log-det"):
            result = polytope.relax(model, name, time_limit=SECONDS)
            upper, width = result.optimum.upper, relative_width(*result.optimum)
            peer = scs_seconds(model, name) if name in PROGRAMS else None
            found = {"status": result.status, "upper": upper, "width": width, "seconds": result.seconds}
            rows.append({"model": label, "relaxation": name, **found, "scs seconds": peer})
            print(*rows[-1].values(), flush=True)
    save_table(rows, "semidefinite")


if __name__ == "__main__":
    main(sys.argv[1:])
