import numpy as np
import pytest

from messagepassing import InputError, generators
from tests import reference


def edges(model):
    return sorted(tuple(sorted(factor.scope)) for factor in model.factors if len(factor.scope) == 2)


def couplings(model):
    return np.array([factor.log_table[0, 0] for factor in model.factors if len(factor.scope) == 2])


def test_graphs():
    assert edges(generators.grid(2, 3)) == [(0, 1), (0, 3), (1, 2), (1, 4), (2, 5), (3, 4), (4, 5)]
    assert edges(generators.grid(2, periodic=True)) == edges(generators.grid(2))
    assert np.bincount(np.ravel(edges(generators.spin_glass(3, 4, periodic=True)))).tolist() == [4] * 12
    assert (
        edges(generators.chain(3, periodic=True)) == edges(generators.complete(3)) == [(0, 1), (0, 2), (1, 2)]
    )
    assert sorted(child for _, child in edges(generators.tree(30))) == list(range(1, 30))
    assert generators.chain(0).layout.variable_count == 0


def test_the_ising_energy():
    model = generators.chain(2, coupling=0.7, field=0, frustration=0, distribution="constant")
    np.testing.assert_allclose(reference.joint(model), [[0.7, -0.7], [-0.7, 0.7]])
    assert (couplings(generators.potts(4)) > 0).all()
    assert (couplings(generators.grid(30, frustration=0.2)) < 0).mean() == pytest.approx(0.2, abs=0.03)
    assert couplings(generators.spin_glass(30, coupling=3)).std() == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize("family", [generators.grid, generators.tree, generators.complete, generators.potts])
def test_the_seed_decides(family):
    assert family(4, seed=1).digest == family(4, seed=1).digest != family(4, seed=2).digest


@pytest.mark.parametrize("arity", [0, 1, 4])
def test_random_factor_graphs_stay_feasible(arity):
    model = generators.random_factor_graph(4, 30, arity=arity, states=3, zeros=1)
    assert np.isfinite(reference.joint(model)).sum() == (1 if arity else 81)


@pytest.mark.parametrize(
    "build",
    [
        lambda: generators.grid(-1),
        lambda: generators.grid(10**6),
        lambda: generators.complete(10**6),
        lambda: generators.chain(3, frustration=2),
        lambda: generators.chain(3, distribution="cauchy"),
        lambda: generators.random_factor_graph(2, 1, arity=3),
        lambda: generators.grid(2.5),
        lambda: generators.grid(3, periodic="no"),
        lambda: generators.tree("3"),
        lambda: generators.complete(3, coupling=None),
        lambda: generators.chain(3, seed=0.5),
        lambda: generators.chain(3, distribution=["normal"]),
        lambda: generators.random_factor_graph(4, 2, states=2.0),
        lambda: generators.on_graph(6, [[0, 1, 2], [3, 4, 5]]),
        lambda: generators.on_graph(3, [[0, 1], [2]]),
    ],
)
def test_bad_arguments(build):
    with pytest.raises(InputError):
        build()
