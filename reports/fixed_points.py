"""How often, how tightly and how fast `certify_fixed_point` proves a fixed point."""

import argparse
import itertools
from collections.abc import Iterator

import numpy as np

import polytope
from messagepassing import Inference, Model, generators, infer
from reports.measuring import timed
from reports.tables import markdown_row, save_table

WANTED = 1e-6
SIDES = (5, 10, 20)
FAMILIES = [  # states, coupling, field, share of zeros
    *((2, coupling, field, 0.0) for coupling in (0.5, 1.0, 2.0) for field in (0.1, 1.0)),
    *((2, coupling, 1.0, zeros) for coupling in (1.0, 2.0) for zeros in (0.05, 0.2)),
    (3, 2.0, 1.0, 0.0),
    (3, 1.0, 1.0, 0.2),
]


def with_zeros(model: Model, share: float, seed: int) -> Model:
    """With that share of the couplings' entries made zeros, sparing one random assignment."""
    rng, layout = np.random.default_rng(seed), model.layout
    is_zero = (rng.random(layout.entry_count) < share) & (layout.arities[layout.entry_factors] > 1)
    is_zero[layout.selected_entries(rng.integers(model.cardinalities))] = False
    return Model(layout, np.where(is_zero, -np.inf, model.log_entries), True)


def measured(model: Model, method: str, **labels: object) -> Iterator[dict[str, object]]:
    """A row for the whole result of a converged run, and one for its marginals alone."""
    result = infer(model, method)
    if not result.converged:
        return
    regions = getattr(result.beliefs, "regions", None)
    forms: dict[str, Inference | list] = {"result": result, "marginals": list(result.marginals or ())}
    for form, beliefs in forms.items():
        given_regions = None if form == "result" else regions
        seconds, point = timed(polytope.certify_fixed_point, model, beliefs, regions=given_regions)
        radius, check_seconds, megabytes = None, 0.0, 0.0
        if point.certificate:
            check_seconds, verdict = timed(polytope.check, model, point.certificate)
            radius, megabytes = verdict.radius, len(point.certificate.to_bytes()) / 1e6
        yield {
            "method": method,
            **labels,
            "form": form,
            "radius": np.inf if radius is None else radius,
            "unique": point.unique,
            "seconds": seconds,
            "check_seconds": check_seconds,
            "infer_seconds": result.seconds,
            "megabytes": megabytes,
        }


def grids(method: str, sides: tuple[int, ...], seeds: range) -> Iterator[dict[str, object]]:
    for side, (states, coupling, field, zeros), seed in itertools.product(sides, FAMILIES, seeds):
        grid = generators.grid(side, states=states, coupling=coupling, field=field, seed=seed)
        labels = {"side": side, "states": states, "coupling": coupling, "field": field, "zeros": zeros}
        yield from measured(with_zeros(grid, zeros, seed), method, **labels, seed=seed)


def summary(rows: list[dict]) -> Iterator[str]:
    for (method, side), group in itertools.groupby(rows, lambda row: (row["method"], row["side"])):
        runs = list(group)
        for form in ("result", "marginals"):
            columns = {key: np.array([row[key] for row in runs if row["form"] == form]) for key in runs[0]}
            radii, seconds = columns["radius"], columns["seconds"]
            figures = [
                f"{(radii < WANTED).sum()} of {len(radii)}",
                f"{np.median(radii):.0e}",
                f"{np.median(seconds):.2f}, {seconds.max():.2f}",
                f"{columns['check_seconds'].max():.2f}",
                f"{columns['megabytes'].max():.2f}",
            ]
            yield markdown_row([method, f"{side}×{side}", form, *figures])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(100, 103), metavar=("FIRST", "END"))
    seeds = range(*parser.parse_args().seeds)
    for method in ("bp", "trw"):  # loads the kernels and the solvers
        list(measured(generators.grid(3), method))
    rows = [*grids("bp", SIDES, seeds), *grids("trw", (10,), seeds[:1]), *grids("gbp", (5,), seeds[:1])]
    labels = {"side": 300, "states": 2, "coupling": 0.3, "field": 1.0, "zeros": 0.0, "seed": 0}
    rows += measured(generators.grid(300, coupling=0.3), "bp", **labels)
    save_table(rows, "fixed_points")
    print(*summary(rows), sep="\n")


if __name__ == "__main__":
    main()
