"""Parabolas and counts hold the exact sum, and are tight where they should be."""

import math

import numpy as np
import pytest
from flint import arb, ctx

import polytope
from messagepassing import Budget, Model
from messagepassing.quadratic import quadratic_model
from polytope.proof.derivation import Rejected
from polytope.proof.questions import Question
from polytope.proof.rules.alike import count_alike
from polytope.proof.rules.parabolas import above, below, parabolas_above, parabolas_below
from polytope.proof.rules.ratio_walks import chain_ratios, localise_ratios
from polytope.proof.rules.splits import meet
from polytope.proof.spins import spin_form, suits_spins
from polytope.proof.verdict import conclude, pose
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.partition.dense import alike_groups, bound_dense
from polytope.provers.presolve import tidy
from tests import reference
from tests.polytope.proof import recipes, recipes_spins, recipes_sums
from tests.polytope.proof.test_ratio_walks import binary_model

MARGINALS = Question("mar")


def all_pairs(count):
    return np.column_stack(np.triu_indices(count, 1))


def sherrington_kirkpatrick(count, beta):
    pairs = all_pairs(count)
    couplings = beta * np.random.default_rng(0).normal(size=len(pairs)) / math.sqrt(count)
    return quadratic_model(count, (-1, 1), pairs, couplings)


def assert_all_true(model, root, *bounds):
    recipes.assert_true(model, conclude(model, MARGINALS, meet(root, *bounds).interval))


def clique_with_zeros(rng):
    """Many zeros that force some variables, and at times others that stay."""
    count = rng.integers(3, 7)
    own, pairs = rng.uniform(0.1, 3, (count, 2)), all_pairs(count)
    joint = rng.uniform(0.1, 3, (len(pairs), 2, 2))
    for variable in rng.permutation(count)[: rng.integers(1, count - 1)]:
        joint[pairs[:, 0] == variable, 0, :] = joint[pairs[:, 1] == variable, :, 0] = 0
    joint[rng.random(joint.shape) < rng.choice([0, 0, 0.05, 0.3])] = 0
    return Model.from_tables([2] * count, [(np.arange(count)[:, None], own), (pairs, joint)])


def test_any_arguments_are_true():
    for seed in reference.cases(40, 2000):
        rng = np.random.default_rng(seed)
        root = pose(model := binary_model(rng), MARGINALS, Budget())
        assert_all_true(model, root, recipes_spins.on_spins(root, rng))


def test_zeros_are_refused_and_what_they_leave_is_bounded_truly():
    seeds, suited = reference.cases(30, 2000), 0
    for seed in seeds:
        rng = np.random.default_rng(seed)
        root = pose(model := clique_with_zeros(rng), MARGINALS, Budget())
        order = np.arange(root.layout.variable_count)
        for rule in (parabolas_above, parabolas_below):
            with pytest.raises(Rejected):
                rule(root, order, order + 1.0)
        with pytest.raises(Rejected):
            count_alike(root, order)

        rest = tidy(root)
        bounds = [recipes_spins.on_spins(rest, rng)]
        if suits_spins(rest):
            suited += 1
            count, threshold = rest.layout.variable_count, 10 ** rng.uniform(-3, 0)
            bounds.append(localise_ratios(rest, np.arange(count), threshold))
            bounds.append(chain_ratios(rest, rng.integers(2, size=count), threshold))
        assert_all_true(model, root, *bounds)
    assert suited > len(seeds) / 2


def test_the_provers_own_arguments_are_true(monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_DENSITY", 0)
    for seed in reference.cases(8, 200):
        model = (binary_model, clique_with_zeros)[seed % 2](np.random.default_rng(seed))
        ledger = Ledger(root := pose(model, MARGINALS, Budget()))
        bound_dense(ledger, tidy(root), Budget())
        assert_all_true(model, root, ledger.best())


def test_parabolas_are_checked_though_the_problems_own_time_is_over():
    root = pose(sherrington_kirkpatrick(14, 1), Question("pr"), Budget())
    (over := Budget()).stop()
    bound_dense(ledger := Ledger(root), root.under(over), Budget())
    assert ledger.upper_label == "a parabola for each spin"


def test_each_parabola_is_on_its_side_of_ln_2_cosh():
    def gap(parabola, field):
        a, b, c, t = map(arb, map(float, (*parabola, field)))
        return (2 * t.cosh()).log() - (a * t * t / 2 + b * t + c)

    with ctx.workprec(300):
        for seed in reference.cases(100, 5000):
            rng = np.random.default_rng(seed)
            tangent, centre, spread = rng.choice([-1, 1], 3) * 10 ** rng.uniform(-3, 2, 3)
            centre = rng.choice([centre, tangent])
            fields = centre + spread * np.linspace(-1, 1, 9)
            upper, lower = above(abs(tangent), fields), below(tangent, np.array([spread, centre]))
            assert all(gap(upper, field) < 0 for field in (tangent, 0, *fields))
            assert all(gap(lower, field) > 0 for field in (tangent, *fields))


def test_parabolas_are_exact_to_second_order():
    model = sherrington_kirkpatrick(14, 0.1)
    ledger, value = Ledger(pose(model, Question("pr"), Budget())), reference.value(model)
    bound_dense(ledger, ledger.problem, Budget())
    assert ledger.lower <= value <= ledger.upper
    assert ledger.width < 0.05 * (value - 14 * math.log(2))


def test_like_variables_are_found_and_counted_exactly():
    for seed in reference.cases(8, 500):
        rng = np.random.default_rng(seed)
        kinds = rng.integers(3, size=6)
        own, between = rng.uniform(0.1, 3, (3, 2)), rng.uniform(0.1, 3, (3, 3, 2, 2))
        between, pairs = between * between.transpose(1, 0, 3, 2), all_pairs(6)
        tables = [(np.arange(6)[:, None], own[kinds]), (pairs, between[*kinds[pairs.T]])]
        root = pose(model := Model.from_tables([2] * 6, tables), MARGINALS, Budget())
        groups = alike_groups(spin_form(root))
        assert np.array_equal(groups[:, None] == groups, kinds[:, None] == kinds)
        bound = meet(root, recipes_sums.contracted(count_alike(root, groups), rng))
        recipes.assert_true(model, verdict := conclude(model, MARGINALS, bound.interval))
        assert verdict.status == "solved"


def test_solve_closes_the_curie_weiss_model():
    count, pairs = 80, all_pairs(80)
    model = quadratic_model(count, (-1, 1), pairs, np.full(len(pairs), 0.015), linear=np.full(count, 0.01))
    totals = [2 * ones - count for ones in range(count + 1)]
    weights = [
        math.comb(count, k) * math.exp(0.01 * m + 0.0075 * (m * m - count)) for k, m in enumerate(totals)
    ]
    solution = polytope.solve(model, "mar")
    assert polytope.check(model, solution.certificate).status == "solved"
    assert solution.upper == pytest.approx(math.log(sum(weights)))
    assert solution.marginal(3).upper[1] == pytest.approx(
        np.average(range(count + 1), weights=weights) / count
    )


def test_a_strong_dense_model_of_three_states_gets_the_log_determinant():
    pairs = all_pairs(8)
    model = Model.from_tables([3] * 8, [(pairs, -8 * np.eye(3))], log=True)
    ledger = Ledger(pose(model, Question("pr"), Budget()))
    bound_dense(ledger, ledger.problem, Budget())
    assert ledger.upper_label == "the log-determinant relaxation"
    assert ledger.upper >= reference.value(model)


@pytest.mark.parametrize(
    ("order", "tangents"),
    [([0, 0], [1, 1]), ([0], [1]), ([0, 1], [1, 0]), ([0, 1], [1]), ([1, 0], [1, 1e30])],
)
def test_bad_orders_and_tangents_are_rejected(order, tangents):
    with pytest.raises(Rejected):
        parabolas_above(pose(sherrington_kirkpatrick(2, 1), MARGINALS, Budget()), order, tangents)


def test_fields_that_overflow_are_rejected():
    root = pose(sherrington_kirkpatrick(30, 100), MARGINALS, Budget())
    with pytest.raises(Rejected):
        parabolas_above(root, np.arange(30), np.full(30, 0.01))
