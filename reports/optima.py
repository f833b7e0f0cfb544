"""How closely and how soon `relax` proves a relaxation's optimum, beside cvxpy's unproved solve of it."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import messagepassing
import polytope
from messagepassing import Budget, Model, OverBudget, generators
from polytope import programs
from reports.measuring import relative_width, timed
from reports.tables import save_table

SECONDS, MEMORY = 5.0, "500MB"
PROGRAMS = {"local": programs.local_program, "cycle": programs.cycle_program}


def cases(folder: Path) -> Iterator[tuple[str, Model, Path | None, list[str]]]:
    """Every 20 × 20 grid and Promedas network in the folder, CSP_11, and a grid with many states."""
    for path in sorted(folder.rglob("*.uai")):
        evidence = path.with_suffix(".uai.evid")
        if path.stem.startswith("Grids") and len((model := messagepassing.read(path)).cardinalities) == 400:
            yield path.stem, model, None, ["local", "cycle"]
        elif path.stem.startswith("Promed"):
            yield path.stem, messagepassing.read(path), evidence if evidence.exists() else None, ["local"]
        elif path.stem == "CSP_11":
            yield path.stem, messagepassing.read(path), None, ["cycle"]
    yield "4×4, 64 states", generators.grid(4, states=64, tables="random"), None, ["local"]


def cvxpy_seconds(model: Model, evidence: Path | None, name: str) -> float | str:
    started, budget = time.perf_counter(), Budget.of(SECONDS, MEMORY)
    try:
        solution = PROGRAMS[name](model, evidence, budget=budget).solve(budget)
    except OverBudget:
        return "too large"
    return time.perf_counter() - started if solution.finished else "unfinished"


def measured(model: Model, evidence: Path | None, name: str) -> dict[str, object]:
    result = polytope.relax(model, name, evidence=evidence, time_limit=SECONDS, memory=MEMORY)
    check_seconds, _ = timed(polytope.check, model, result.certificate)
    return {
        "relaxation": name,
        "width": relative_width(*result.optimum),
        "relax": result.seconds,
        "check": check_seconds,
        "cvxpy": cvxpy_seconds(model, evidence, name),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder with the UAI 2014 models")
    folder, rows = parser.parse_args().models, []
    for warming in (generators.grid(4, coupling=3), generators.complete(30)):  # loads both solvers' kernels
        polytope.relax(warming, "cycle", time_limit=1)
    for label, model, evidence, names in cases(folder):
        for name in names:
            rows.append({"model": label, **measured(model, evidence, name)})
            print(rows[-1], flush=True)
    save_table(rows, "optima")


if __name__ == "__main__":
    main()
