"""How far each relaxation lies above the truth, as coupling, field and frustration vary."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import matplotlib.pyplot as plt
import numpy as np

import polytope
from messagepassing import Model, generators
from reports.figures import save_figure
from reports.tables import save_table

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


def excesses(family: Callable[..., Model], parameter: str) -> dict[str, np.ndarray]:
    """For each relaxation, a proved interval on its mean gap for each variable, at each of the values."""
    others = {name: value for name, value in USUAL.items() if name != parameter}
    result = polytope.sweep(
        family, parameter, SWEEPS[parameter], relaxations=LINES, seeds=SEEDS, options=others
    )
    intervals = defaultdict(list)
    for point in result.points:
        intervals[point.relaxation].append((point.mean_gap_lower, point.mean_gap_upper))
    return {name: np.array(intervals[name]) / result.runs[0].variable_count for name in LINES}


def main() -> None:
    figure, axes = plt.subplots(len(FAMILIES), len(SWEEPS), figsize=(9, 7), sharex="col", sharey="row")
    rows = []
    for (family, generate), panels in zip(FAMILIES.items(), axes, strict=True):
        for (parameter, values), panel in zip(SWEEPS.items(), panels, strict=True):
            gaps = excesses(generate, parameter)
            for name, style in LINES.items():
                panel.plot(values, gaps[name][:, 1], style, marker=".", label=name)
            for index, value in enumerate(values):
                uppers = {name: round(gaps[name][index, 1], 8) for name in LINES}
                width = max(np.ptp(gaps[name][index]) for name in LINES)
                energy = USUAL | {parameter: value}
                rows.append({"family": family, "varied": parameter, **energy, **uppers, "width": width})
        panels[0].set_ylabel(f"{family}\nexcess per variable (nats)")
    for parameter, panel in zip(SWEEPS, axes[-1], strict=True):
        panel.set_xlabel(parameter)
    axes[0, 0].legend()
    figure.suptitle("Above the MAP value (blue) and above ln Z (orange); dashed with cycle inequalities")
    save_figure(figure, "tightness")
    save_table(rows, "tightness")


if __name__ == "__main__":
    main()
