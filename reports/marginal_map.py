"""How often each marginal-MAP method finds the proven optimum, and how much it loses when it does not."""

from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

import polytope
from messagepassing import Model, generators
from reports.figures import save_figure
from reports.tables import save_table

SHAPES = {
    "chain": partial(generators.chain, 16),
    "tree": partial(generators.tree, 16),
    "grid": partial(generators.grid, 4),
}
METHODS = ("hybrid", "hybrid-trw", "mixed-product", "em", "beam", "sum-decoding", "max-decoding")
CENTRE = {"coupling": 2.0, "share": 0.5}
SWEEPS = {"coupling": (0.5, 1.0, 2.0, 4.0, 8.0), "share": (0.125, 0.25, 0.5, 0.75, 0.875)}
LABELS = {"coupling": "coupling", "share": "share of maximised variables"}
SEEDS, ITERATIONS, TOLERANCE = 20, 200, 1e-5


def losses(model: Model, query: list[int]) -> list[float]:
    """ln p(optimum) − ln p(answer), for each method."""
    proof = polytope.solve(model, task="mmap", query=query, threads=1)
    assert proof.status == "solved"
    results = [polytope.infer(model, method, query=query, iterations=ITERATIONS) for method in METHODS]
    assert all(result.details["exact_value"] for result in results)
    return [max(0.0, proof.lower - result.value) for result in results]


def measure(shape: str, coupling: float, share: float) -> list[dict[str, Any]]:
    runs = []
    for seed in range(SEEDS):
        model = SHAPES[shape](states=3, tables="random", coupling=coupling, field=0.5, seed=seed)
        count = len(model.cardinalities)
        query = np.random.default_rng(seed).permutation(count)[: round(share * count)]
        runs.append(losses(model, query.tolist()))
    setting = {"shape": shape, "coupling": coupling, "share": share}
    return [
        {**setting, "method": method, "optimal": (lost < TOLERANCE).mean(), "loss": lost.mean()}
        for method, lost in zip(METHODS, np.transpose(runs), strict=True)
    ]


def draw(axes: Any, rows: list[dict[str, Any]], varied: str, figure: str) -> None:
    held = [key for key in CENTRE if key != varied]
    for method in METHODS:
        line = [row for row in rows if row["method"] == method and all(row[k] == CENTRE[k] for k in held)]
        points = sorted((row[varied], row[figure]) for row in line)
        style = "--" if method == "hybrid-trw" else "-"  # on a tree it lies over hybrid
        axes.plot(*np.transpose(points), style, linewidth=1, label=method)
    axes.set_xlabel(LABELS[varied])
    if figure == "optimal":
        axes.set(ylim=(-0.03, 1.03), ylabel="share optimal")
    else:
        axes.set_yscale("symlog", linthresh=0.01)
        axes.set(ylim=(-0.001, 2), ylabel="mean loss (nats)")


def main() -> None:
    settings = sorted({tuple({**CENTRE, key: value}.values()) for key in SWEEPS for value in SWEEPS[key]})
    rows = [row for shape in SHAPES for setting in settings for row in measure(shape, *setting)]
    save_table(rows, "marginal_map")
    plot, grid = plt.subplots(4, len(SHAPES), figsize=(8.4, 7))
    panels = [(varied, figure) for varied in SWEEPS for figure in ("optimal", "loss")]
    for shape, column in zip(SHAPES, grid.T, strict=True):
        column[0].set_title(shape)
        for axes, panel in zip(column, panels, strict=True):
            draw(axes, [row for row in rows if row["shape"] == shape], *panel)
    plot.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=len(METHODS))
    save_figure(plot, "marginal_map")
    for method in METHODS:
        shares = [
            np.mean([r["optimal"] for r in rows if (r["method"], r["shape"]) == (method, s)]) for s in SHAPES
        ]
        loss = np.mean([row["loss"] for row in rows if row["method"] == method])
        print(f"{method:14}", *(f"{share:5.0%}" for share in shares), f"{loss:7.3f}")


if __name__ == "__main__":
    main()
