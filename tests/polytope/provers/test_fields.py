"""`solve` and `infer` on shared tables, against the same models written out."""

import math

import numba
import numpy as np
import pytest

import polytope
from messagepassing import Budget, InputError, Model, Stop, from_image, generators, read, write
from messagepassing.fields import exponentials, lanes, wiring
from messagepassing.fields.descent import FieldDescent
from messagepassing.fields.field import field_of
from messagepassing.fields.moves import expansion_moves
from polytope.provers import tuning
from tests import reference
from tests.polytope.proof.test_fields import random_field
from tests.proving import rechecked


@pytest.fixture(autouse=True)
def _every_field_is_large(monkeypatch):
    monkeypatch.setattr("messagepassing.fields.field.LARGE_ENTRIES", 0)
    monkeypatch.setattr("messagepassing.fields.field.MOST_PADDING", math.inf)
    monkeypatch.setattr(tuning, "FIELD_SUM_ENTRIES", 0)


def written_out(model):
    return Model(model.layout, model.entries, model.is_log)


def rules_of(solution):
    return {line.rule for line in solution.certificate.steps}


def noisy_image(shape, labels, reach, seed=0, scaled=False):
    rng, states = np.random.default_rng(seed), np.arange(labels)
    image = np.indices(shape).sum(axis=0) // 5 * 3 % labels + rng.normal(0, 1.5, shape)
    scales = [rng.uniform(0.5, 1.5, np.diff(image, axis=axis).shape) for axis in (0, 1)] if scaled else None
    table = -0.8 * np.minimum(abs(states[:, None] - states), reach)
    return from_image(-np.minimum((image[..., None] - states) ** 2 / 4.5, 6), table, scales)


@pytest.mark.parametrize("seed", reference.cases(12, 500))
@pytest.mark.parametrize("task", ["map", "pr", "mar"])
def test_every_task_agrees_with_enumeration(task, seed):
    model, evidence = random_field(np.random.default_rng(seed))
    solution = polytope.solve(model, task, evidence=evidence)
    verdict = rechecked(model, solution.certificate)
    truth = reference.value(model, range(len(model.cardinalities)) if task == "map" else (), evidence)
    assert solution.certificate.model != model.digest
    assert (verdict.lower, verdict.upper) == (solution.lower, solution.upper)
    assert solution.status == ("solved" if truth > -math.inf else "infeasible")
    assert solution.lower - 1e-9 <= truth <= solution.upper + 1e-9
    if task == "map" and truth > -math.inf:
        assert reference.joint(model, evidence)[solution.assignment] == pytest.approx(truth, abs=1e-5)
    if task == "mar" and truth > -math.inf:
        exact = np.concatenate(reference.marginals(model, evidence))
        assert np.concatenate(solution.marginals.estimate) == pytest.approx(exact, abs=1e-5)


def test_only_the_undecided_part_of_an_image_is_written_out(tmp_path):
    own, edges = noisy_image((40, 40), 8, 3).shared.batches
    odd_cycle = [[0, 90], [90, 800], [0, 800]], np.pad(30 - 30 * np.eye(2), (0, 6))
    model = Model.from_tables([8] * 1600, [own[:2], (edges.scopes, edges.tables[0]), odd_cycle], log=True)
    solution = polytope.solve(model, certificate=tmp_path / "proof")
    assert solution.status == "solved"
    assert rules_of(solution) & {"field_focus", "write_out"} == {"field_focus"}
    assert "entries" not in vars(model.shared)
    write(model, tmp_path / "model.npz")
    assert polytope.check(read(tmp_path / "model.npz"), tmp_path / "proof").upper == solution.upper
    assert polytope.solve(written_out(model)).lower == pytest.approx(solution.lower, abs=1e-5)


@pytest.mark.parametrize("unit", [1, 0.3])
def test_ties_do_not_keep_the_gap_open(unit):
    own, edges = noisy_image((60, 60), 8, 2).shared.batches
    model = from_image(unit * np.round(own.tables).reshape(60, 60, 8), unit * np.round(edges.tables[0] / 0.8))
    solution = polytope.solve(model)
    assert solution.status == "solved"
    assert "write_out" not in rules_of(solution)


def test_a_certificate_of_the_written_out_model_still_checks():
    model = noisy_image((4, 4), 3, 1)
    assert polytope.check(model, polytope.solve(written_out(model)).certificate).status == "solved"
    with pytest.raises(polytope.Rejected, match="another model"):
        polytope.check(noisy_image((4, 4), 3, 1, seed=1), polytope.solve(model).certificate)


@pytest.mark.parametrize("seed", reference.cases(3, 100))
def test_a_submodular_model_closes_by_one_cut(seed):
    rng = np.random.default_rng(seed)
    unary = rng.integers(-3, 4, (30, 30, 2)) if seed % 2 else rng.normal(size=(30, 30, 2))
    model = from_image(unary, [[1, -0.5], [0.25, 1]], [rng.integers(0, 3, (29, 30)), 1])
    for form in (model, written_out(model)):
        solution = polytope.solve(form, evidence={0: 1, 40: 0})
        assert (solution.status, solution.upper_from) == ("solved", "minimum cut")


def test_sums_are_bounded_without_writing_the_tables_out():
    unary, table = np.random.default_rng(0).normal(size=(6, 200, 4)), 0.2 * np.eye(4)
    model = from_image(unary, table)
    solution = polytope.solve(model, "mar", memory="3MB")
    assert rules_of(solution) == {"field_dual", "field_average", "field_localise", "meet"}
    exact = polytope.infer(written_out(model), "exact")
    assert exact.log_z - 6 < solution.lower < exact.log_z < solution.upper < exact.log_z + 6
    lows, highs, truth = map(np.array, (solution.marginals.lower, solution.marginals.upper, exact.marginals))
    assert np.all((lows <= truth) & (truth <= highs))
    assert np.mean(highs - lows) < 0.03
    assert np.array(solution.marginals.estimate) == pytest.approx(truth, abs=1e-3)


@pytest.mark.parametrize("method", ["trws", "mplp"])
@pytest.mark.parametrize(
    ("labels", "reach"), [(2, 1), (7, 3), (16, 12), (20, 1), (35, 4), (100, 99), (9, 2.5)]
)
def test_descent_is_exact_on_a_chain(method, labels, reach):
    model = noisy_image((1, 12), labels, reach, scaled=True)
    result, best = (
        polytope.infer(model, method, evidence={3: 1}),
        polytope.solve(written_out(model), evidence={3: 1}),
    )
    assert result.converged
    assert result.value == pytest.approx(best.lower, abs=1e-9)
    assert best.lower - 1e-9 <= result.dual <= best.lower + 1e-3


@pytest.mark.parametrize("seed", reference.cases(10, 300))
def test_the_dual_bounds_the_optimum_and_the_value_is_the_assignments(seed):
    model, evidence = random_field(np.random.default_rng(seed))
    joint = reference.joint(model, evidence)
    for method in ("trws", "mplp"):
        result = polytope.infer(model, method, evidence=evidence, iterations=50)
        assert result.value == pytest.approx(joint[result.assignment])
        assert result.dual >= joint.max() - 1e-9


@pytest.mark.parametrize("threads", [1, 2])
def test_strips_give_the_fixed_point_of_plain_bp(threads, monkeypatch):
    monkeypatch.setattr(wiring, "STRIP_VARIABLES", 64)
    rng = np.random.default_rng(0)
    model = from_image(
        rng.normal(size=(60, 4, 3)), rng.normal(size=(3, 3)), [rng.normal(0, 0.3, (59, 4)), 0.2]
    )
    shared, plain = (
        polytope.infer(m, "bp", evidence={5: 2}, threads=threads) for m in (model, written_out(model))
    )
    assert shared.converged
    assert shared.log_z == pytest.approx(plain.log_z, abs=1e-6)
    assert np.array(shared.marginals) == pytest.approx(np.array(plain.marginals), abs=1e-7)


@pytest.mark.parametrize("limits", [{"iterations": 1}, {"time_limit": 1e-9}])
def test_a_run_that_is_cut_off_returns_a_good_labelling(limits):
    model = noisy_image((40, 40), 8, 3)
    result, best = polytope.infer(model, "trws", **limits), polytope.infer(model, "trws")
    assert not result.converged
    assert result.value > (1.01 if "iterations" in limits else 1.1) * best.dual


def test_no_expansion_improves_on_the_moves():
    model = noisy_image((3, 3), 3, 1, scaled=True)
    field, joint = field_of(model, np.full(9, -1)), reference.joint(model)
    labels, ends = np.zeros(9, np.int64), FieldDescent(field, Budget()).wiring.ends
    for _ in range(5):
        labels = expansion_moves(field, ends, labels, Budget())
    for label in range(3):
        assert joint[np.ix_(*([own, label] for own in labels))].max() <= field.score(labels) + 1e-12


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_single_precision_does_not_limit_the_range(unit):
    unary = np.random.default_rng(0).normal(size=(10, 10, 3))
    plain, scaled = (polytope.infer(from_image(size * unary, size * np.eye(3)), "trws") for size in (1, unit))
    assert scaled.dual / unit == pytest.approx(plain.dual, rel=1e-5)


def test_a_frustrated_field_goes_to_the_general_provers():
    edges = generators.grid(8).layout.neighbour_pairs()
    model = Model.from_tables(
        [2] * 64, [(edges, np.eye(2), np.random.default_rng(0).normal(size=112))], log=True
    )
    assert polytope.solve(model).lower == pytest.approx(polytope.solve(written_out(model)).lower, abs=1e-6)


def test_what_cannot_be_written_out_is_refused_before_it_is():
    model = noisy_image((60, 60), 16, 3)
    for call in (
        lambda: polytope.solve(model, "mmap", query=[0], memory="50MB"),
        lambda: polytope.solve(model, memory="1MB"),
        lambda: polytope.infer(model, "gibbs", memory="50MB"),
        lambda: polytope.relax(model, memory="50MB"),
    ):
        with pytest.raises(InputError, match="MB"):
            call()
    assert "entries" not in vars(model.shared)


def hard_chain(kind):
    """Messages along it span thousands of nats."""
    rng, states = np.random.default_rng(0), np.arange(4)
    if kind == "strong":
        return from_image(3000 * rng.normal(size=(40, 4)), 2000 * np.eye(4))
    slopes = np.where(np.arange(400) < 200, 5, -5)[:, None]
    ascending = np.where(states[:, None] <= states, 0, -np.inf)
    return from_image(rng.normal(size=(400, 4)) + slopes * states, ascending)


@pytest.mark.parametrize("kind", ["strong", "ascending"])
def test_the_methods_are_exact_on_a_chain_beyond_the_range_of_weights(kind):
    model = hard_chain(kind)
    result, exact = polytope.infer(model, "bp"), polytope.infer(written_out(model), "exact")
    assert result.log_z == pytest.approx(exact.log_z, abs=1e-6)
    assert np.array(result.marginals) == pytest.approx(np.array(exact.marginals), abs=1e-6)
    assert polytope.infer(model, "trws").value == pytest.approx(polytope.solve(written_out(model)).lower)


@pytest.mark.parametrize("method", ["bp", "trws", "mplp"])
def test_evidence_that_the_edges_forbid_is_a_contradiction(method):
    result = polytope.infer(hard_chain("ascending"), method, evidence={0: 3, 5: 0})
    assert result.stop is Stop.CONTRADICTION


@pytest.mark.parametrize("seed", reference.cases(10, 300))
def test_bp_is_exact_on_a_chain_with_zeros(seed):
    rng = np.random.default_rng(seed)
    unary, table = (
        np.where(rng.random(shape) < 0.3, -np.inf, rng.choice([1, 900]) * rng.normal(size=shape))
        for shape in ((5, 3), (3, 3))
    )
    model = from_image(unary, table)
    result = polytope.infer(model, "bp", damping=0.3 * (seed % 2))
    assert result.log_z == pytest.approx(reference.value(model), abs=1e-5)


@pytest.mark.parametrize(
    ("unary", "message"),
    [
        ([[1, 2], [3]], "rows of equal length"),
        ([[1j, 2]], "real numbers"),
        (np.ma.masked_equal([[1, 2]], 2), "masked"),
        ([[[0, 0]], [[0, np.nan]]], r"unary\[1, 0, 1\]"),
    ],
)
def test_a_bad_image_is_refused_in_its_own_terms(unary, message):
    with pytest.raises(InputError, match=message):
        from_image(unary, np.eye(2))


@pytest.mark.parametrize("strength", [0.1, 300])
@pytest.mark.parametrize(("labels", "reach"), [(8, 1), (9, 3), (21, 7), (30, 17.5), (41, 20), (19, 99)])
def test_bp_is_exact_on_a_chain_with_a_truncated_table(labels, reach, strength):
    rng, states = np.random.default_rng(labels), np.arange(labels)
    unary = np.where(rng.random((8, labels)) < 0.2, -np.inf, 9 * strength * rng.normal(size=(8, labels)))
    table = 1 - strength * np.minimum(abs(states[:, None] - states), reach)
    model = from_image(unary, table, [[1, 1, 0.5, -0.2, 2, 0, 1]])
    result, exact = polytope.infer(model, "bp"), polytope.infer(written_out(model), "exact")
    assert result.log_z == pytest.approx(exact.log_z, rel=1e-12)
    assert np.array(result.marginals) == pytest.approx(np.array(exact.marginals), abs=1e-10)
    assert not np.array(result.marginals)[unary == -np.inf].any()


def test_the_vector_exp_and_log_agree_with_numpy():
    @numba.njit
    def both(logs, weights, again):
        for lane in range(0, len(logs), lanes.DOUBLE_LANES):
            lanes.store(weights, lane, exponentials.exp(lanes.load(logs, lane)))
            lanes.store(again, lane, exponentials.log(lanes.load(weights, lane)))

    logs = np.append([-np.inf, np.nan, -709, 0], -np.geomspace(1e-18, 707.9, 9996))
    weights, again = np.empty((2, len(logs)))
    both(logs, weights, again)
    assert weights[:4].tolist() == [0, 0, 0, 1]
    np.testing.assert_allclose(weights[3:], np.exp(logs[3:]), rtol=1e-15)
    np.testing.assert_allclose(again[3:], np.log(weights[3:]), rtol=1e-15)
