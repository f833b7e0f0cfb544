"""Denoising and stereo against α-expansion. It needs Linux, scikit-image and PyMaxflow."""

import multiprocessing
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from skimage import data

import messagepassing
import polytope
from messagepassing import Budget
from messagepassing.arrays import Floats
from messagepassing.fields.field import field_of
from messagepassing.fields.sum_product import FieldPropagation
from messagepassing.fields.wiring import Strips, wiring_of
from reports.measuring import peak_kilobytes, timed
from reports.tables import save_table

LABELS = np.arange(16)
DISTANCES = abs(LABELS[:, None] - LABELS)
NEAR = 1e-3  # the relative gap that counts as within 0.1%
REPEATS = 3


def denoising(side: int) -> tuple[Floats, Floats, Floats]:
    """The image, the unary costs and the edge costs. A large image repeats the photograph."""
    clean = data.camera()[60:360, 100:400] if side == 300 else np.tile(data.camera(), (2, 2))[:side, :side]
    seen = clean / 255 * 15 + np.random.default_rng(0).normal(0, 1.5, clean.shape)
    return seen, np.minimum((seen[:, :, None] - LABELS) ** 2 / 4.5, 6), 0.8 * np.minimum(DISTANCES, 3)


def stereo() -> tuple[Floats, Floats, Floats]:
    left, right = (
        image[:500, :740].reshape(125, 4, 185, 4, 3).mean(axis=(1, 3))
        for image in data.stereo_motorcycle()[:2]
    )
    differences = [abs(left - np.roll(right, shift, axis=1)).mean(axis=2) for shift in LABELS]
    return left / 255, np.minimum(np.stack(differences, axis=-1), 20) / 4, 2.5 * np.minimum(DISTANCES, 2)


def workload(side: int | None) -> tuple[Floats, Floats, Floats]:
    return denoising(side) if side else stereo()


def near(side: int | None, with_peer: bool) -> dict[str, Any]:
    """Build the model and prove it within 0.1%, with the kernels loaded."""
    _, unary, table = workload(side)
    polytope.solve(messagepassing.from_image(-unary[:40, :40], -table), time_limit=1)
    ours, theirs, peaks = [], [], []
    for _ in range(REPEATS):
        began = time.perf_counter()
        model = messagepassing.from_image(-unary, -table)
        solution = polytope.solve(model, until=lambda now: now.upper - now.lower <= NEAR * abs(now.upper))
        ours.append(time.perf_counter() - began)
        peaks.append(peak_kilobytes() // 1000)
        near_cost = -solution.lower
        del model, solution
        if with_peer:
            from maxflow import fastmin

            seconds, labels = timed(fastmin.aexpansion_grid, unary, table)
            theirs.append(seconds)
    row: dict[str, Any] = {
        "near_seconds": min(ours),
        "first_seconds": ours[0],
        "near_cost": near_cost,
        "near_megabytes": peaks[0],
    }
    if with_peer:
        cost = float(fastmin.energy_of_grid_labeling(unary, table, labels))
        row |= {"expansion_seconds": min(theirs), "expansion_cost": cost, "ratio": min(ours) / min(theirs)}
    return row


def outright(side: int | None) -> tuple[dict[str, Any], np.ndarray]:
    """Build, solve, write the certificate and check it, from a cold start."""
    _, unary, table = workload(side)
    began = time.perf_counter()
    model = messagepassing.from_image(-unary, -table)
    with tempfile.TemporaryDirectory() as folder:
        polytope.solve(model, certificate=Path(folder, "proof"))
        verdict = polytope.check(model, Path(folder, "proof"))
    seconds, megabytes = time.perf_counter() - began, peak_kilobytes() // 1000
    row = {"status": verdict.status, "cost": -verdict.lower, "seconds": seconds, "megabytes": megabytes}
    return row, np.reshape(verdict.assignment, unary.shape[:2])


def bp_sweep(side: int | None) -> dict[str, float]:
    """The seconds of a backward and a forward pass of BP, on one core and on two."""
    _, unary, table = workload(side)
    field = field_of(messagepassing.from_image(-unary, -table), np.full(unary[..., 0].size, -1))
    strips = Strips(field)
    engine = FieldPropagation(field, strips, wiring_of(field, strips), Budget())
    sweeps = {f"bp_seconds_{threads}": partial(engine.sweep, Budget(threads=threads)) for threads in (1, 2)}
    return {name: min(timeit.repeat(sweep, number=1, repeat=REPEATS)) for name, sweep in sweeps.items()}


def main() -> None:
    rows, pictures = [], []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        for side in (300, None, 550, 1000):
            name = f"denoising {side}" if side else "stereo"
            is_small = side in (300, None)
            row = {"workload": name} | fresh.submit(near, side, is_small).result()
            if is_small:
                figures, labels = fresh.submit(outright, side).result()
                row |= figures | fresh.submit(bp_sweep, side).result()
                pictures += [workload(side)[0], labels]
            print(row, flush=True)
            rows.append(row)
    save(rows, pictures)


def save(rows: list[dict[str, Any]], pictures: list[np.ndarray]) -> None:
    from reports.figures import plt, save_figure  # after the runs, whose memory it would add to

    save_table(rows, "images")
    figure, axes = plt.subplots(1, 4, figsize=(12, 2.8), width_ratios=[1, 1, 1.48, 1.48])
    panels = {"Noisy": "gray", "Restored": "gray", "Left image": "gray", "Disparity": "viridis"}
    for place, picture, (title, colours) in zip(axes, pictures, panels.items(), strict=True):
        place.imshow(picture, cmap=colours, vmin=0, vmax=15, interpolation="nearest")
        place.set_title(title)
        place.set_axis_off()
    save_figure(figure, "images")


if __name__ == "__main__":
    main()
