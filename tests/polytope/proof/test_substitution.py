"""Equivalent and defined variables go, and the exact values stay."""

import numpy as np
import pytest

import polytope
from messagepassing import Budget, Model
from polytope.proof.checking import check
from polytope.proof.derivation import REFUSALS, Rejected
from polytope.proof.questions import Question
from polytope.proof.rules.splits import meet
from polytope.proof.rules.substitution import substitute
from polytope.proof.verdict import pose
from polytope.provers.equivalences import substituted
from polytope.provers.logic import simplified
from tests import reference
from tests.polytope.proof import recipes, recipes_logic, recipes_sums
from tests.proving import certificate_of

IMPLIES = np.array([[1, 1], [0, 1]])


def logical_model(rng):
    """Cycles of implications, permutations and functions, under a few tables of weights."""
    count, states = rng.integers(2, 7), rng.choice([2, 2, 2, 3])
    tables = []
    for _ in range(rng.integers(1, 3)):
        ring = rng.permutation(count)[: rng.integers(2, count + 1)]
        names = [rng.permutation(states) for _ in range(count)]
        for u, v in zip(ring, np.roll(ring, -1), strict=True):
            kinds = [
                np.eye(states),
                np.triu(np.ones((states, states))),
                np.eye(states)[[0, *range(states - 1)]],
            ]
            table = kinds[rng.choice(3, p=[0.35, 0.55, 0.1])][np.ix_(names[u], names[v])]
            tables.append(((u, v), table * rng.uniform(0.1, 3, table.shape)))
    for _ in range(rng.integers(4)):
        scope = rng.permutation(count)[: rng.integers(1, 4)]
        shape = [states] * len(scope)
        tables.append((scope, rng.uniform(0.1, 3, shape) * (rng.random(shape) > 0.15)))
    return Model.from_tables([states] * count, tables)


def verdict_through(reduced, root, model, question, rng):
    ending = recipes.exactly if reduced.maximised.any() else recipes_sums.contracted
    bound = meet(root, ending(reduced, rng))
    return check(model, certificate_of(model, question, bound))


def test_reductions_keep_the_exact_value_and_marginals():
    shrunk = 0
    seeds = reference.cases(60, 2000)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        model = logical_model(rng)
        question = recipes.random_question(model, rng)
        root = pose(model, question, Budget())
        value = reference.value(model, np.flatnonzero(root.maximised), dict(question.evidence))
        merged, wants_marginals = substituted(root), question.task == "mar"
        shrunk += merged is not root
        for reduced in (
            merged,
            recipes_logic.with_a_function(root, rng),
            simplified(root, marginals=wants_marginals),
        ):
            verdict = verdict_through(reduced, root, model, question, rng)
            recipes.assert_true(model, verdict)
            assert verdict.upper == pytest.approx(value)
            assert not wants_marginals or verdict.status != "bounded"
        states = rng.integers(merged.layout.cardinalities)
        assert root.graph.score(merged.assignment_in(root, states)) == pytest.approx(
            merged.graph.score(states)
        )
    assert shrunk > len(seeds) / 4


def test_damaged_arguments_are_refused_or_still_true():
    for seed in reference.cases(150, 4000):
        rng = np.random.default_rng(seed)
        model = logical_model(rng)
        question = recipes.random_question(model, rng)
        root = pose(model, question, Budget())
        if (merged := substituted(root)) is root:
            continue
        arguments = {name: array.copy() for name, array in merged.step.arguments.items()}
        damaged = arguments[rng.choice(list(arguments))]
        damaged[rng.integers(len(damaged))] += rng.choice([-2, -1, 1, 2])
        try:
            reduced = substitute(root, **arguments)
        except REFUSALS:
            continue
        recipes.assert_true(model, verdict_through(reduced, root, model, question, rng))


def test_reasons_may_not_lean_on_each_other():
    root = pose(Model.from_tables([2] * 3, [((1, 2), np.eye(2))]), Question("pr"), Budget())
    with pytest.raises(Rejected, match="circle"):
        substitute(root, [0, 0, 0], [0, 1, 0, 1], [3, 3, 3, 3])


def test_a_maximised_variable_does_not_follow_a_summed_one():
    root = pose(Model.from_tables([2] * 2, [((0, 1), np.eye(2))]), Question("mmap", (), (1,)), Budget())
    with pytest.raises(Rejected, match="follows a sum"):
        substitute(root, [0, 0], [0, 1], [2, 2])
    assert substituted(root).maximised.tolist() == [True]


def test_a_long_cycle_of_implications_goes_in_one_step():
    ring = np.arange(5000)
    model = Model.from_tables([2] * len(ring), [(np.column_stack([ring, np.roll(ring, 1)]), IMPLIES)])
    assert substituted(pose(model, Question("pr"), Budget())).layout.variable_count == 1


def test_a_wide_circuit_that_nothing_reads_is_counted_exactly():
    rng, inputs, count = np.random.default_rng(0), 38, 500
    nand = np.eye(2)[[[1, 1], [1, 0]]]
    gates = [((*rng.choice(gate, 2, replace=False), gate), nand) for gate in range(inputs, count)]
    solution = polytope.solve(Model.from_tables([2] * count, gates), "pr")
    assert solution.objective.exact == 2**inputs
