"""How far each relaxation lies above the truth, as coupling, field and frustration vary."""

from collections.abc import Callable
from functools import partial

import matplotlib.pyplot as plt
import numpy as np

from messagepassing import FactorGraph, Model, generators
from messagepassing.elimination import exact
from messagepassing.inference import Settings
from polytope import programs
from reports.common import save_figure, save_table

FAMILIES: dict[str, Callable[..., Model]] = {
    "6×6 binary grid": partial(generators.grid, 6),
    "complete graph on 9": partial(generators.complete, 9),
    "4×4 Potts grid, 3 states": partial(generators.potts, 4),
}
USUAL = {"coupling": 2.0, "field": 0.5, "frustration": 0.5}
SWEEPS = {
    "coupling": [0.25, 0.5, 1, 2, 4],
    "field": [0, 0.5, 1, 2, 4],
    "frustration": [0, 0.1, 0.25, 0.5, 0.75, 1],
}
LINES = {"local": "C0-", "cycle": "C0--", "trw": "C1-", "trw-cycle": "C1--"}
SEEDS = 4


def excesses(model: Model) -> dict[str, float]:
    """Each program's optimum less the MAP value or ln Z, for each variable."""
    graph = FactorGraph.of(model)[0]
    count = graph.layout.variable_count
    best, log_z = (exact(graph, Settings(maximised=np.full(count, side))).value for side in (True, False))
    ladder = {
        "local": (programs.local_program(graph), best),
        "cycle": (programs.cycle_program(graph), best),
        "trw": (programs.reweighted_program(graph), log_z),
        "trw-cycle": (programs.reweighted_program(graph, cycles=True), log_z),
    }
    return {
        name: round((program.solve().value - truth) / count, 8) for name, (program, truth) in ladder.items()
    }


def main() -> None:
    figure, axes = plt.subplots(len(FAMILIES), len(SWEEPS), figsize=(9, 7), sharex="col", sharey="row")
    rows = []
    for (family, generate), panels in zip(FAMILIES.items(), axes, strict=True):
        for (parameter, values), panel in zip(SWEEPS.items(), panels, strict=True):
            means = []
            for value in values:
                energy = USUAL | {parameter: value}
                runs = [excesses(generate(**energy, seed=seed)) for seed in range(SEEDS)]
                means.append({name: float(np.mean([run[name] for run in runs])) for name in LINES})
                rows.append({"family": family, "varied": parameter, **energy, **means[-1]})
            for name, style in LINES.items():
                panel.plot(values, [mean[name] for mean in means], style, marker=".", label=name)
        panels[0].set_ylabel(f"{family}\nexcess per variable (nats)")
    for parameter, panel in zip(SWEEPS, axes[-1], strict=True):
        panel.set_xlabel(parameter)
    axes[0, 0].legend()
    figure.suptitle("Above the MAP value (blue) and above ln Z (orange); dashed with cycle inequalities")
    save_figure(figure, "tightness")
    save_table(rows, "tightness")


if __name__ == "__main__":
    main()
