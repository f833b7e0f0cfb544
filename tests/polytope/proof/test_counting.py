"""Lemmas and search graphs hold the exact values, and damaged ones prove nothing false."""

import itertools
import math

import numpy as np
import pytest

from messagepassing import Budget, Model, OverBudget
from messagepassing.budget import clock
from messagepassing.cubes import Cubes
from polytope.proof.checking import check
from polytope.proof.derivation import REFUSALS, Rejected
from polytope.proof.implications import closure
from polytope.proof.questions import Question
from polytope.proof.rules.counting import count
from polytope.proof.rules.lemmas import entail
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.splits import meet
from polytope.proof.verdict import conclude, pose
from tests import reference
from tests.polytope.proof import recipes, recipes_counting
from tests.polytope.proof.test_rules import TRIANGLE
from tests.proving import certificate_of

NO_LEMMAS = [[]] * 5


def model_with_zeros(rng):
    """Clauses and sparse tables on small scopes, near the density at which they become infeasible."""
    is_binary = rng.random() < 0.6
    size = rng.integers(3, 10 if is_binary else 7)
    cardinalities = np.full(size, 2) if is_binary else rng.integers(1, 4, size)
    tables = []
    for _ in range(rng.integers(1, 4 * size)):
        scope = rng.permutation(size)[: rng.choice([1, 2, 3, 4], p=[0.05, 0.25, 0.6, 0.1])]
        shape = cardinalities[scope]
        table = rng.choice([0.5, 1.0, 3.0], shape) if rng.random() < 0.2 else np.ones(shape)
        if table.size > 2:
            table.flat[rng.integers(table.size, size=rng.choice([1, 1, 1, 2]))] = 0
        tables.append((scope, table))
    return Model.from_tables(cardinalities, tables)


def random_case(seed):
    rng = np.random.default_rng(seed)
    model = model_with_zeros(rng)
    question = recipes.random_question(model, rng)
    return rng, model, question, pose(model, question, Budget())


def replayed(model, question, root, bound):
    bound = meet(root, bound)
    return check(model, certificate_of(model, question, bound))


def searched(root, question, rng, calls=None):
    counter = recipes_counting.search_of(root, rng, calls, leaves=question.task != "mar")
    if not counter.has_graph:
        return factorwise(entail(root, *counter.lemmas()))
    lemmas, graph = counter.graph()
    return count(root, *lemmas, *graph, question.task == "mar")


def test_a_finished_search_proves_the_exact_answer():
    statuses = set()
    for seed in reference.cases(40, 3000):
        rng, model, question, root = random_case(seed)
        verdict = replayed(model, question, root, searched(root, question, rng))
        recipes.assert_true(model, verdict)
        statuses.add(verdict.status)
    assert statuses == {"solved", "infeasible"}


def test_a_search_that_is_cut_off_proves_an_interval():
    statuses = set()
    for seed in reference.cases(30, 2000):
        rng, model, question, root = random_case(seed)
        verdict = replayed(model, question, root, searched(root, question, rng, rng.integers(12)))
        recipes.assert_true(model, verdict)
        assert verdict.status == "infeasible" or math.isfinite(verdict.upper - verdict.lower)
        statuses.add(verdict.status)
    assert "bounded" in statuses


def test_a_snapshot_gives_the_same_bound_after_the_search_has_gone_on():
    for seed in reference.cases(20, 1000):
        rng, _, _, root = random_case(seed)
        counter = recipes_counting.search_of(root, rng, rng.integers(12), leaves=True)
        if not counter.has_graph:
            continue
        snapshot, graphs = counter.snapshot(), [counter.graph()]
        for _ in range(rng.integers(20)):
            counter.advance(root.budget, work=30)
        graphs.append(counter.graph(snapshot))
        then, later = (count(root, *lemmas, *graph, False) for lemmas, graph in graphs)
        assert (later.lower, later.upper) == pytest.approx((then.lower, then.upper))


def test_the_backbone_removes_exactly_the_impossible_states():
    for seed in reference.cases(30, 2000):
        rng, model, _, _ = random_case(seed)
        root = pose(model, Question("pr"), Budget())
        graph = recipes_counting.entailed(root, rng).graph
        possible = np.zeros(root.layout.state_count, bool)
        for states in itertools.product(*map(range, model.cardinalities)):
            score = root.graph.score(np.array(states))
            assert graph.score(np.array(states)) == score
            possible[root.layout.state_offsets[:-1] + states] |= score > -math.inf
        assert np.array_equal((graph.unary > -math.inf) & (graph.constant > -math.inf), possible)


def test_damaged_arguments_are_refused_or_still_true():
    """The damage keeps each number in range, so it reaches the checks behind those of the shape."""
    accepted = 0
    for seed in reference.cases(25, 3000):
        rng, model, question, root = random_case(seed)
        counter = recipes_counting.search_of(root, rng, leaves=question.task != "mar")
        lemmas, graph = counter.graph() if counter.has_graph else (counter.lemmas(), ())
        for _ in range(10):
            arguments = [array.copy() for array in (*lemmas, *graph)]
            for _ in range(rng.integers(1, 3)):
                damage(arguments[rng.integers(len(arguments))], rng)
            try:
                if graph:
                    bound = count(root, *arguments, question.task == "mar")
                else:
                    bound = factorwise(entail(root, *arguments))
            except REFUSALS:
                continue
            if not all(map(np.array_equal, arguments, (*lemmas, *graph))):
                accepted += 1
                recipes.assert_true(model, conclude(model, question, meet(root, bound).interval))
    assert accepted


def damage(array, rng):
    if not len(array):
        return
    one, other = rng.integers(len(array), size=2)
    match rng.integers(5):
        case 0:
            array[one] ^= 1
        case 1:
            array[one] = array[other]
        case 2:
            array[[one, other]] = array[[other, one]]
        case 3:
            array[one] -= 1
            array[other] += 1
        case _:
            array[one] = -1


@pytest.mark.usefixtures("cpu_clock")
def test_a_very_long_edge_keeps_to_the_time_limit():
    steps = 2_000_000
    root = pose(Model.from_tables([2], [((0,), [1, 1])]), Question("pr"), Budget())
    graph = [[1], [1], [], [1], [0], [steps], np.zeros(steps, np.int64), np.full(steps, -1), [0], []]
    began = clock()
    with pytest.raises(OverBudget):
        count(root.under(Budget.of(time_limit=0.3)), *NO_LEMMAS, *graph, False)
    assert clock() - began < 2


def test_a_lemma_cannot_prove_itself():
    root = pose(Model.from_tables([2], [((0,), [1, 1])]), Question("pr"), Budget())
    with pytest.raises(Rejected, match="earlier nogood"):
        entail(root, [1], [1], [1], [-1], [0])


def test_coupled_variables_are_not_components():
    """Each Boolean has a node of its own under the root, whatever joins the two."""
    graph = [[2, 1], [2, 2, 1], [4, 4], [1, 1, 0], [0, 1]]
    graph += [[1, 1, 1, 1, 0], [0, 1, 2, 3], [-1] * 4, [0, 0, 0, 0, 2], [0, 1]]

    def bound_with(table):
        root = pose(Model.from_tables([2, 2], [((0, 1), table)]), Question("pr"), Budget())
        return count(root, *NO_LEMMAS, *graph, False)

    assert bound_with(np.ones((2, 2))).lower == pytest.approx(math.log(4))
    with pytest.raises(Rejected, match="not a component"):
        bound_with([[1, 1], [1, 0]])
    with pytest.raises(Rejected, match="overlap"):
        bound_with([[1, 1], [1, 0.5]])


def test_a_sum_may_not_be_taken_outside_a_maximum():
    model = Model.from_tables([2, 2], [((0, 1), np.eye(2))])
    graph = [[1], [2], [], [2], [0, 1], [1, 1], [0, 1], [-1, -1], [0, 0], []]
    with pytest.raises(Rejected, match="outside a maximum"):
        count(pose(model, Question("mmap", (), (1,)), Budget()), *NO_LEMMAS, *graph, False)


def test_the_examples_are_as_specified():
    model = Model.from_tables([2, 2], [((0, 1), [[1, 0], [0, 0]])])
    root = pose(model, Question("pr"), Budget())
    cubes = Cubes.of(root.graph, root.budget)
    assert (cubes.lengths.tolist(), cubes.literals.tolist()) == ([1, 2], [3, 1, 2])
    assert entail(root, [1], [1], [1], [-1], [1]).graph.unary.tolist() == [0, -math.inf, 0, -math.inf]

    graph = [[1], [1], [], [3], [0, 1, 2], [3], [0, 3, 5], [-1] * 3, [0], []]
    best = count(pose(TRIANGLE, Question("map"), Budget()), *NO_LEMMAS, *graph, False)
    assert (best.lower, best.upper) == pytest.approx((2, 3))
    assert best.interval.assignment.tolist() == [0, 1, 1]
    total = count(pose(TRIANGLE, Question("pr"), Budget()), *NO_LEMMAS, *graph, False)
    assert (total.lower, total.upper) == pytest.approx((2, 3 + 3 * math.log(2)))


def test_the_closure_is_that_of_matrix_powers():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        arcs = rng.random((12, 12)) < rng.uniform(0.03, 0.2)
        reached = np.linalg.matrix_power(arcs | np.eye(12, dtype=bool), 12)
        bits = 1 << np.arange(12)
        assert np.array_equal(closure(bits[:, None], *np.nonzero(arcs), Budget())[:, 0], reached @ bits)
