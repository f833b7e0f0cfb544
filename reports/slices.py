"""A plane through the local, cycle and marginal polytopes of five binary variables, all coupled."""

import itertools

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial import ConvexHull

from messagepassing import Model
from polytope import programs
from reports.figures import save_figure
from reports.tables import save_table

EDGES = list(itertools.combinations(range(5), 2))
POLYTOPES = {
    "local": (programs.local_program, "#dbe7f3"),
    "cycle": (programs.cycle_program, "#8fb6dc"),
    "marginal": (programs.marginal_program, "#2f6fab"),
}
DIRECTIONS = 72


def corners(program: programs.Program) -> np.ndarray:
    """The slice in which all variables are uniform, and two disagree with probability a or b.

    It is a on the edges of the pentagon 0-1-2-3-4, and b on those of the pentagram inside it.
    """
    point, plane = cp.Variable(2), []
    for i, j in EDGES:
        apart = point[0] if j - i in (1, 4) else point[1]
        plane.append(program.marginal(i, j) == np.eye(2) / 2 + apart * (0.5 - np.eye(2)))
    found = []
    for angle in np.linspace(0, 2 * np.pi, DIRECTIONS, endpoint=False):
        program.subject_to(*plane).plus(np.array([np.cos(angle), np.sin(angle)]) @ point).solve()
        found.append(point.value.round(9) + 0.0)
    return np.array(found)[ConvexHull(found).vertices]


def main() -> None:
    model = Model.from_tables([2] * 5, [(EDGES, np.ones((2, 2)))])
    figure, panel = plt.subplots(figsize=(4.8, 4.6))
    rows = []
    for name, (build, colour) in POLYTOPES.items():
        polygon = corners(build(model))
        panel.fill(*polygon.T, colour, edgecolor="#173a5c", linewidth=0.7, label=name)
        rows += [{"polytope": name, "a": float(a), "b": float(b)} for a, b in polygon]
    panel.set(
        xlabel="a: probability that neighbours on the pentagon disagree",
        ylabel="b: the same on the pentagram",
    )
    panel.legend(loc="upper right", bbox_to_anchor=(0.95, 0.95), frameon=True)
    save_figure(figure, "slices")
    save_table(rows, "slices")


if __name__ == "__main__":
    main()
