from pathlib import Path

import pytest

import messagepassing
import polytope
from messagepassing import Model, generators

SPRINKLER = Path(__file__).parents[3] / "examples/sprinkler.bif"
HOSTILE = ["<b>x</b>", "</svg><script>alert(1)</script>", r"$\broken{$", "=1+1"]
TRIANGLE = Model.from_tables(
    [2] * 4,
    [([[0, 1], [0, 2], [1, 2]], [[0, 1], [1, 0]]), ([3], [0, 0.5])],
    log=True,
    variable_names=HOSTILE,
    state_names=[["<i>off", "on"]] * 4,
)
CONTRADICTION = "MARKOV 2 2 2 2 1 0 2 0 1 2 1 0 4 0 0 1 1"


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    chain, infeasible = folder / "it's a <chain> #1.lg", folder / "=1+1.uai"
    messagepassing.write(generators.chain(3), chain)
    infeasible.write_text(CONTRADICTION)
    return polytope.report([TRIANGLE, chain, infeasible], folder / "out", time_limit=600)


@pytest.fixture(scope="session")
def sprinkler(tmp_path_factory):
    return polytope.report(SPRINKLER, tmp_path_factory.mktemp("sprinkler"), time_limit=600)
