"""The rules for cost networks, against enumeration and against their specification in plain Python."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from messagepassing import Model
from polytope.proof.derivation import Rejected
from polytope.proof.rules import soft_arcs, stable_sets
from polytope.proof.rules.cliques import add_cliques
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.soft_arcs import AGAIN, STOP, soft_arc_search
from polytope.proof.rules.splits import part
from polytope.proof.rules.stable_sets import stable_set_search
from tests import reference
from tests.polytope.proof.recipes_costs import penalised_sets, random_search, random_set_search, with_cliques
from tests.proving import posed


def random_network(seed, most_states=4):
    """Logs with many zeros, mostly in pairs."""
    rng = np.random.default_rng(seed)
    states = rng.integers(2, most_states + 1, rng.integers(2, 6))
    scopes = [*itertools.combinations(range(len(states)), 2), *np.arange(len(states))[:, None].tolist()]
    scopes = [scope for scope in [*scopes, range(len(states))] if rng.random() < 0.7]
    zeros, scale = rng.choice([0, 0.1, 0.4]), rng.choice([1, 0.37])
    logs = [scale * rng.integers(-3, 2, states[list(scope)]) for scope in scopes]
    logs = [np.where(rng.random(table.shape) < zeros, -np.inf, table) for table in logs]
    return posed(Model.from_tables(states, list(zip(map(list, scopes), logs, strict=True)), log=True))


def assignments(problem):
    return [np.array(x) for x in itertools.product(*map(range, problem.layout.cardinalities))]


def specified_open_nodes(problem, exponent, cap, limit, stages, moves, sides):
    """docs/rules/cost-networks.md, a node at a time, with both ends of each message."""
    layout, unit = problem.layout, Fraction(2) ** int(exponent)
    count, width = layout.variable_count, layout.cardinalities.max()

    def costs_of(factor):
        table = layout.table(problem.entries.highs(), factor)
        q = {at: math.ceil(Fraction(high) / unit) for at, high in np.ndenumerate(table) if high > -np.inf}
        return {at: min(cap, max(q.values()) - q[at]) if at in q else cap for at in np.ndindex(table.shape)}

    own = [costs_of(v) for v in range(count)]
    cost = {}
    for factor in np.flatnonzero(layout.arities == 2):
        v, w = layout.scope(factor)
        cost[v, w] = costs_of(factor)
        cost[w, v] = {(b, a): value for (a, b), value in cost[v, w].items()}

    def sweep(order, live, delta, floors):
        for place, v in enumerate(order):
            for w, b in itertools.product(order[:place], live[v]):
                if (w, v) in cost:
                    delta[w, v, b] = min(
                        [cap, *(cost[w, v][a, b] - delta.get((v, w, a), 0) for a in live[w])]
                    )
            totals = {b: own[v][b,] + sum(delta.get((w, v, b), 0) for w in order) for b in live[v]}
            floors[v] = min(totals.values(), default=2**30)
            live[v] = [b for b in live[v] if sum(floors) + totals[b] - floors[v] < limit]
            later = [w for w in order[place + 1 :] if (w, v) in cost]
            for w, b in itertools.product(later, live[v]):
                delta[w, v, b] = max(-cap, delta.get((w, v, b), 0) - (totals[b] - floors[v]) // len(later))
        return sum(floors) < limit

    nodes = [
        (True, np.argsort(stages).tolist(), [list(range(c)) for c in layout.cardinalities], {}, [0] * count)
    ]
    rows, left_open = iter(sides.reshape(-1, width)), []
    for move, (wanted, order, live, delta, floors) in zip(moves, nodes, strict=False):
        wanted = wanted and sweep(order, live, delta, floors)
        if move == STOP and wanted:
            left_open.append([b in live[v] for v in range(count) for b in range(layout.cardinalities[v])])
        flags = next(rows) if move >= 0 else None
        for side in range({STOP: 0, AGAIN: 1}.get(move, 2)):
            kept = [[b for b in live[v] if v != move or flags[b] == side] for v in range(count)]
            nodes.append((wanted, order[::-1], kept, dict(delta), list(floors)))
    return left_open


@pytest.mark.parametrize("batch", [1, soft_arcs.BATCH_MESSAGES])
def test_the_parts_cover_every_assignment_and_are_as_specified(batch, monkeypatch):
    monkeypatch.setattr(soft_arcs, "BATCH_MESSAGES", batch)
    monkeypatch.setattr(soft_arcs, "BLOCK", batch)
    pruned_something = 0
    for seed in reference.cases(30, 2000):
        problem = random_network(seed)
        arguments = random_search(problem, np.random.default_rng(seed))
        split = soft_arc_search(problem, *arguments)
        closed, *others = (part(split, index) for index in range(split.junction.count))
        possible = problem.graph.unary > -np.inf
        expected = [(possible & live).tolist() for live in specified_open_nodes(problem, *arguments)]
        live = [other.graph.unary > -np.inf for other in others]
        assert [each.tolist() for each in live] == expected, seed
        upper = factorwise(closed).upper
        for x in assignments(problem):
            if not any(each[problem.layout.state_offsets[:-1] + x].all() for each in live):
                assert problem.graph.score(x) <= upper, seed
                pruned_something += problem.graph.score(x) > -np.inf
    assert pruned_something


def test_cliques_lower_no_assignment():
    for seed in reference.cases(30, 2000):
        problem = random_network(seed)
        child = with_cliques(problem, np.random.default_rng(seed))
        for x in assignments(problem):
            high = child.entries.highs()[child.layout.selected_entries(x)]
            assert math.fsum([*high, *child.constant.highs()]) >= problem.graph.score(x), seed


def test_the_search_for_sets_bounds_any_binary_problem():
    for seed in reference.cases(30, 2000):
        problem = random_network(seed, most_states=2)
        bound = stable_set_search(problem, *random_set_search(problem, np.random.default_rng(seed)))
        assert max(map(problem.graph.score, assignments(problem))) <= bound.upper, seed


@pytest.mark.parametrize("batch", [1, stable_sets.BATCH_ENTRIES])
def test_the_search_for_sets_finds_the_best_one(batch, monkeypatch):
    monkeypatch.setattr(stable_sets, "BATCH_ENTRIES", batch)
    for seed in reference.cases(15, 2000):
        model = penalised_sets(seed)
        best, order = reference.joint(model).max(), np.random.default_rng(seed).permutation(11)
        problem = posed(model)
        bound = stable_set_search(problem, 0, order, 0)
        assert bound.upper == best == problem.graph.score(bound.hint), seed
        assert stable_set_search(problem, 0, order, int(best)).hint is None


@pytest.mark.parametrize(
    ("order", "threshold", "reason"),
    [
        ([0, 1, 1], 0, "permutation"),
        ([0, 1], 0, "permutation"),
        ([0, 1, 2], -1, "range"),
        ([0, 1, 2], 4, "range"),
    ],
)
def test_malformed_searches_for_sets_are_rejected(order, threshold, reason):
    with pytest.raises(Rejected, match=reason):
        stable_set_search(posed(stable_sets_of_a_triangle()), 0, order, threshold)


def stable_sets_of_a_triangle():
    apart = np.array([[0, 0], [0, -np.inf]])
    tables = [([v], np.array([0.0, 1.0])) for v in range(3)] + [([[0, 1], [0, 2], [1, 2]], apart)]
    return Model.from_tables([2] * 3, tables, log=True)


def test_one_clique_closes_a_triangle():
    assert factorwise(add_cliques(posed(stable_sets_of_a_triangle()), [3], [1, 3, 5], [1.0])).upper == 1


@pytest.mark.parametrize(
    ("lengths", "states", "multipliers", "reason"),
    [
        ([3], [1, 2, 5], [1.0], "do not exclude"),
        ([2], [1, 1], [1.0], "ascending"),
        ([2], [1, 3], [-1.0], "negative"),
        ([2], [1, 6], [1.0], "out of range"),
        ([3, -1], [1, 3], [1.0, 1.0], "lengths"),
    ],
)
def test_false_cliques_are_rejected(lengths, states, multipliers, reason):
    with pytest.raises(Rejected, match=reason):
        add_cliques(posed(stable_sets_of_a_triangle()), lengths, states, multipliers)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"stages": [0, 0, 1]}, "one stage"),
        ({"limit": 9}, "limit"),
        ({"cap": 2**28}, "too large"),
        ({"moves": [0, STOP]}, "not a tree"),
        ({"moves": [STOP, AGAIN]}, "not a tree"),
        ({"moves": []}, "not a tree"),
        ({"moves": [3, STOP, STOP]}, "out of range"),
        ({"sides": [1]}, "sides"),
    ],
)
def test_malformed_searches_are_rejected(change, reason):
    valid = {
        "exponent": 0,
        "cap": 8,
        "limit": 2,
        "stages": [0, 1, 2],
        "moves": [0, STOP, STOP],
        "sides": [0, 1],
    }
    problem = posed(stable_sets_of_a_triangle())
    soft_arc_search(problem, **valid)
    with pytest.raises(Rejected, match=reason):
        soft_arc_search(problem, **valid | change)
    with pytest.raises(Rejected, match="summed"):
        soft_arc_search(posed(stable_sets_of_a_triangle(), "pr"), **valid)
