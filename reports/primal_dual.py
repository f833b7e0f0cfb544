"""Time to bound the local LP of a 30×30 grid with 8 random labels to 1e-4, against each method of HiGHS."""

import time
from collections.abc import Iterator

import highspy
import matplotlib.pyplot as plt

from messagepassing import generators
from messagepassing.budget import Budget
from messagepassing.graph import FactorGraph
from messagepassing.maxproduct.dual import Dual
from messagepassing.maxproduct.methods import BATCH
from messagepassing.maxproduct.pdhg import PrimalDual
from reports.figures import save_figure
from reports.peer_solvers import local_program
from reports.tables import save_table

NAME, TARGET = "primal_dual", 1e-4
HIGHS_METHODS = ["ipx", "hipo", "simplex", "pdlp", "hipdlp"]
HIGHS_LIMIT, OUR_LIMIT = 30.0, 1.5  # seconds


def bounds(graph: FactorGraph, converging: bool) -> Iterator[float]:
    dual = Dual(graph, Budget())
    dual.trws(BATCH)
    yield dual.value
    method = PrimalDual(dual)
    while True:
        if converging:
            yield method.advance().value
        else:
            dual.trws(BATCH)
            yield dual.value


def trace(graph: FactorGraph, converging: bool, seconds: float) -> list[tuple[float, float]]:
    started, points = time.process_time(), []
    for bound in bounds(graph, converging):
        points.append((time.process_time() - started, bound))
        if points[-1][0] > seconds and len(points) > 1:
            break
    return points


def main() -> None:
    graph = FactorGraph.of(generators.grid(30, states=8, tables="random", distribution="normal"))[0]
    rows, optimum = [], None
    for method in HIGHS_METHODS:
        solver = local_program(graph)
        for option, value in {"solver": method, "run_crossover": "off", "time_limit": HIGHS_LIMIT}.items():
            if solver.setOptionValue(option, value) != highspy.HighsStatus.kOk:
                raise SystemExit(f"HiGHS refused {option} = {value}; hipo needs the package highspy-extras")
        started = time.process_time()
        solver.run()
        status = solver.modelStatusToString(solver.getModelStatus())
        rows.append({"method": f"HiGHS {method}", "seconds": time.process_time() - started, "status": status})
        if optimum is None and status == "Optimal":
            optimum = solver.getObjectiveValue()
    if optimum is None:
        raise SystemExit("no method of HiGHS found the optimum in time")

    figure, axes = plt.subplots(figsize=(6, 3.5))
    fastest = min(row["seconds"] for row in rows if row["status"] == "Optimal")
    axes.axvline(fastest, color="grey", label="the fastest method of HiGHS ends")
    axes.axhline(TARGET, color="grey", linestyle=":")
    trace(graph, True, 0)  # loads the kernels
    for method, converging in (("primal-dual", True), ("TRW-S", False)):
        points = [(seconds, bound / optimum - 1) for seconds, bound in trace(graph, converging, OUR_LIMIT)]
        axes.loglog(*zip(*points, strict=True), marker=".", label=method)
        seconds, excess = next((point for point in points if point[1] <= TARGET), points[-1])
        rows.append({"method": method, "seconds": seconds, "status": f"{excess:.1e} above the optimum"})
    axes.set(xlabel="CPU seconds", ylabel="bound over the LP optimum, less 1")
    axes.legend()
    save_figure(figure, NAME)
    save_table(rows, NAME)
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
