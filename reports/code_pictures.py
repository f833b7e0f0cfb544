"""The pictures of docs/codes.md."""

import matplotlib.pyplot as plt
import numpy as np

import polytope
from messagepassing import decode_syndrome, from_check_matrix, from_stim, infer
from reports.codes import BITS, regular_code, surface_code_errors
from reports.figures import save_figure

SWEEPS = 8


def draw_beliefs(chance: float = 0.06) -> None:
    rng = np.random.default_rng(0)
    matrix, error = regular_code(6, rng), rng.random(BITS) < chance
    model, evidence = from_check_matrix(matrix, chance), dict(enumerate(matrix @ error % 2, BITS))
    runs = (infer(model, "bp", evidence=evidence, iterations=count) for count in range(1, SWEEPS + 1))
    beliefs = np.array([np.full(BITS, chance), *(np.array(run.marginals)[:BITS, 1] for run in runs)])
    figure, panel = plt.subplots(figsize=(6.4, 3.2))
    panel.plot(beliefs[:, ~error], color="#2f6fab", alpha=0.15, linewidth=0.7)
    panel.plot(beliefs[:, error], color="#c0392b", alpha=0.6, linewidth=0.9)
    panel.set(xlabel="sweep", ylabel="belief that the bit was flipped")
    panel.set_title(f"{BITS:,} bits, of which {error.sum()} were flipped")
    save_figure(figure, "codes-beliefs")


def draw_shot() -> None:
    """The first shot in which BP's word has the syndrome, but is clearly not the most likely error."""
    dem = surface_code_errors()
    model, count = from_stim(dem), dem.num_errors
    for syndrome in dem.compile_sampler(seed=0).sample(1000)[0]:
        word, evidence = decode_syndrome(model, syndrome), dict(enumerate(syndrome.tolist(), count))
        if word.has_syndrome:
            audit = polytope.audit(model, assignment=word.bits, evidence=evidence, diagnose=False)
            if audit.error_at_least > 1:
                break
    best = polytope.solve(model, evidence=evidence)
    x, y, round_ = np.array([place for _, place in sorted(dem.get_detector_coordinates().items())]).T
    places = np.column_stack([x + 13 * round_, y])
    checks = [set(factor.scope) for factor in model.structured[: len(places)]]
    figure, panels = plt.subplots(2, figsize=(8, 3.6), sharex=True)
    answers = [
        ("BP", word.bits, audit.claimed_lower),
        ("The most likely", best.assignment[:count], best.lower),
    ]
    for panel, (name, bits, value) in zip(panels, answers, strict=True):
        panel.scatter(*places.T, s=6, color="#b8c4d0")
        panel.scatter(*places[syndrome].T, s=36, color="#c0392b", zorder=3)
        for error in np.flatnonzero(bits):
            ends = places[[error in check for check in checks]]
            centre = ends.mean(axis=0) + np.array([0.0, 0.8])
            for end in ends:
                panel.plot(*np.transpose([centre, end]), color="#173a5c", linewidth=1.2)
            panel.plot(*centre, "x", color="#173a5c", markersize=5)
        panel.set(
            aspect="equal", yticks=[], title=f"{name}: {np.sum(bits)} errors, log-probability {value:.2f}"
        )
        panel.set_xticks(5 + 13 * np.arange(6), [f"round {k}" for k in range(6)])
        panel.spines[:].set_visible(False)
    save_figure(figure, "codes-shot")


def main() -> None:
    draw_beliefs()
    draw_shot()


if __name__ == "__main__":
    main()
