"""Search graphs that no prover wrote: built from the specification, with and without mistakes."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pytest

from messagepassing import Budget, Model
from messagepassing.cubes import Cubes
from polytope.proof.derivation import Rejected
from polytope.proof.questions import Question
from polytope.proof.rules.counting import count
from polytope.proof.rules.lemmas import NONE, entail
from polytope.proof.rules.splits import meet
from polytope.proof.verdict import conclude, pose
from tests import reference
from tests.polytope.proof import recipes
from tests.polytope.proof.test_counting import NO_LEMMAS, random_case

MISTAKES = ["cache", "split", "reason", "dead branch", "lost child", "twin child", "order", "decision"]


class Edge(NamedTuple):
    steps: list  # of (literal, reason)
    children: list


class Node(NamedTuple):
    own: list
    edges: list


def graph_arguments(nodes, homes=None):
    """Each node is a level of its own. By default, its home is the first edge that has it as a child."""
    edges = [edge for node in nodes for edge in node.edges]
    steps = [step for edge in edges for step in edge.steps]
    if homes is None:
        parents = [[e for e, edge in enumerate(edges) if n in edge.children] for n in range(len(nodes) - 1)]
        homes = [min(each, default=0) for each in parents]
    return {
        "level_sizes": [1] * len(nodes),
        "edge_counts": [len(node.edges) for node in nodes],
        "homes": homes,
        "own_counts": [len(node.own) for node in nodes],
        "own_booleans": [boolean for node in nodes for boolean in node.own],
        "step_counts": [len(edge.steps) for edge in edges],
        "step_literals": [literal for literal, _ in steps],
        "step_reasons": [reason for _, reason in steps],
        "child_counts": [len(edge.children) for edge in edges],
        "children": [child for edge in edges for child in edge.children],
    }


class Builder:
    """A search on sets, which knows every model. Its lemmas are resolvents of any part of the problem."""

    def __init__(self, problem, rng, guessing, mistake=None, leaves=0.0):
        cubes = Cubes.of(problem.graph, problem.budget)
        self.rng, self.guessing, self.mistake, self.leaves = rng, guessing, mistake, leaves
        self.maximised = problem.maximised[cubes.variables]
        self.booleans = frozenset(range(cubes.boolean_count))
        self.cubes = [frozenset(each.tolist()) for each in np.split(cubes.literals, cubes.offsets[1:])[:-1]]
        self.pairs, self.tracked = (
            [self.cubes[pair] for pair in cubes.pairs],
            frozenset(cubes.tracked.tolist()),
        )
        self.nogoods, self.originals = self.cubes[: cubes.nogood_count], cubes.nogood_count
        self.hints, self.nodes, self.cache, self.makers = [], [], {}, {}

    def slips(self, mistake):
        return mistake == self.mistake and self.rng.random() < 0.3

    def refutation(self, literals):
        """The number of a nogood within the literals, or None if they hold in some model."""
        for number, nogood in enumerate(self.nogoods):
            if nogood <= literals:
                return number
        free = self.booleans - {literal >> 1 for literal in literals}
        if not free:
            return None
        false, reasons = 2 * min(free), []
        for literal in (false, false + 1):
            reason = self.refutation(literals | {literal})
            if reason is None or literal not in self.nogoods[reason]:
                return reason
            reasons.append(reason)
        self.nogoods.append((self.nogoods[reasons[0]] | self.nogoods[reasons[1]]) - {false, false + 1})
        self.hints += [(false + 1, reasons[0]), (NONE, reasons[1])]
        return len(self.nogoods) - 1

    def lemmas(self):
        lemmas = self.nogoods[self.originals :]
        literals, reasons = np.array(self.hints, int).reshape(-1, 2).T
        return list(map(len, lemmas)), list(itertools.chain(*lemmas)), [2] * len(lemmas), literals, reasons

    def closed(self, context):
        implied = {literal ^ 1 for pair in self.pairs for literal in pair if pair - {literal} <= context}
        return context if implied <= context else self.closed(context | implied)

    def node(self, booleans, cubes, context):
        key = booleans, None if self.mistake == "cache" else cubes
        if key not in self.cache:
            is_summed = not self.maximised[list(booleans)].any() or self.slips("order")
            is_leaf = context and is_summed and self.rng.random() < self.leaves
            branches = [] if is_leaf else self.branches(booleans, context)
            edges = [self.edge(booleans, cubes, context, steps) for steps in branches]
            self.cache[key] = len(self.nodes)
            self.nodes.append(Node(self.rng.permutation(sorted(booleans)).tolist(), edges))
        return self.cache[key]

    def branches(self, booleans, context):
        """The steps of each edge."""
        if not booleans:
            return [[]]
        query = [boolean for boolean in booleans if self.maximised[boolean] and not self.slips("order")]
        literal = int(2 * self.rng.choice(sorted(query or booleans)) + self.rng.integers(2))
        for forced in (literal, literal ^ 1):
            reason = self.refutation(context | {forced ^ 1})
            if reason is not None and not self.slips("dead branch"):
                return [[(forced, reason)]]
        if self.nogoods and self.slips("reason"):
            return [[(literal, int(self.rng.integers(len(self.nogoods))))]]
        if self.rng.random() < self.guessing:
            return [[(literal, NONE)]]
        return [[(literal, NONE)], [(literal if self.slips("decision") else literal ^ 1, NONE)]]

    def edge(self, booleans, cubes, context, steps):
        context = self.closed(context | {literal for literal, _ in steps})
        free = booleans - {literal >> 1 for literal in context}
        live = [cube for cube in cubes if not any(literal ^ 1 in context for literal in self.cubes[cube])]
        scopes = {cube: free & {literal >> 1 for literal in self.cubes[cube]} for cube in live}
        links = [*scopes.values(), *(free & {literal >> 1 for literal in pair} for pair in self.pairs)]
        parts = [frozenset([boolean]) for boolean in free]
        for link in links:
            if link and not self.slips("split"):
                joined = frozenset().union(*(part for part in parts if part & link))
                parts = [joined, *(part for part in parts if not part & link)]
        edge = Edge(steps, [])
        for part in parts:
            if not self.slips("lost child"):
                child = self.node(part, frozenset(cube for cube in live if scopes[cube] & part), context)
                edge.children.extend([child] * (2 if self.slips("twin child") else 1))
                self.makers.setdefault(child, edge)
        return edge

    def arguments(self):
        """A node's home is the edge that made it."""
        self.node(self.booleans, self.tracked, frozenset())
        edges = [id(edge) for node in self.nodes for edge in node.edges]
        homes = [edges.index(id(self.makers[node])) for node in range(len(self.nodes) - 1)]
        return graph_arguments(self.nodes, homes) | {"level_sizes": self.level_sizes()}

    def level_sizes(self):
        """A level goes on until a node has a child in it."""
        starts = [0]
        for number, node in enumerate(self.nodes):
            if any(child >= starts[-1] for edge in node.edges for child in edge.children):
                starts.append(number)
        return np.diff([*starts, len(self.nodes)])


def built_verdict(seed, guessing, mistake=None):
    """The model and what a random graph proves of it, or None if it is infeasible and so has no graph."""
    rng, model, question, root = random_case(seed)
    builder = Builder(
        root, rng, guessing, mistake, leaves=0 if question.task == "mar" else rng.choice([0, 0.4])
    )
    if builder.refutation(frozenset()) is not None:
        assert entail(root, *builder.lemmas()).graph.constant == -math.inf
        return None
    graph = builder.arguments()
    bound = count(root, *builder.lemmas(), **graph, marginals=question.task == "mar")
    return model, conclude(model, question, meet(root, bound).interval)


@pytest.mark.parametrize("guessing", [0, 0.2])
def test_a_graph_that_follows_the_specification_is_accepted_and_true(guessing):
    for seed in reference.cases(10, 500):
        if built := built_verdict(seed, guessing):
            recipes.assert_true(*built)
            assert guessing or built[1].status in ("solved", "infeasible")


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_search_that_makes_a_mistake_proves_nothing_false(mistake):
    for seed in reference.cases(8, 500):
        try:
            built = built_verdict(seed, 0.05, mistake)
        except Rejected:
            continue
        if built:
            recipes.assert_true(*built)


def posed(size, *tables):
    return pose(Model.from_tables([2] * size, list(tables)), Question("pr"), Budget())


def decided(boolean):
    return Node([boolean], [Edge([(2 * boolean, NONE)], []), Edge([(2 * boolean + 1, NONE)], [])])


def forced(literal, reason=NONE):
    return Node([literal >> 1], [Edge([(literal, reason)], [])])


def leaf(*booleans):
    return Node(list(booleans), [])


def product(*children):
    return Node([], [Edge([], list(children))])


FREE = posed(2)
EXCLUSIVE = posed(2, ((0, 1), [[1, 1], [1, 0]]))
NOT_ONE = posed(2, ((0,), [1, 0]))
SOFT = posed(2, ((0, 1), [[1, 1], [1, 0.5]]))
NEITHER = posed(2, ((0, 1), np.eye(2)), ((1, 0), 1 - np.eye(2)))
STEEP = posed(2, ((0,), [1, 1e-200]), ((1,), [1, 1e-200]))
APART = [decided(0), decided(1), product(0, 1)]
FAULTY_GRAPHS = [
    ("root lacks", FREE, [decided(0)]),
    ("leaves out", FREE, [decided(0)._replace(own=[0, 1])]),
    ("overlap", FREE, [decided(0), decided(1), product(0, 1, 1)]),
    ("outside its node", FREE, [Node([0], [Edge([(0, NONE), (2, NONE)], [])]), decided(1), product(0, 1)]),
    ("contradicts itself", FREE, [Node([0, 1], [Edge([(0, NONE), (1, NONE), (2, NONE)], [])])]),
    ("contradicts itself", EXCLUSIVE, [Node([0, 1], [Edge([(1, NONE), (3, NONE)], [])])]),
    ("violates a nogood", NOT_ONE, APART),
    ("premise is not known", EXCLUSIVE, [Node([0, 1], [Edge([(0, 0), (2, NONE)], [])])]),
    ("premise is not known", EXCLUSIVE, [Node([0, 1], [Edge([(0, 0), (3, NONE)], [])])]),
    ("opposite literals", FREE, [Node([0], forced(0).edges * 2), *APART[1:]]),
    ("branch is empty", FREE, [decided(0), decided(1), Node([], [Edge([], [0, 1])] * 2)]),
    ("more than two edges", FREE, [Node([0], decided(0).edges * 2), *APART[1:]]),
    ("earlier level", FREE, [Node([0, 1], [Edge([], [0])])]),
    ("root is a leaf", FREE, [leaf(0, 1)]),
    ("Boolean twice", FREE, [leaf(0, 1, 0), product(0)]),
    ("has no model", NEITHER, [leaf(0, 1), product(0)]),
    ("out of range", STEEP, [leaf(0, 1), product(0)]),
    ("out of range", posed(1001), [leaf(*range(1001)), product(0)]),
    ("too wide", posed(33, *[((0, b), np.eye(2)) for b in range(1, 33)]), [leaf(*range(33)), product(0)]),
    ("not a component", EXCLUSIVE, [leaf(0), leaf(1), product(0, 1)]),
    ("overlap", SOFT, [leaf(0), leaf(1), product(0, 1)]),
    ("not a component", SOFT, [decided(1), Node([0], [Edge([(0, NONE)], [0]), Edge([(1, NONE)], [0])])]),
]


@pytest.mark.parametrize(("message", "problem", "nodes"), FAULTY_GRAPHS)
def test_each_condition_on_a_graph_is_checked(message, problem, nodes):
    with pytest.raises(Rejected, match=message):
        count(problem, *NO_LEMMAS, **graph_arguments(nodes), marginals=False)


@pytest.mark.parametrize(
    ("message", "changes"),
    [
        ("level is empty", {"level_sizes": [3, -1, 1]}),
        ("do not hold the nodes", {"level_sizes": [2, 2]}),
        ("Booleans and a home", {"homes": [4]}),
        ("child of its home", {"homes": [4, 0]}),
        ("count of children", {"child_counts": [0, 0, 0, 2]}),
        ("needs a reason", {"step_reasons": [NONE]}),
        ("miscounted", {"own_counts": [2, 1, -1]}),
        ("Boolean is out of range", {"own_booleans": [0, -1]}),
        ("literal is out of range", {"step_literals": [0, 1, -2, -1]}),
        ("reason is out of range", {"step_reasons": [NONE, NONE, NONE, -2]}),
        ("earlier level", {"children": [0, -2]}),
    ],
)
def test_each_condition_on_the_shape_is_checked(message, changes):
    with pytest.raises(Rejected, match=message):
        count(FREE, *NO_LEMMAS, **graph_arguments(APART) | changes, marginals=False)


@pytest.mark.parametrize(
    ("message", "lemmas"),
    [
        ("count of hints", ([2, 0], [1, 3], [1], [NONE], [0])),
        ("needs a reason", ([2], [1, 3], [1], [NONE], [])),
        ("lemma's literal", ([3], [1, 3, -1], [1], [NONE], [0])),
        ("hint's literal", ([2], [1, 3], [2], [4, NONE], [0, 0])),
        ("no conflict", ([1], [1], [1], [2], [0])),
        ("no conflict", ([2, 0], [1, 3], [1, 0], [NONE], [0])),
        ("premise is not known", ([1], [1], [1], [NONE], [0])),
        ("premise is not known", ([0], [], [3], [2, 1, NONE], [0, 0, 0])),
    ],
)
def test_each_condition_on_a_lemma_is_checked(message, lemmas):
    with pytest.raises(Rejected, match=message):
        entail(EXCLUSIVE, *lemmas)


def test_a_unit_lemma_is_known_only_after_its_own_proof():
    """The hint needs the literal 1, which the lemma {0} would give."""
    with pytest.raises(Rejected, match="premise is not known"):
        entail(NOT_ONE, [1], [0], [1], [NONE], [0])


def test_marginals_need_every_variable_summed():
    problem = pose(Model.from_tables([2, 2], []), Question("map"), Budget())
    with pytest.raises(Rejected, match="maximised"):
        count(problem, *NO_LEMMAS, **graph_arguments(APART), marginals=True)


def test_a_leaf_serves_neither_marginals_nor_a_maximum():
    graph = graph_arguments([leaf(0, 1), product(0)])
    with pytest.raises(Rejected, match="no marginals"):
        count(FREE, *NO_LEMMAS, **graph, marginals=True)
    problem = pose(Model.from_tables([2, 2], []), Question("mmap", (), (1,)), Budget())
    with pytest.raises(Rejected, match="maximised Boolean"):
        count(problem, *NO_LEMMAS, **graph, marginals=False)


def test_an_open_sibling_without_a_model_cannot_lend_its_lemma_to_a_shared_node():
    """Variable 0 in state 1 leaves 1 and 2 no model, so a true lemma forbids it together with state 1 of 3.

    That prunes the node of variable 3 there, and the other branch shares the node (Sang et al. 2004).
    """
    problem = posed(4, ((0, 1, 2), [np.ones((2, 2)), np.eye(2)]), ((1, 2), 1 - np.eye(2)))
    builder = Builder(problem, None, 0)
    reason = builder.refutation(frozenset([1]))  # within {1, 7} too
    sibling = Node([1, 2], [Edge([(2, NONE)], [])])
    root = Node([0], [Edge([(1, NONE)], [0, 1]), Edge([(0, NONE)], [0, 2])])
    graph = graph_arguments([forced(6, reason), sibling, sibling, root])
    with pytest.raises(Rejected, match="violates a nogood"):
        count(problem, *builder.lemmas(), **graph, marginals=False)
