"""The rules for maxima on problems that are not in normal form, with wide balls, and under terms."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from messagepassing import Budget, Model, OverBudget
from messagepassing.arrays import digits
from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout
from messagepassing.restriction import restrict
from polytope.proof.derivation import Interval, Origin, Problem, Rejected, Step
from polytope.proof.questions import Question
from polytope.proof.rules.cliques import add_cliques
from polytope.proof.rules.constraints import LinearConstraints, price_constraints
from polytope.proof.rules.hypermetric import _residual, hypermetric
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.narrowing import narrow
from polytope.proof.rules.optima import optimum_from_dual
from polytope.proof.rules.ranking import Top, rank
from polytope.proof.rules.relaxed import NamedPolytope
from polytope.proof.rules.soft_arcs import AGAIN, NARROW_CAP, STOP, soft_arc_search
from polytope.proof.rules.splits import inherit, join, meet, part
from polytope.proof.rules.stable_sets import CAP, MAX_VARIABLES, stable_set_search
from polytope.proof.verdict import conclude, pose
from polytope.proof.whole_costs import whole_costs
from tests import reference
from tests.polytope.proof.recipes_costs import random_set_search
from tests.polytope.proof.recipes_hypermetric import random_arguments
from tests.polytope.proof.test_costs import assignments, stable_sets_of_a_triangle
from tests.polytope.proof.test_hypermetric import TRIANGLE_INEQUALITY
from tests.polytope.proof.test_rules import TRIANGLE
from tests.proving import ceiling_of

SCALES = (1e-320, 1e-9, 1, 1, 1e17, 1e100)


def layout_of(states, scopes):
    offsets = np.cumsum([0, *map(len, scopes)])
    return Layout(np.array(states, int), offsets, np.array([v for scope in scopes for v in scope], int))


def problem_of(states, couplings, middles, radii=0.0, budget=None):
    """The middles and the radii are those of the entries, followed by the constant."""
    layout = layout_of(states, [*zip(range(len(states))), *couplings])
    middles = np.broadcast_to(middles, layout.entry_count + 1).astype(float)
    graph = FactorGraph(layout, middles[:-1], float(middles[-1]))
    radii, maximised = np.where(middles > -np.inf, radii, 0.0), np.ones(len(states), bool)
    return Problem(graph, radii, maximised, budget or Budget(), Origin(), step=Step("model", (), {}))


def ragged_problem(rng, states=(1, 2, 3, 4), arities=(2, 2, 2, 3), scales=SCALES):
    """Its scopes repeat, and may hold variables of one state. A third of the problems have wide balls."""
    states = rng.choice(states, rng.integers(2, 6))
    couplings = [np.sort(rng.permutation(len(states))[: rng.choice(arities)]) for _ in range(rng.integers(9))]
    size = problem_of(states, couplings, 0.0).layout.entry_count + 1
    scale = rng.choice(rng.choice(scales, 2), size)
    middles = np.where(rng.random(size) < rng.choice([0, 0.05, 0.2]), -np.inf, scale * rng.normal(size=size))
    return problem_of(states, couplings, middles, rng.choice([0, 0, 1]) * scale * rng.random(size))


def highest_scores(problem):
    """Each possible x, with the most that the balls allow θ(x) to be."""
    for x in assignments(problem):
        middles, radii = problem.tables.at(np.append(problem.layout.selected_entries(x), -1))
        if np.isfinite(middles).all():
            yield x, sum(map(Fraction, [*middles, *radii]))


def test_whole_costs_bound_every_score():
    for seed in reference.cases(60, 2000):
        rng = np.random.default_rng(seed)
        problem = ragged_problem(rng)
        whole = whole_costs(
            problem, int(rng.choice([-400, -30, 0, 60, 400])), int(rng.choice([1, 99, 2**53]))
        )
        assert whole.costs.min() >= 0
        for x, score in highest_scores(problem):
            cost = sum(whole.costs[problem.layout.selected_entries(x)].tolist())
            assert score <= Fraction(whole.top) - Fraction(whole.unit) * cost, seed


def test_an_entry_whose_quotient_underflows_is_still_rounded_up():
    assert whole_costs(problem_of([1], [], [1e-300, 0]), 400, 1).top == 2.0**400


def shared_stages(problem, rng):
    """A greedy colouring, so that a stage holds variables with different numbers of pairs."""
    stages, pairs = np.full(problem.layout.variable_count, -1), problem.layout.neighbour_pairs()
    for variable in rng.permutation(len(stages)):
        taken = stages[pairs[(pairs == variable).any(axis=1)]]
        stages[variable] = next(stage for stage in itertools.count() if stage not in taken)
    return (stages - 1) * 2**50


def deep_tree(problem, rng):
    moves, waiting, count = [], 1, problem.layout.variable_count
    while waiting:
        moves.append(rng.choice([AGAIN, AGAIN, rng.integers(count)]) if len(moves) < 16 else STOP)
        waiting += {STOP: -1, AGAIN: 0}.get(moves[-1], 1)
    return moves, rng.random(problem.layout.cardinalities.max() * sum(move >= 0 for move in moves)) < 0.5


def test_soft_arcs_drop_only_what_costs_the_limit_at_the_edges_of_each_integer_type():
    for seed in reference.cases(120, 2000):
        rng = np.random.default_rng(seed)
        problem = ragged_problem(rng, scales=[1])
        degree = np.bincount(problem.layout.scope_variables).max() - 1
        cap = int(rng.choice([NARROW_CAP, NARROW_CAP + 1, 2 * NARROW_CAP, (2**30 - 1) // (degree + 2)]))
        exponent, limit = rng.integers(1, 4) - cap.bit_length(), rng.choice([cap, rng.integers(cap)])
        stages, tree = shared_stages(problem, rng), deep_tree(problem, rng)
        split = soft_arc_search(problem, exponent, cap, limit, stages, *tree)
        live = [part(split, index).graph.unary > -np.inf for index in range(1, split.junction.count)]
        costs, ceiling = whole_costs(problem, int(exponent), cap).costs, factorwise(part(split, 0)).upper
        for x, score in highest_scores(problem):
            if not any(each[problem.layout.state_offsets[:-1] + x].all() for each in live):
                assert costs[problem.layout.selected_entries(x)[problem.layout.arities <= 2]].sum() >= limit
                assert score <= ceiling, seed


@pytest.mark.parametrize(("cap", "stages", "reason"), [(0, [0, 1], "cap"), (1, [0], "needs a stage")])
def test_soft_arcs_need_a_cap_and_a_stage_for_each_variable(cap, stages, reason):
    with pytest.raises(Rejected, match=reason):
        soft_arc_search(problem_of([2, 2], [], 0.0), 0, cap, 0, stages, [STOP], [])


def test_the_closed_part_says_nothing_of_the_whole():
    root = pose(TRIANGLE, Question("map"), Budget())
    closed = part(soft_arc_search(root, 0, 8, 8, [0, 1, 2], [STOP], []), 0)
    assert factorwise(closed).about(root.origin) == Interval()
    with pytest.raises(Rejected, match="may have raised"):
        inherit(closed, factorwise(root))


def test_the_ceiling_of_narrow_covers_the_balls():
    for seed in reference.cases(120, 2000):
        rng = np.random.default_rng(seed)
        problem = ragged_problem(rng)
        layout = problem.layout
        kept = rng.random(layout.state_count) < 0.7
        kept[layout.state_offsets[:-1] + rng.integers(layout.cardinalities)] = True
        messages = rng.choice([0, *SCALES]) * rng.normal(
            size=layout.cardinalities[problem.graph.arcs[1]].sum()
        )
        child = narrow(problem, messages, kept)
        ceiling = ceiling_of(child)
        most_kept = max((score for _, score in highest_scores(child)), default=-math.inf)
        for x, score in highest_scores(problem):
            assert score <= (most_kept if kept[layout.state_offsets[:-1] + x].all() else ceiling), seed


@pytest.mark.parametrize("messages", [[-1, -1, 1], [0, 0, -1]])
def test_the_ceiling_of_narrow_keeps_an_entry_that_a_message_rounds_away(messages):
    """The own tables stay whole and exact, so that their radii do not hide the coupling's error."""
    problem = problem_of([2, 1], [(0, 1)], [0, 0, 0, 0.25, 0.25, 0])
    child = narrow(problem, 2.0**52 * np.array(messages), [1, 0, 1])
    assert ceiling_of(child) >= 0.25


def test_the_residual_of_a_factor_covers_the_rounding_of_its_product():
    as_fractions = np.vectorize(Fraction, otypes=[object])
    for seed in reference.cases(20, 2000):
        root = np.random.default_rng(seed).normal(size=(3, 5))
        slack = root @ root.T
        factor = as_fractions(np.linalg.cholesky(slack))
        assert np.abs(as_fractions(slack) - factor @ factor.T).sum() <= _residual(Budget(), slack), seed


def test_too_many_inequalities_are_rejected(monkeypatch):
    monkeypatch.setattr("polytope.proof.rules.hypermetric.MAX_INEQUALITIES", 0)
    with pytest.raises(Rejected, match="too many inequalities"):
        hypermetric(pose(TRIANGLE, Question("map"), Budget()), **TRIANGLE_INEQUALITY)


def test_the_bounds_on_binary_problems_cover_the_balls():
    for seed in reference.cases(60, 2000):
        rng = np.random.default_rng(seed)
        problem = ragged_problem(rng, states=[2], arities=[2])
        best = max((score for _, score in highest_scores(problem)), default=-math.inf)
        assert best <= hypermetric(problem, **random_arguments(problem, rng)).upper, seed
        assert best <= stable_set_search(problem, *random_set_search(problem, rng)).upper, seed


def test_the_search_for_sets_gives_the_specified_bound_on_repeated_scopes():
    for seed in reference.cases(60, 2000):
        rng = np.random.default_rng(seed)
        problem = ragged_problem(rng, states=[2], scales=[1])
        layout, whole = problem.layout, whole_costs(problem, -3, CAP)
        own = whole.costs[: layout.state_count].reshape(-1, 2)
        better, penalties = (own[:, 1] == 0).astype(int), np.zeros((len(own), len(own)), int)
        for factor in np.flatnonzero(layout.arities == 2):
            u, v = layout.scope(factor)
            penalties[u, v] = max(penalties[u, v], layout.table(whole.costs, factor)[better[u], better[v]])
        gains = own[np.arange(len(own)), 1 - better]
        least = min(gains @ (1 - members) + members @ penalties @ members for members in assignments(problem))
        assert stable_set_search(problem, -3, rng.permutation(len(own)), 0).upper == whole.upper(least), seed


@pytest.mark.parametrize(
    ("states", "exponent", "reason"),
    [
        ([2, 3], 0, "not binary"),
        ([2], 401, "exponent"),
        ([2] * (MAX_VARIABLES + 1), 0, "number of variables"),
    ],
)
def test_other_searches_for_sets_are_rejected(states, exponent, reason):
    with pytest.raises(Rejected, match=reason):
        stable_set_search(problem_of(states, [], 0.0), exponent, np.arange(len(states)), 0)


def test_a_zero_of_three_variables_makes_no_clique():
    middles = np.zeros(15)
    middles[6] = -np.inf
    with pytest.raises(Rejected, match="do not exclude"):
        add_cliques(problem_of([2] * 3, [(0, 1, 2)], middles), [2], [0, 2], [1.0])


def test_cliques_lift_only_the_upper_end():
    problem = problem_of([2], [], 0.0)
    assert factorwise(add_cliques(problem, [1], [0], [1.0])).about(problem.origin) == Interval(upper=1)


def test_each_clique_needs_a_multiplier():
    with pytest.raises(Rejected, match="needs a multiplier"):
        add_cliques(problem_of([2], [], 0.0), [1], [0], [1.0, 1.0])


def test_the_multipliers_of_cliques_add_up_to_no_less_than_their_sum():
    child = add_cliques(problem_of([2, 2], [], 0.0), [1, 1], [0, 2], [2.0**52, 0.25])
    assert child.graph.constant >= 2**52 + Fraction(1, 4)


def test_the_searches_keep_to_the_budget():
    with pytest.raises(OverBudget):
        stable_set_search(problem_of([2] * 2000, [], 0.0, budget=Budget(memory=10**8)), 0, np.arange(2000), 0)
    padded = problem_of([1000, 2, 2], [(1, 2)], 0.0, budget=Budget(memory=10**7))
    with pytest.raises(OverBudget):
        soft_arc_search(padded, 0, 1, 1, [0, 0, 1], [STOP], [])


def test_digits_count_as_specified():
    rows = [(5, 3, 1, 6), (0, 1, 4, 4), (9, 2, 3, 12), (2, 1, 1, 1)]
    for chosen in (rows, rows[:1], []):
        expected = [start + k // stride % count for start, count, stride, size in chosen for k in range(size)]
        assert digits(*np.array(chosen, int).reshape(-1, 4).T).tolist() == expected


def test_a_restriction_keeps_the_entries_of_every_assignment():
    for seed in reference.cases(60, 2000):
        rng = np.random.default_rng(seed)
        states = rng.integers(1, 4, 4)
        old = layout_of(states, [rng.permutation(4)[: rng.integers(5)] for _ in range(rng.integers(7))])
        kept = rng.random(old.state_count) < rng.choice([0.5, 1])
        kept[old.state_offsets[:-1] + rng.integers(states)] = True
        restriction = restrict(old, kept, drop_fixed=seed % 2)
        entries = rng.integers(2**40, size=old.entry_count)
        new, tables = restriction.new, restriction.add_up(entries)
        for x in itertools.product(*map(range, new.cardinalities)):
            selected = old.selected_entries(restriction.assignment(np.array(x, int)))
            assert (
                tables[new.selected_entries(np.array(x, int))].sum() + tables[-1] == entries[selected].sum()
            )


def children_of(root):
    """Problems on three binary variables that lack assignments, or lie above the local polytope's optimum."""
    split = soft_arc_search(root, 0, 8, 8, [0, 1, 2], [0, STOP, STOP], [0, 1])
    narrowed = narrow(root, np.zeros(12), [1, 0, 1, 1, 1, 1])
    return narrowed, part(split, 0), part(split, 1), add_cliques(root, [3], [1, 3, 5], [1.0])


def test_no_ranking_rests_on_a_rule_that_keeps_only_the_maximum():
    root = pose(stable_sets_of_a_triangle(), Question("map", terms=(Top(2),)), Budget())
    for child in children_of(root):
        with pytest.raises(Rejected, match="lose or merge"):
            rank(root, child, factorwise(child), 9)


def test_no_optimum_of_a_relaxation_rests_on_them():
    root = pose(stable_sets_of_a_triangle(), Question("map", terms=(NamedPolytope("local"),)), Budget())
    split = soft_arc_search(root, 0, 8, 0, [0, 1, 2], [STOP], [])
    bounds = [
        *map(factorwise, children_of(root)),
        join(factorwise(part(split, 0))),
        stable_set_search(root, 0, [0, 1, 2], 0),
        hypermetric(root, **TRIANGLE_INEQUALITY | {"stand_ins": [0.0] * 3, "diagonal": [9.0] * 4}),
    ]
    for bound in bounds:
        with pytest.raises(Rejected, match="does not hold for the relaxation"):
            optimum_from_dual(root, bound)


def test_narrowing_a_priced_problem_allows_for_the_constrained_maximum():
    """Only state 0 meets the constraint. It is dropped, and it is worth more than the priced state 1."""
    model = Model.from_tables([2], [([0], np.array([1.0, 5.0]))], log=True)
    question = Question("map", terms=(LinearConstraints([0], [False], [1], [1], [1], [0], [1]),))
    root = pose(model, question, Budget())
    bound = meet(root, factorwise(narrow(price_constraints(root, [9.0]), [], [0, 1])))
    assert 1 <= conclude(model, question, bound.interval).upper < 1.001
