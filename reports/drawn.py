"""Draw a folder of cases for `reports.scores` that no search was tuned on: a new seed gives new ones.

python -m reports.drawn FOLDER [--seed 1]
"""

import argparse
import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from messagepassing import Model, generators
from messagepassing.formats import write
from reports.tables import CASES_FILE, write_rows


def random_pairs(count: int, density: float, rng: np.random.Generator) -> list[tuple[int, int]]:
    return [pair for pair in itertools.combinations(range(count), 2) if rng.random() < density]


def dense_cut(vertices: int, seed: int = 0) -> str:
    """Max-cut with seven edges in ten, of weights from −9 to 9."""
    rng = np.random.default_rng(seed)
    lines = [f"{a + 1} {b + 1} {rng.integers(-9, 10)}" for a, b in random_pairs(vertices, 0.7, rng)]
    return "\n".join([f"{vertices} {len(lines)}", *lines])


def quadratic(variables: int, seed: int = 0) -> str:
    """A QUBO with half of its couplers, from −50 to 50, and a diagonal from −100 to 100."""
    rng = np.random.default_rng(seed)
    diagonal = [f"{v} {v} {rng.integers(-100, 101)}" for v in range(variables)]
    couplers = [f"{a} {b} {rng.integers(-50, 51)}" for a, b in random_pairs(variables, 0.5, rng)]
    return "\n".join([f"p qubo 0 {variables} {variables} {len(couplers)}", *diagonal, *couplers])


def frequencies(links: int, seed: int = 0) -> str:
    """Links of 20 frequencies, each of which pays for coming close to some of the eight before it."""
    rng, lines = np.random.default_rng(seed), []
    pairs = [(a, b) for b in range(links) for a in range(max(0, b - 8), b) if rng.random() < 0.8]
    for first, second in pairs:
        distance, cost = rng.integers(2, 9), 10 ** rng.integers(3)
        close = [(a, b) for a in range(20) for b in range(20) if abs(a - b) < distance]
        lines += [f"2 {first} {second} 0 {len(close)}", *(f"{a} {b} {cost}" for a, b in close)]
    return "\n".join([f"frequencies {links} 20 {len(pairs)} 100000000", " ".join(["20"] * links), *lines])


def independent_set(vertices: int, seed: int = 0) -> str:
    """Weighted clauses for the heaviest independent set of a graph with three edges in ten."""
    rng = np.random.default_rng(seed)
    conflicts = [f"h -{a + 1} -{b + 1} 0" for a, b in random_pairs(vertices, 0.3, rng)]
    return "\n".join([*conflicts, *(f"{rng.integers(1, 20)} {v + 1} 0" for v in range(vertices))])


def formula(variables: int, seed: int = 0) -> str:
    """Clauses of two and three literals within a window of 60 variables, all true of one assignment."""
    rng, lines = np.random.default_rng(seed), []
    truth, window = rng.choice([-1, 1], variables), min(60, variables)
    for length in rng.choice([2, 3], 2 * variables, p=[0.3, 0.7]):
        scope = rng.integers(variables - window + 1) + rng.permutation(window)[:length]
        signs = np.append(truth[scope[0]], rng.choice([-1, 1], length - 1))
        lines.append(" ".join(map(str, [*(signs * (scope + 1)), 0])))
    return "\n".join([f"p cnf {variables} {len(lines)}", *lines])


def with_zeros(variables: int, seed: int = 0) -> Model:
    """As many tables on three three-state variables, four entries in ten of which are zero."""
    return generators.random_factor_graph(variables, variables, states=3, zeros=0.4, seed=seed)


def save(model: Model | str, path: Path) -> None:
    """A model, or the text of its file."""
    if isinstance(model, str):
        path.write_text(model)
    else:
        write(model, path)


class Family(NamedTuple):
    task: str
    name: str
    generator: Callable[..., Model | str]
    sizes: tuple[int, int]
    suffix: str = "npz"


FAMILIES = (
    Family("map", "cut", dense_cut, (70, 100), "mc"),
    Family("map", "qubo", quadratic, (100, 140), "qubo"),
    Family("map", "frequencies", frequencies, (16, 28), "wcsp"),
    Family("map", "independent", independent_set, (70, 120), "wcnf"),
    Family("map", "glass", partial(generators.spin_glass, field=0.1), (40, 70)),
    Family("map", "potts", partial(generators.potts, states=4, frustration=0.5, field=0.3), (20, 40)),
    Family("map", "zeros", with_zeros, (60, 100)),
    Family("pr", "formula", formula, (120, 300), "cnf"),
    Family("pr", "glass", generators.spin_glass, (20, 25)),
    Family("pr", "zeros", with_zeros, (45, 65)),
    Family("mar", "glass", generators.spin_glass, (18, 22)),
    Family("mmap", "glass", generators.spin_glass, (14, 20)),
    Family("mmap", "zeros", with_zeros, (35, 50)),
)


def draw(family: Family, size: int, seed: int, folder: Path) -> dict[str, str]:
    """Write one case, and return its row. A query is a random half of the variables."""
    name, query = f"{family.task}-{family.name}-{size}", ""
    model = family.generator(size, seed=seed)
    save(model, folder / f"{name}.{family.suffix}")
    if family.task == "mmap":
        count, query = len(model.cardinalities), f"{name}.query"
        half = sorted(np.random.default_rng(seed).permutation(count)[: count // 2])
        (folder / query).write_text(" ".join(map(str, [len(half), *half])))
    return {"model": f"{name}.{family.suffix}", "task": family.task, "query": query}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(parents=True)
    rows = [draw(family, size, arguments.seed, folder) for family in FAMILIES for size in family.sizes]
    write_rows(rows, folder / CASES_FILE, "\t")


if __name__ == "__main__":
    main()
