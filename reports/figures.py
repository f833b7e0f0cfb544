"""How the figures of the studies and benchmarks look, and where they go."""

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from reports.tables import OUTPUT

plt.switch_backend("agg")
plt.rcParams.update(
    {
        "axes.spines.right": False,
        "axes.spines.top": False,
        "figure.constrained_layout.use": True,
        "font.size": 9,
        "legend.frameon": False,
    }
)


def save_figure(figure: Figure, name: str) -> None:
    OUTPUT.mkdir(exist_ok=True)
    figure.savefig(OUTPUT / f"{name}.png", dpi=100)
    plt.close(figure)
