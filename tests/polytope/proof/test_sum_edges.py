"""`substitute`, the walks in ratios and the rules on spins: each condition, each limit, and extreme logs."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx

from messagepassing import Budget, Model, OverBudget, generators
from polytope.proof.derivation import Rejected
from polytope.proof.questions import Question
from polytope.proof.rules import ratio_walks
from polytope.proof.rules.alike import count_alike
from polytope.proof.rules.parabolas import parabolas_above, parabolas_below, summed_in_turn
from polytope.proof.rules.ratio_walks import chain_ratios, localise_ratios, suits_ratios
from polytope.proof.rules.shifts import add_factors, shift
from polytope.proof.rules.substitution import substitute
from polytope.proof.spins import spin_form
from polytope.proof.verdict import pose
from tests import reference
from tests.polytope.proof import recipes_logic, recipes_spins, recipes_sums
from tests.polytope.proof.test_extremes import MAGNITUDES, assert_holds, exact_scores, extreme_model

MARGINALS = Question("mar")
AGREE = 1 + np.eye(2)


def posed(count, tables, question=MARGINALS, log=False):
    return pose(Model.from_tables([2] * count, tables, log=log), question, Budget())


def test_exp_of_zero_is_one():
    """`contract` charges nothing for a table of zeros and ones. Vector code may differ by length."""
    assert all(np.all(np.exp(np.zeros(length)) == 1) for length in range(1, 70))


@pytest.mark.parametrize(
    ("leaders", "images", "reasons", "cause"),
    [
        ([0, 0], [0, 1], [3, 3], "needs a leader"),
        ([0, -3, 2], [0, 1], [3, 3], "a leader is out of range"),
        ([0, 0, 1], [0, 1, 0, 1], [3, 3, 4, 4], "follows another"),
        ([0, 0, 2], [0], [3, 3], "needs an image"),
        ([0, 0, 2], [0, 2], [3, 3], "no state"),
        ([0, 0, 2], [0, -1], [3, 3], "no state"),
        ([0, 0, 2], [0, 1], [3], "needs a reason"),
        ([0, 0, 2], [0, 1], [3, -3], "a reason is out of range"),
        ([0, 0, 2], [0, 1], [3, 0], "two variables"),
        ([0, 0, 2], [0, 1], [3, 5], "two variables"),
        ([0, 1, 1], [0, 1], [3, 3], "lacks its variable"),
        ([0, 1, 0], [0, 1], [4, 4], "two leaders"),
        ([0, 0, 2], [1, 0], [3, 3], "not implied"),
    ],
)
def test_each_condition_of_substitute(leaders, images, reasons, cause):
    root = posed(3, [([(0, 1), (1, 2)], np.eye(2)), ((0, 1, 2), np.ones((2, 2, 2)))])
    with pytest.raises(Rejected, match=cause):
        substitute(root, leaders, images, reasons)


def test_substitute_counts_the_tables_that_leaders_of_many_states_make():
    states, halves = 1000, np.arange(1000) % 2
    tables = [([(0, 2), (1, 3)], np.eye(2)[halves]), ((2, 3), AGREE)]
    root = pose(Model.from_tables([states, states, 2, 2], tables), MARGINALS, Budget(memory=10**7))
    with pytest.raises(OverBudget):
        substitute(root, [0, 1, 0, 1], np.tile(halves, 2), np.repeat([4, 5], states))


@pytest.mark.parametrize(
    ("rule", "arguments", "cause"),
    [
        (localise_ratios, ([-1], 0.1), "a root is out of range"),
        (localise_ratios, ([2], 0.1), "a root is out of range"),
        (localise_ratios, ([0], 0), "threshold"),
        (chain_ratios, ([0], 0.1), "needs a state"),
        (chain_ratios, ([0, -1], 0.1), "out of range"),
        (chain_ratios, ([2, 0], 0.1), "out of range"),
        (parabolas_below, ([0, -1], [1, 1]), "each variable once"),
        (parabolas_below, ([0, 1], [1, 1, 1]), "needs a tangent"),
        (parabolas_below, ([0, 1], [1, -1e30]), "too large"),
        (parabolas_above, ([0, 1], [1, 1e-9]), "too small"),
        (count_alike, ([0],), "needs a group"),
        (count_alike, ([0, -1],), "out of range"),
        (count_alike, ([0, 2**40],), "out of range"),
        (count_alike, ([1, 1],), "empty"),
    ],
)
def test_each_condition_on_the_arguments(rule, arguments, cause):
    with pytest.raises(Rejected, match=cause):
        rule(posed(2, [((0, 1), AGREE)]), *arguments)


STEPS_ON_A_PAIR = [
    (localise_ratios, ([0], 0.1)),
    (chain_ratios, ([0, 0], 0.1)),
    (parabolas_above, ([0, 1], [1, 1])),
    (parabolas_below, ([0, 1], [1, 1])),
    (count_alike, ([0, 0],)),
]


@pytest.mark.parametrize(("rule", "arguments"), STEPS_ON_A_PAIR)
def test_a_maximum_is_not_taken_for_a_sum(rule, arguments):
    for question in (Question("map"), Question("mmap", (), (1,))):
        with pytest.raises(Rejected):
            rule(posed(2, [((0, 1), AGREE)], question), *arguments)


@pytest.mark.parametrize(("rule", "arguments"), STEPS_ON_A_PAIR)
def test_the_limits_hold(rule, arguments):
    (over := Budget()).stop()
    for budget in (over, Budget(memory=100)):
        with pytest.raises(OverBudget):
            rule(posed(2, [((0, 1), AGREE)]).under(budget), *arguments)


def test_spins_need_a_constant_that_is_not_zero():
    with pytest.raises(Rejected, match="without zeros"):
        count_alike(posed(2, [((0, 1), AGREE), ((), 0.0)]), [0, 0])


def test_walks_refuse_tables_that_are_known_too_roughly():
    rough = shift(posed(2, [((0, 1), AGREE)]), [2, 2], [0, 0], [1e15, 1e15, -1e15, -1e15])
    assert np.ptp(rough.graph.theta) < 1
    assert not suits_ratios(rough)


def test_walks_that_fit_on_one_thread_fit_on_many(monkeypatch):
    monkeypatch.setattr(ratio_walks, "BLOCK_ROOTS", 9)
    root, roots = pose(generators.grid(6), MARGINALS, Budget()), np.arange(36)

    def marginals(memory, threads):
        return localise_ratios(root.under(Budget(memory=memory, threads=threads)), roots, 1e-2).interval

    memory = 2**10
    while True:
        try:
            alone = marginals(memory, 1).marginals
            break
        except OverBudget:
            memory *= 2
    assert np.array_equal(marginals(memory, 64).marginals, alone)
    with pytest.raises(OverBudget, match="over the limit"):
        marginals(memory // 2, 64)


def extreme_spins(rng):
    """Pairs of very different sizes. Half of the models have like variables, but for a little noise."""
    count, sizes = rng.integers(1, 6), [*MAGNITUDES, [1e-8], [1e-3], [1], [1], [8], [19]]
    sizes = sizes[rng.integers(len(sizes))]
    pairs = list(itertools.combinations(range(count), 2))
    own, joint = (
        rng.uniform(-1, 1, shape) * rng.choice(sizes, shape) for shape in [(count, 2), (len(pairs), 2, 2)]
    )
    if rng.random() < 0.5:
        noise = rng.choice([0, 1e-15, 1e-3])
        own = own[:1] + noise * rng.normal(size=own.shape)
        joint = (joint + joint.transpose(0, 2, 1))[:1] / 2 + noise * rng.normal(size=joint.shape)
    tables = [*zip([(v,) for v in range(count)], own, strict=True), *zip(pairs, joint, strict=True)]
    return Model.from_tables([2] * count, tables, log=True)


def roughened(problem, rng):
    """The same θ, with a repeated scope, and with midpoints that large messages have rounded."""
    last = problem.layout.factor_count - 1
    if problem.layout.arities[last] < 2:
        return problem
    twice = add_factors(problem, [2], problem.layout.scope(last))
    messages = rng.normal(size=4) * rng.choice([1, 1e8, 1e13])
    return shift(twice, [last, last], [last + 1] * 2, [*messages, *(rng.normal(size=4) - messages)])


def test_extreme_spins_are_bounded_truly():
    for seed in reference.cases(40, 2000):
        rng = np.random.default_rng(seed)
        root = pose(model := extreme_spins(rng), MARGINALS, Budget())
        problem, count = roughened(root, rng) if seed % 2 else root, root.layout.variable_count
        bounds = [recipes_sums.contracted(count_alike(problem, np.zeros(count, int)), rng)]
        bounds += [recipes_spins.by_counts(problem, rng), recipes_logic.walked(problem, rng)]
        if np.abs(problem.graph.theta).max() < 1e3:  # the fields of parabolas above grow by squaring
            bounds.append(recipes_spins.by_parabolas(problem, rng))
        bounds.append(parabolas_below(problem, rng.permutation(count), rng.normal(size=count)))
        if suits_ratios(problem):
            bounds.append(localise_ratios(problem, np.arange(count), 1e-15))
            bounds.append(chain_ratios(problem, rng.integers(2, size=count), 1e-15))
        scores = exact_scores(model)
        with ctx.workprec(200):
            for bound in bounds:
                assert_holds(root, scores, bound.about(root.origin))


def with_followers(model, rng):
    """Some variables become functions of earlier ones. `pairs` has the scope of the reason for each."""
    counts, count = model.cardinalities, len(model.cardinalities)
    tables = [(scope, model.layout.table(model.entries, f)) for f, scope in enumerate(model.layout.scopes())]
    leaders, functions, pairs = np.arange(count), [np.arange(states) for states in counts], {}
    for variable in range(1, count):
        earlier = rng.integers(variable)
        if min(counts[variable], counts[earlier]) > 1 and rng.random() < 0.7:
            images = rng.integers(counts[variable], size=counts[earlier])
            tables.append(((earlier, variable), np.where(np.eye(counts[variable])[images], 0, -np.inf)))
            leaders[variable], functions[variable] = leaders[earlier], images[functions[earlier]]
            pairs[variable] = [earlier, variable]
    return Model.from_tables(counts, tables, log=True), leaders, functions, pairs


def test_chains_of_functions_on_extreme_logs_are_substituted_truly():
    for seed in reference.cases(40, 2000):
        rng = np.random.default_rng(seed)
        model, leaders, functions, pairs = with_followers(extreme_model(seed), rng)
        root = pose(model, MARGINALS, Budget())
        scopes = root.layout.scopes()
        images = [image for variable in pairs for image in functions[variable].tolist()]
        reasons = [scopes.index(pair) for variable, pair in pairs.items() for _ in functions[variable]]
        bound = recipes_sums.contracted(substitute(root, leaders, images, reasons), rng)
        with ctx.workprec(200):
            assert_holds(root, exact_scores(model), bound.about(root.origin))


def exactly(values):
    return np.vectorize(Fraction, otypes=[object])(values)


def test_the_spin_form_is_within_its_error():
    for seed in reference.cases(20, 500):
        model = extreme_spins(np.random.default_rng(seed))
        form = spin_form(pose(model, MARGINALS, Budget()))
        couplings, fields = exactly(form.couplings), exactly(form.fields)
        for states, score in exact_scores(model).items():
            spins = 2 * np.array(states, object) - 1
            value = Fraction(form.constant) + fields @ spins + spins @ couplings @ spins / 2
            assert abs(value - score) <= form.error


def test_the_parabolas_multiply_out_to_within_their_error():
    """Weak couplings keep the form's own error small, and large slopes make the products' large."""
    count, rng = 5, np.random.default_rng(0)
    pairs = list(itertools.combinations(range(count), 2))
    root = posed(count, [(pairs, rng.normal(size=(len(pairs), 2, 2)) / 10)], log=True)
    form, curvature, slope = spin_form(root), 0.3, 1e6 / 3
    summed = summed_in_turn(root, np.arange(count), np.ones(count), lambda *_: (curvature, slope, 0.0))
    for states in itertools.product([-1, 1], repeat=count):
        spins = np.array(states, object)
        fields = exactly(summed.rows) @ np.append(spins, 1)
        value = Fraction(form.constant) + exactly(form.fields) @ spins
        value += spins @ exactly(form.couplings) @ spins / 2
        parabolas = sum(Fraction(curvature) * fields**2 / 2 + Fraction(slope) * fields)
        assert abs(value - spins @ fields + parabolas - sum(exactly(summed.terms))) <= summed.error


def test_the_counts_hold_the_logs_of_the_binomials():
    count = 300
    entries = count_alike(posed(count, []), np.zeros(count, int)).entries
    with ctx.workprec(400):
        for ones, (low, high) in enumerate(zip(entries.lows(), entries.highs(), strict=True)):
            assert arb(low) < arb(math.comb(count, ones)).log() < arb(high)
