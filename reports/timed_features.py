"""What `reports.timings` times beside the plain commands: each feature, on a seeded model of its own kind."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import polytope
from messagepassing import Model, from_image, generators, sample
from messagepassing.factors import NoisyOr, Parity
from messagepassing.formats import read
from reports.drawn import dense_cut, formula, frequencies, save

LIMITS = {"time_limit": 3, "memory": "1GB"}


class Job(NamedTuple):
    command: str
    arguments: tuple[Path, ...]  # after the model
    options: Mapping[str, Any]


Inputs = Callable[[Path, Path], dict[str, Any]]  # writes further files for a model, and names them as options


class Feature(NamedTuple):
    generator: Callable[[int], Model | str]  # a model, or the text of its file
    parameters: tuple[int, int, int]  # tiny, usual and large
    command: str
    options: Mapping[str, Any]
    suffix: str = "npz"
    inputs: Inputs = lambda model, folder: {}

    def prepared(self, size: int, folder: Path) -> tuple[Path, Job]:
        path = folder / f"model.{self.suffix}"
        save(self.generator(self.parameters[size]), path)
        return path, Job(self.command, (), {**LIMITS, **self.options, **self.inputs(path, folder)})


def strip(length: int) -> Model:
    return generators.grid(length, 5, states=3, tables="random")


def weak_grid(side: int) -> Model:
    return generators.spin_glass(side, coupling=0.2, field=0.4, seed=5)


def image(side: int) -> Model:
    """Noisy stripes with 8 labels, under a truncated linear cost."""
    labels = np.arange(8)
    stripes = np.add.outer(np.arange(side) // 11, np.arange(side) // 17) % len(labels)
    seen = stripes + np.random.default_rng(1).normal(0, 1, stripes.shape)
    distances = np.abs(np.subtract.outer(labels, labels))
    return from_image(-np.minimum((seen[..., None] - labels) ** 2 / 2, 4), -np.minimum(distances, 2.0))


def noisy_word(bits: int) -> Model:
    """The zero word of a code with checks on six bits, heard through Gaussian noise."""
    rng = np.random.default_rng(2)
    checks = [Parity(scope.tolist()) for _ in range(3) for scope in rng.permutation(bits).reshape(-1, 6)]
    heard = rng.normal(1, 0.6, bits)
    channel = [([bit], np.array([0.0, -2 * value / 0.36])) for bit, value in enumerate(heard)]
    return Model.from_tables([2] * bits, [*channel, *checks], log=True)


def diagnosis(causes: int) -> Model:
    """Four findings, each a noisy-OR of half of the causes."""
    rng = np.random.default_rng(3)
    priors = [([cause], np.array([0.99, 0.01])) for cause in range(causes)]
    parents = [rng.permutation(causes)[: causes // 2].tolist() for _ in range(4)]
    gates = [
        NoisyOr(some, causes + k, rng.uniform(0.2, 0.9, len(some)), 0.01) for k, some in enumerate(parents)
    ]
    return Model.from_tables([2] * (causes + 4), [*priors, *gates])


def cases(model: Path, folder: Path) -> dict[str, Any]:
    """A thousand cases that each observe every third variable."""
    states = sample(read(model), 1000, seed=7)[:, ::3]
    header = ",".join(str(3 * column) for column in range(states.shape[1]))
    np.savetxt(folder / "cases.csv", states, "%d", ",", header=header, comments="")
    return {"rows": folder / "cases.csv"}


def few_variables(model: Path, folder: Path) -> dict[str, Any]:
    (folder / "query").write_text("2 0 3")
    return {"query": folder / "query"}


def open_proof(model: Path, folder: Path) -> dict[str, Any]:
    polytope.solve(model, time_limit=1, certificate=folder / "proof")
    return {"resume": folder / "proof"}


STRIPS = (2, 40, 400)
FEATURES = {
    "dense max-cut": Feature(dense_cut, (8, 70, 220), "solve", {}, "mc"),
    "resume": Feature(dense_cut, (8, 70, 220), "solve", {}, "mc", open_proof),
    "cost network": Feature(frequencies, (4, 20, 200), "solve", {}, "wcsp"),
    "model count": Feature(formula, (8, 300, 3000), "solve", {"task": "pr"}, "cnf"),
    "weak grid, marginals": Feature(weak_grid, (3, 60, 190), "solve", {"task": "mar", "gap": 0.02}),
    "image": Feature(image, (4, 150, 475), "solve", {}),
    "code": Feature(noisy_word, (12, 1200, 12_000), "solve", {}),
    "noisy-OR": Feature(diagnosis, (6, 200, 2000), "solve", {"task": "mar"}),
    "top 5": Feature(strip, STRIPS, "solve", {"top": 5}),
    "two marginals": Feature(strip, STRIPS, "solve", {"task": "mar"}, inputs=few_variables),
    "factor marginals": Feature(strip, STRIPS, "solve", {"task": "mar", "factor_marginals": True}),
    "likelihood": Feature(strip, STRIPS, "solve", {"task": "pr", "likelihood": {0: [0.7, 0.2, 0.1]}}),
    "1,000 rows": Feature(strip, (2, 10, 100), "solve", {"task": "pr"}, inputs=cases),
    "1,000 samples": Feature(strip, STRIPS, "sample", {"count": 1000}),
    "relax cycle": Feature(generators.spin_glass, (3, 20, 63), "relax", {"relaxation": "cycle"}),
    "relax sherali-adams:3": Feature(
        generators.complete, (4, 10, 21), "relax", {"relaxation": "sherali-adams:3"}
    ),
    "relax sdp": Feature(generators.complete, (4, 30, 95), "relax", {"relaxation": "sdp"}),
    "relax log-det": Feature(generators.complete, (4, 30, 95), "relax", {"relaxation": "log-det"}),
}
