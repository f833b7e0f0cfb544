import itertools
import json
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from messagepassing import InputError, Model, generators, infer, write
from messagepassing.factors import Parity
from polytope import Rejected, certify_fixed_point, check, relax
from polytope.cli import run
from polytope.testing import assert_fixed_point
from tests import reference
from tests.polytope.testing.test_textbook_bp import textbook_bp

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


@pytest.mark.parametrize("coupling", [0.5, 2, 8])
def test_marginals_alone_get_a_small_radius(coupling):
    converged = 0
    for seed in reference.cases(2, 60):
        model = generators.grid(5, coupling=coupling, frustration=0.1 * (seed % 3), seed=seed)
        if (result := infer(model, "bp")).converged:
            converged += 1
            point = certify_fixed_point(model, [table.round(8) for table in result.marginals])
            assert point.is_fixed_point
            assert point.radius < 1e-6
            assert point.isolation > 0
    assert converged


@pytest.mark.parametrize("regions", ["loops:4", "convex:4", "junction-tree"])
def test_marginals_alone_are_enough_for_a_region_graph(regions):
    model = generators.grid(3, 4)
    point = certify_fixed_point(model, infer(model, "gbp", regions=regions).marginals, regions=regions)
    assert point.radius < 1e-6
    assert point.unique == (regions != "loops:4")
    assert check(model, point.certificate).free_energy == "region"


def test_a_point_that_repels_sweeps_is_proved_but_a_critical_one_is_not():
    uniform = [[0.5, 0.5]] * 9
    assert certify_fixed_point(ferromagnet(1.0), uniform).radius < 1e-9
    critical = certify_fixed_point(ferromagnet(math.atanh(1 / 3)), uniform)
    assert (critical.verdict, critical.radius, critical.unique) == ("stationary", None, False)


def test_the_certificate_is_about_the_factor_graph_that_was_run():
    model = Model.from_tables([2, 2], [((0, 1), SPINS), ((1, 0), SPINS), ((0,), [0, 1])], log=True)
    merged = infer(model, "bp").marginals
    ours = check(model, (point := certify_fixed_point(model, merged)).certificate)
    assert (ours.merged, ours.regions, ours.free_energy) == (True, [[0], [1], [0, 1]], "Bethe")
    assert np.array_equal(ours.beliefs, merged)

    apart = check(model, certify_fixed_point(model, textbook_bp(model)[0]).certificate)
    assert (apart.merged, apart.regions) == (False, [[0], [1], [0, 1], [0, 1]])
    assert apart.counting.tolist() == [-1, -1, 1, 1]
    assert max(ours.radius, apart.radius) < 1e-9

    forced = certify_fixed_point(model, merged, merged=False)
    assert (forced.is_fixed_point, forced.merged) == (False, False)
    assert forced.radius > 0.01
    with pytest.raises(InputError, match="merged=False"):
        certify_fixed_point(model, infer(model, "bp"), merged=False)

    question = point.certificate.question
    question = replace(question, terms=(replace(question.terms[0], merged=False),))
    with pytest.raises(Rejected, match="each of the 4 factors needs a home"):
        check(model, replace(point.certificate, question=question))


def test_the_radius_covers_factor_beliefs_and_states_that_the_evidence_rules_out():
    model = generators.chain(3)
    singles, tables = reference.marginals(model), exact_tables(model)
    tables[-1] = tables[-1] + 1e-4 * SPINS
    assert certify_fixed_point(model, (singles, tables)).radius == pytest.approx(1e-4)
    marginals = list(infer(model, "bp", evidence={0: 1}).marginals)
    marginals[0] = [1e-7, 1]
    assert certify_fixed_point(model, marginals, evidence={0: 1}).radius == 1e-7


def test_structured_factors_are_judged_on_their_chains():
    fields = [((variable,), [1, 0.2 + variable / 20]) for variable in range(14)]
    model = Model.from_tables([2] * 14, [*fields, Parity(range(12)), Parity(range(4, 14), odd=True)])
    result = infer(model, "bp")
    for beliefs in (result, result.marginals):
        assert check(model, certify_fixed_point(model, beliefs).certificate).radius < 1e-6


@pytest.mark.parametrize("counts", [[], [1], [3, 1]])
def test_models_without_couplings_are_proved(counts):
    model = Model.from_tables(counts, [])
    point = certify_fixed_point(model, [np.full(count, 1 / count) for count in counts])
    assert point.radius < 1e-11
    assert point.unique


def test_check_prints_the_radius_and_the_question(tmp_path, capsys):
    model = generators.grid(3, coupling=0.3)
    write(model, tmp_path / "grid.LG")
    certify_fixed_point(model, infer(model, "bp")).certificate.write(tmp_path / "bp.cert")
    command = ["check", str(tmp_path / "grid.LG"), str(tmp_path / "bp.cert")]
    assert run(command) == 0
    text = capsys.readouterr().out
    assert text.startswith("proved: an isolated fixed point lies within")
    assert all(words in text for words in ("Bethe", "21 regions", "only fixed point"))
    assert run([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["radius"] < 1e-6


def test_a_failed_assertion_shows_the_radius(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYTOPE_FAILURES", str(tmp_path))
    with pytest.raises(AssertionError, match=r"radius 0\.101: an exact fixed point is proved"):
        assert_fixed_point(ferromagnet(0.2), [[0.4, 0.6]] * 9)


@pytest.mark.parametrize("merged", [False, True])
def test_likelihoods_are_part_of_the_question(merged):
    factors, likelihood = [((0, 1), SPINS), ((1, 0), SPINS / 2)], {0: [1.0, math.exp(0.5)]}
    model = Model.from_tables([2, 2], factors, log=True)
    product = Model.from_tables([2, 2], [*factors, ((0,), [0, 0.5])], log=True)
    beliefs = infer(product, "bp") if merged else textbook_bp(product)[0]
    verdict = check(model, assert_fixed_point(model, beliefs, likelihood=likelihood).certificate)
    assert (verdict.merged, list(verdict.likelihood)) == (merged, [0])
    assert "likelihood" in str(verdict)
    assert verdict.radius < 1e-8 < 0.01 < certify_fixed_point(model, beliefs).radius


def test_a_deep_tree_has_one_fixed_point_however_strong_its_couplings():
    model = generators.chain(2000, coupling=5)
    point = certify_fixed_point(model, infer(model, "bp"))
    assert (point.verdict, point.concave, check(model, point.certificate).unique) == (
        "global optimum",
        True,
        True,
    )


def test_a_maximum_on_the_boundary_is_recovered_from_its_marginals_without_a_radius():
    model = generators.complete(4, coupling=2, seed=2)
    marginals = list(infer(model, "gbp", regions="loops:3").marginals)
    point = certify_fixed_point(model, marginals, regions="loops:3")
    assert (point.is_fixed_point, point.radius) == (True, None)
    marginals[0] = marginals[0] + [1e-3, -1e-3]
    with pytest.raises(InputError, match="no fixed point was found"):
        certify_fixed_point(model, marginals, regions="loops:3")


def test_a_result_brings_its_own_likelihood():
    model = generators.grid(3)
    point = certify_fixed_point(model, infer(model, "bp", likelihood={0: [0.9, 0.1]}))
    assert point.radius < 1e-6
    assert point.likelihood[0].tolist() == [0.9, 0.1]
    assert check(model, point.certificate).likelihood[0].tolist() == [0.9, 0.1]
