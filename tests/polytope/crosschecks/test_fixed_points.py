import itertools
import math

import numpy as np
import pytest
from scipy.special import softmax

from messagepassing import InputError, Model, generators, infer
from polytope import certify_fixed_point, relax
from tests import reference

SPINS = np.array([[1.0, -1.0], [-1.0, 1.0]])


def ferromagnet(coupling, side=3):
    """A torus without fields. BP's symmetric fixed point is stable while 3 tanh J < 1."""
    cells = np.arange(side * side).reshape(side, side)
    edges = [np.column_stack([cells.ravel(), np.roll(cells, 1, axis).ravel()]) for axis in (0, 1)]
    return Model.from_tables([2] * side**2, [(np.vstack(edges), coupling * SPINS)], log=True)


def exact_tables(model):
    """For each factor, with its axes in the order of its scope."""
    joint = np.exp(reference.joint(model) - reference.value(model))
    return [np.einsum(joint, range(joint.ndim), factor.scope) for factor in model.factors]


@pytest.mark.parametrize("side", [3, 7])
@pytest.mark.parametrize(("coupling", "verdict"), [(0.34, "global optimum"), (0.35, "saddle")])
def test_the_symmetric_point_turns_into_a_saddle_where_contraction_ends(coupling, verdict, side):
    point = certify_fixed_point(ferromagnet(coupling, side), np.full((side**2, 2), 0.5))
    assert point.verdict == verdict
    assert point.contraction == pytest.approx(3 * math.tanh(coupling))
    assert point.unique == (verdict == "global optimum")


def test_beyond_that_the_magnetised_points_are_local_optima():
    model = ferromagnet(0.5)
    result = infer(model, "bp", messages=np.tile([1.0, 0.0], 36))
    assert certify_fixed_point(model, result).verdict == "local optimum"


@pytest.mark.parametrize(("method", "regions"), [("bp", None), ("gbp", "loops:4")])
def test_converged_beliefs_are_stationary(method, regions):
    converged, seeds = 0, reference.cases(4, 200)
    for seed in seeds:
        energy = {"coupling": 0.5, "seed": seed}
        model = (
            generators.grid(4, **energy)
            if seed % 2
            else generators.random_factor_graph(8, 7, zeros=0.1, **energy)
        )
        result = infer(model, method, **({"regions": regions} if regions else {}))
        if result.converged:
            converged, point = converged + 1, certify_fixed_point(model, result)
            assert max(point.consistency, point.stationarity) <= 1e-6
            assert point.is_fixed_point or point.excluded
            assert point.value == pytest.approx(result.log_z)
    assert converged >= 0.95 * len(seeds)


@pytest.mark.parametrize("seed", [114, 196])
def test_no_vanishing_belief_rises_at_a_maximum_on_the_boundary(seed):
    model = generators.random_factor_graph(8, 7, zeros=0.1, coupling=0.5, seed=seed)
    result = infer(model, "gbp", regions="loops:4")
    beliefs = result.beliefs.region_beliefs
    assert result.details["newton"]
    assert beliefs[beliefs > 0].min() < 1e-12
    point = certify_fixed_point(model, result)
    assert point.verdict == "local optimum"
    assert point.rise < 1e-6


def test_trw_is_the_global_optimum_of_its_own_free_energy_only():
    model = generators.grid(3, coupling=2)
    result = infer(model, "trw", evidence={0: 1})
    point = certify_fixed_point(model, result, evidence={0: 1})
    assert (point.verdict, point.concave, point.unique) == ("global optimum", True, True)
    assert abs(point.gap) < 1e-7
    assert certify_fixed_point(model, result, evidence={0: 1}, regions="bethe").verdict == "not stationary"
    other = generators.grid(3, coupling=2, seed=1)
    assert certify_fixed_point(other, result, evidence={0: 1}).verdict == "not stationary"
    with pytest.raises(InputError, match="evidence"):
        certify_fixed_point(model, result, evidence={0: 0})


def test_every_form_of_beliefs_is_read():
    rng = np.random.default_rng(0)
    model = Model.from_tables([2, 3, 2], [((1, 0), rng.random((3, 2))), ((2, 1), rng.random((2, 3)))])
    singles, tables = reference.marginals(model), exact_tables(model)
    by_scope = {(0, 1): tables[0].T, (2, 1): tables[1]}
    for beliefs in (singles, tables, singles + tables, (singles, tables), by_scope, (singles, by_scope)):
        point = certify_fixed_point(model, beliefs)
        assert (point.verdict, point.contraction) == ("global optimum", 0)
        assert point.value == pytest.approx(reference.value(model))
    assert certify_fixed_point(model, ([np.roll(s, 1) for s in singles], tables)).verdict == "inconsistent"


def test_region_beliefs_are_read_by_scope():
    model = generators.grid(3, 4, coupling=0.5)
    result = infer(model, "gbp").beliefs
    layout = result.regions.layout
    tables = {
        s: layout.table(result.region_beliefs, r) for r, s in enumerate(result.regions.scopes) if len(s) == 4
    }
    assert certify_fixed_point(model, tables, regions="loops:4").is_fixed_point


def test_exact_marginals_on_a_loop_are_not_a_fixed_point():
    model = generators.grid(2, coupling=2)
    point = certify_fixed_point(model, exact_tables(model))
    assert (point.verdict, point.is_fixed_point) == ("not stationary", False)
    assert point.gap > 0


def test_a_point_near_a_vertex_that_repels_is_not_a_fixed_point():
    pairs, lean = list(itertools.combinations(range(4), 2)), np.array([0, -20.0])
    model = Model.from_tables([2] * 4, [(pairs, 0.1 * np.eye(2))], log=True)
    beliefs = [softmax(1.5 * lean)] * 4, [softmax(0.1 * np.eye(2) + lean + lean[:, None])] * 6
    point = certify_fixed_point(model, beliefs)
    assert max(point.consistency, point.stationarity) < 1e-6
    assert (point.verdict, point.is_fixed_point) == ("boundary", False)


def test_a_relaxation_is_held_against_its_own_free_energy():
    model = generators.grid(3, coupling=0.5)
    assert certify_fixed_point(model, relax(model, "trw"), tolerance=1e-4).verdict == "global optimum"


def test_certainty_is_not_mistaken_for_stationarity():
    assert certify_fixed_point(ferromagnet(0.5), [[1.0, 0.0]] * 9).verdict == "boundary"
    assert certify_fixed_point(generators.tree(4), [[1.0, 0.0]] * 4).verdict == "not stationary"


@pytest.mark.parametrize(
    ("beliefs", "reason"),
    [
        (None, "must be a result"),
        ([[0.5, 0.5]], "do not fit"),
        ({(0, 1): np.eye(3)}, r"shape \(3, 3\), not \(2, 2\)"),
        ({0: [np.nan, 1]}, "finite"),
        ({7: [0, 1]}, "no variable 7"),
        ({(0, 0): np.eye(2)}, "twice"),
        ({0: [0.5, 0.5]}, r"no table on the variables \(1,\)"),
        ({(0, 1): [[0, 1], [0, 0]], (1, 0): [[0, 1], [0, 0]]}, "disagree"),
    ],
)
def test_bad_beliefs_are_refused(beliefs, reason):
    with pytest.raises(InputError, match=reason):
        certify_fixed_point(generators.chain(3), beliefs)
