"""The rules on a relaxation's optimum: what they must refuse, and what damaged certificates may prove."""

import math
from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import polytope
from messagepassing import Budget, FactorGraph, Layout, Model
from messagepassing.arrays import offsets_of
from messagepassing.cycles import ProjectionGraph, violated_cycles
from messagepassing.factors import NoisyOr
from messagepassing.regions import Forests, RegionGraph
from polytope import programs
from polytope.proof.derivation import Rejected
from polytope.proof.rules.cycles import add_cycles
from polytope.proof.rules.feasibility import Polytope, feasible_point
from polytope.proof.rules.maxima import factorwise, refute, round_down
from polytope.proof.rules.moments import MomentRelaxation
from polytope.proof.rules.optima import optimum_from_dual, optimum_from_point
from polytope.proof.rules.reductions import eliminate
from polytope.proof.rules.relaxed import NamedPolytope, RegionEnergy, Reweighted
from polytope.proof.rules.sherali_adams import SheraliAdams
from polytope.proof.rules.shifts import add_factors, propagate, shift
from polytope.proof.rules.splits import branch, inherit, join, meet, part
from tests import exact_relaxations, reference
from tests.exact_relaxations import frustrated_model
from tests.polytope.proof.test_rules import TRIANGLE
from tests.proving import posed_relaxation

HALVES = [1] * 6 + [0, 1, 1, 0] * 3
NAMES = ["local", "cycle", "marginal", "sherali-adams:2", "sherali-adams:3", "trw", "trw-cycle", "region"]


@pytest.mark.parametrize(
    ("name", "counts", "total", "message"),
    [
        ("cycle", HALVES, 2, "cycle inequality is violated"),
        ("marginal", HALVES, 2, "no listed constraints"),
        ("local", HALVES, 3, "does not sum"),
        ("local", [0] * 18, 0, "out of range"),
        ("local", [*HALVES[:-4], -1, 2, 2, -1], 2, "negative"),
        ("local", [*HALVES[:-4], 1, 1, 0, 0], 2, "does not agree"),
        ("local", HALVES[1:], 2, "needs 18 counts"),
    ],
)
def test_infeasible_points_are_rejected(name, counts, total, message):
    with pytest.raises(Rejected, match=message):
        optimum_from_point(posed_relaxation(TRIANGLE, NamedPolytope(name)), counts, total)


def test_a_zero_takes_no_belief_however_small():
    root, half = posed_relaxation(Model.from_tables([2], [([0], [1, 0])]), NamedPolytope("local")), 2**52
    with pytest.raises(Rejected, match="a zero has a positive belief"):
        optimum_from_point(root, [half, 1], half + 1)


def test_a_violation_of_one_count_is_found():
    root, sixth = posed_relaxation(TRIANGLE, NamedPolytope("cycle")), 2**50
    tight = [3 * sixth] * 6 + [sixth, 2 * sixth, 2 * sixth, sixth] * 3
    assert optimum_from_point(root, tight, 6 * sixth).interval.findings["optimum"][0] == pytest.approx(2)
    with pytest.raises(Rejected, match="violated"):
        optimum_from_point(root, np.add(tight, [0] * 14 + [-1, 1, 1, -1]), 6 * sixth)


@pytest.mark.parametrize("seed", reference.cases(40, 2000))
def test_elimination_finds_what_shortest_paths_do(seed):
    """Each table is a mixture of permutations, so that all agree on uniform marginals."""
    rng = np.random.default_rng(seed)
    states, count = rng.choice([2, 2, 3, 4, 5]), rng.integers(3, 9)
    edges = {tuple(sorted(rng.permutation(count)[:2])) for _ in range(count + 2)}
    root = posed_relaxation(
        Model.from_tables([states] * count, [(list(edges), np.ones((states, states)))]),
        NamedPolytope("cycle"),
    )
    shares = rng.choice([1, 4, 12, 40])
    tables = [shares * np.eye(states, dtype=int)[rng.permutation(states)] + 1 for _ in edges]
    counts = np.append(np.full(count * states, shares + states), tables)
    total, projection = states * (shares + states), ProjectionGraph(root.layout)
    arguments = root, Polytope.local(root, cycles=True), counts, total, rng.permutation(count)
    if len(violated_cycles(projection.network, projection.cut_probabilities(counts / total))):
        with pytest.raises(Rejected, match="violated"):
            feasible_point(*arguments)
    else:
        assert feasible_point(*arguments).value == pytest.approx(0)


def test_steps_that_hold_only_for_assignments_are_rejected():
    root = posed_relaxation(TRIANGLE, NamedPolytope("local"))
    cycle = [0, 1, 2], [0, 1] * 3, [3, 4, 5], [0, 1, 0, 2, 1, 2], [3], [0, 1, 2], [1] * 3, [1]
    triple = shift(add_factors(root, [3], [0, 1, 2]), [6] * 3, [3, 4, 5], [0, -1, -1, 0] * 3)
    stronger = [add_cycles(root, *cycle), triple, eliminate(root, [True, False, False])]
    for bound in (*map(factorwise, stronger), round_down(root, factorwise(root))):
        with pytest.raises(Rejected):
            optimum_from_dual(root, bound)


def test_nested_factors_need_not_agree_in_the_local_polytope():
    model = Model.from_tables([2] * 3, [([0, 1], np.ones((2, 2))), ([0, 1, 2], np.ones((2, 2, 2)))])
    root = posed_relaxation(model, NamedPolytope("local"))
    with pytest.raises(Rejected, match="not a constraint"):
        optimum_from_dual(root, factorwise(shift(root, [4], [3], np.zeros(4))))


@pytest.mark.parametrize(
    ("variables", "sides", "message"),
    [
        ([0, 1], [1, 1, 0, 0, 0] * 2, "partitions"),
        ([0, 0], [1, 0, 0, 0, 0] * 2, "itself"),
        ([0, -1], [1, 0, 0, 0, 0], "ground"),
    ],
)
def test_only_the_cycle_polytopes_own_nodes_and_links_count(variables, sides, message):
    root = posed_relaxation(Model.from_tables([5, 5], [([0, 1], np.ones((5, 5)))]), NamedPolytope("cycle"))
    bound = factorwise(add_cycles(root, variables, sides, [2], [0, 1], [2], [0, 0], [0, 1], [1]))
    with pytest.raises(Rejected, match=message):
        optimum_from_dual(root, bound)


@pytest.mark.parametrize(
    ("forests", "members", "message"),
    [
        (1, [1, 1, 1], "has a cycle"),
        (1, [1, 1, 0], "in no forest"),
        (0, [], "out of range"),
        (2, [1], "its flags"),
    ],
)
def test_forests_are_forests(forests, members, message):
    with pytest.raises(Rejected, match=message):
        posed_relaxation(TRIANGLE, Reweighted("trw", forests, members))


def test_a_mixture_must_be_of_the_stated_forests():
    proof = polytope.relax(TRIANGLE, "trw").certificate
    other = Reweighted("trw", 3, [1, 1, 0, 1, 0, 1, 0, 1, 1])
    with pytest.raises(Rejected, match="not of the relaxation's forests"):
        polytope.check(TRIANGLE, replace(proof, question=replace(proof.question, terms=(other,))))


def test_a_level_far_above_every_component_adds_nothing():
    """Scanning all the sets once for each size up to the level took minutes, and read no clock."""
    count = 60_000
    pairs = Model.from_tables([2] * count, [(np.arange(count).reshape(-1, 2), np.ones((2, 2)))])
    term = SheraliAdams("sherali-adams", count - 1, True)
    layout = term.polytope(posed_relaxation(pairs, term).under(Budget.of(30))).layout
    assert layout.factor_count == count + count // 2


def with_terms(proof, *terms):
    return replace(proof, question=proof.question.with_terms(*terms))


MAP_TERMS = [NamedPolytope("local"), SheraliAdams("sherali-adams", 2, False), MomentRelaxation("sdp")]


@pytest.mark.parametrize("terms", list(combinations(MAP_TERMS, 2)))
def test_a_question_has_one_optimum(terms):
    with pytest.raises(Rejected, match="does not go with"):
        polytope.check(TRIANGLE, with_terms(polytope.solve(TRIANGLE).certificate, *terms))


@pytest.mark.parametrize("term", [*MAP_TERMS, NamedPolytope("marginal")])
def test_a_sum_over_helpers_is_no_lower_bound_on_a_linear_program(term):
    """With the child on, V = ln(1 − 0.9¹¹), but no assignment of the helpers is worth more than ln 0.1."""
    model = Model.from_tables([2] * 12, [NoisyOr(range(11), 11, [0.1] * 11)])
    off, on = (polytope.solve(model, evidence={11: state}).certificate for state in (0, 1))
    assert polytope.check(model, with_terms(off, term)).optimum.lower == pytest.approx(0, abs=1e-9)
    with pytest.raises(Rejected, match="only maximises"):
        polytope.check(model, with_terms(on, term))


def test_a_refutation_or_a_join_hides_no_step_that_holds_only_for_assignments():
    """The local polytope has a point, worth 0 and an entropy of ln 2, though no assignment is possible."""
    unequal = Model.from_tables([2] * 3, [([(0, 1), (1, 2), (0, 2)], 1 - np.eye(2))])
    for term in (NamedPolytope("local"), Reweighted("trw", 2, [1, 1, 0, 0, 1, 1])):
        root = posed_relaxation(unequal, term)
        split = branch(root, 0, [0, 1])
        joined = join(*(factorwise(propagate(part(split, index), 9)) for index in (0, 1)))
        eliminated = factorwise(eliminate(root, [True, False, False]))
        for bound in (joined, eliminated, meet(root, joined)):
            assert bound.upper == -math.inf
            for hidden in (bound, refute(root, bound), inherit(root, bound)):
                with pytest.raises(Rejected):
                    optimum_from_dual(root, hidden)


@cache
def certificate(seed, name):
    return polytope.relax(
        frustrated_model(seed), name, regions="convex:3" if name == "region" else None
    ).certificate


@cache
def linear_optimum(seed, name, connected):
    return exact_relaxations.optimum(frustrated_model(seed), name, connected)


def true_optimum(seed, term):
    """With the error of the solver that gave it; None for a free energy that is not concave."""
    if term.TASKS[term.name] == "map":
        return linear_optimum(seed, term.title(), getattr(term, "connected", False)), 0
    graph = FactorGraph.of(frustrated_model(seed))[0]
    if isinstance(term, Reweighted):
        forests = Forests(term.members.reshape(term.forests, -1), np.full(term.forests, 1 / term.forests))
        return programs.reweighted_program(
            graph, forests=forests, cycles="cycle" in term.name
        ).solve().value, 1e-6
    layout = Layout(graph.layout.cardinalities, offsets_of(term.arities), term.variables)
    regions = RegionGraph(graph, layout, term.parents, term.children, term.numbers, term.homes)
    if not (term.numbers >= 0).all():
        return None, 0
    return programs.free_energy_program(regions).solve().value, 1e-6


def damaged(value, rng):
    if isinstance(value, str):
        return str(rng.choice(["local", "cycle", "marginal", "trw", "trw-cycle"]))
    if not np.size(value):
        return value
    array = np.array(value)
    place = rng.integers(array.size) if rng.random() < 0.7 else slice(None)
    if array.dtype == bool:
        array.flat[place] ^= True
    elif array.dtype.kind == "i":
        array.flat[place] += rng.choice([-1, 1, 2])
    else:
        array.flat[place] = array.flat[place] * rng.choice([0, 0.5, 1, -1]) + rng.choice([0, 1e-9, 0.5])
    return array if array.ndim else array.item()


@settings(max_examples=len(reference.cases(150, 5000)), deadline=None, derandomize=True)
@given(st.integers(0, 3), st.sampled_from(NAMES), st.integers(0, 2**32))
def test_a_damaged_certificate_proves_nothing_false(seed, name, damage):
    rng, proof = np.random.default_rng(damage), certificate(seed, name)
    [term], steps = proof.question.terms, list(proof.steps)
    try:
        if (kind := rng.integers(4)) == 0:
            field = rng.choice(list(vars(term)))
            term = replace(term, **{field: damaged(getattr(term, field), rng)})
        elif kind == 1 and not isinstance(term, Reweighted | RegionEnergy):
            levels = [
                SheraliAdams("sherali-adams", level, flag) for level in (1, 2, 3) for flag in (False, True)
            ]
            term = rng.choice([NamedPolytope("local"), NamedPolytope("cycle"), *levels])
        for place in rng.integers(len(steps), size=max(kind - 1, 0)):
            _, premises, arguments = step = steps[place]
            if arguments:
                field = rng.choice(list(arguments))
                steps[place] = step._replace(arguments=arguments | {field: damaged(arguments[field], rng)})
            else:
                steps[place] = step._replace(premises=(*premises[:-1], int(rng.integers(place + 1))))
        if rng.random() < 0.5:  # one side may hold although the other fails
            side = rng.choice(["optimum_from_point", "optimum_from_dual"])
            steps = [
                each._replace(rule="factorwise", premises=(0,), arguments={}) if each.rule == side else each
                for each in steps
            ]
        question = replace(proof.question, terms=(term,))
        proof = replace(
            proof, question=question, steps=tuple(steps), lower=-math.inf, upper=math.inf, claims={}
        )
        lower, upper = polytope.check(frustrated_model(seed), proof).optimum
    except Rejected:
        return
    value, error = true_optimum(seed, term)
    if value is not None:
        assert lower is None or lower - error <= value
        assert upper is None or value <= upper + error
