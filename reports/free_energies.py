"""Bethe's and Kikuchi's free energies against their convex versions, for ln Z and the marginals."""

import matplotlib.pyplot as plt
import numpy as np

from messagepassing import Inference, Model, generators, infer
from reports.figures import save_figure
from reports.tables import save_table

ENERGIES = {  # name: method, its options, line
    "Bethe": ("double-loop", {"regions": "bethe"}, "C0-"),
    "Kikuchi": ("double-loop", {"regions": "loops:4"}, "C2-"),
    "tree-reweighted": ("trw", {}, "C0--"),
    "convex Kikuchi": ("gbp", {"regions": "convex:4"}, "C2--"),
}
FRUSTRATIONS = {"attractive": 0.0, "mixed signs": 0.5}
COUPLINGS = [0.25, 0.5, 0.75, 1, 1.5, 2, 3]
SIDE, FIELD, SEEDS, ITERATIONS = 6, 0.25, 5, 1000
MEASURES = {"ln_z_error": "error in ln Z per variable", "marginal_error": "mean error of a marginal"}


def errors(result: Inference, exact: Inference) -> list[float]:
    distance = np.abs(np.array(result.marginals) - np.array(exact.marginals)).mean()
    return [abs(result.log_z - exact.log_z) / SIDE**2, distance, result.converged]


def compared(models: list[Model], name: str) -> dict[str, float]:
    method, options, _ = ENERGIES[name]
    runs = [errors(infer(m, method, iterations=ITERATIONS, **options), infer(m, "exact")) for m in models]
    return dict(zip([*MEASURES, "converged"], np.mean(runs, axis=0).tolist(), strict=True))


def main() -> None:
    figure, axes = plt.subplots(2, 2, figsize=(8, 6), sharex=True, sharey="row")
    rows = []
    for (kind, frustration), panels in zip(FRUSTRATIONS.items(), axes.T, strict=True):
        energy = {"field": FIELD, "frustration": frustration}
        models = [
            [generators.grid(SIDE, coupling=c, seed=s, **energy) for s in range(SEEDS)] for c in COUPLINGS
        ]
        for name, (*_, style) in ENERGIES.items():
            means = [compared(group, name) for group in models]
            rows += [
                {"couplings": kind, "strength": c, "energy": name, **m}
                for c, m in zip(COUPLINGS, means, strict=True)
            ]
            for measure, panel in zip(MEASURES, panels, strict=True):
                panel.semilogy(COUPLINGS, [mean[measure] for mean in means], style, marker=".", label=name)
        panels[0].set_title(f"{SIDE}×{SIDE} grid, {kind}")
        panels[1].set_xlabel("coupling")
    for label, panel in zip(MEASURES.values(), axes[:, 0], strict=True):
        panel.set_ylabel(label)
    axes[0, 0].legend()
    save_figure(figure, "free_energies")
    save_table(rows, "free_energies")


if __name__ == "__main__":
    main()
