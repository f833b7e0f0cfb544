"""Random but valid uses of every rule. The soundness tests run them, and the fuzzer damages their steps.

A transformation maps (problem, rng) to a problem; an ending maps it to a bound. To cover a new rule, add
a module `recipes_<name>.py` beside this one that appends to TRANSFORMATIONS or ENDINGS.
"""

import math
import pkgutil
from importlib import import_module
from pathlib import Path

import numpy as np

from messagepassing.budget import Budget
from polytope.proof.checking import certify
from polytope.proof.questions import Question
from polytope.proof.rules.cycles import add_cycles
from polytope.proof.rules.maxima import (
    dominate,
    factorwise,
    least_score,
    prune,
    refute,
    round_down,
    score_lattice,
)
from polytope.proof.rules.reductions import compact, eliminate, fix
from polytope.proof.rules.shifts import add_factors, propagate, shift
from polytope.proof.rules.splits import branch, components, inherit, join, meet, part
from polytope.proof.verdict import conclude, pose
from polytope.provers.presolve import component_labels
from tests import reference

FUZZED_ELSEWHERE = set()  # the rules that need a term of the question, and have a fuzzer of their own


def shifted(problem, rng):
    layout = problem.layout
    scopes = [set(layout.scope(f)) for f in range(layout.factor_count)]
    arcs = [(p, c) for p, big in enumerate(scopes) for c, small in enumerate(scopes) if small <= big]
    parents, children = np.array(arcs, np.int64).reshape(-1, 2)[rng.random(len(arcs)) < 0.5].T
    size = rng.choice([1e-3, 1, 1e12])
    return shift(problem, parents, children, size * rng.normal(size=layout.sizes[children].sum()))


def widened(problem, rng):
    scope = np.sort(rng.permutation(problem.layout.variable_count)[:3])
    return add_factors(problem, [len(scope)], scope) if len(scope) > 1 else problem


def pruned(problem, rng):
    return prune(problem, max(factorwise(problem).upper, -1e6) - rng.choice([0, 1, 10]))


def dominated(problem, rng):
    layout, theta = problem.layout, problem.graph.theta
    chosen = np.flatnonzero(problem.maximised & (layout.cardinalities > 1) & np.isfinite(theta).all())
    flipped = rng.integers(2, size=len(chosen))
    return dominate(
        problem, layout.state_offsets[chosen] + flipped, layout.state_offsets[chosen] + 1 - flipped
    )


def fixed(problem, rng):
    states = rng.integers(problem.layout.cardinalities)
    return fix(problem, np.where(rng.random(len(states)) < 0.3, states, -1))


def eliminated(problem, rng):
    candidates = np.flatnonzero(problem.maximised == problem.maximised.all())
    return eliminate(problem, np.isin(np.arange(len(problem.maximised)), rng.permutation(candidates)[:1]))


def with_cycle(problem, rng):
    """A triangle over new pair factors, or through the ground if there are only two variables."""
    count, first = problem.layout.variable_count, problem.layout.factor_count
    if count < 2:
        return problem
    a, b, *rest = np.sort(rng.permutation(count)[:3])
    if rest and rng.random() < 0.5:
        nodes, factors = [a, b, rest[0]], [first, first + 1, first + 2]
        problem = add_factors(problem, [2, 2, 2], [a, b, b, rest[0], a, rest[0]])
    else:
        nodes, factors = [a, b, -1], [first, b, a]
        problem = add_factors(problem, [2], [a, b])
    sides = rng.random(sum(problem.layout.cardinalities[v] for v in nodes if v >= 0)) < 0.5
    odd = [True] * 3 if rng.random() < 0.3 else rng.permutation([True, False, False])
    return add_cycles(
        problem, nodes, sides, factors, [0, 1, 1, 2, 2, 0], [3], [0, 1, 2], odd, [rng.exponential()]
    )


def exactly(problem, rng):
    while problem.layout.variable_count:
        problem = eliminated(problem, rng)
    return factorwise(problem)


def branched(problem, rng):
    if not problem.layout.factor_count:
        return factorwise(problem)
    factor = rng.integers(problem.layout.factor_count)
    size = problem.layout.sizes[factor]
    split = branch(problem, factor, rng.integers(min(size, 2), size=size))
    parts = [part(split, index) for index in range(split.junction.count)]
    return join(*(inherit(p, factorwise(problem)) if rng.random() < 0.2 else proof(p, rng, 1) for p in parts))


def separated(problem, rng):
    if not problem.layout.variable_count:
        return factorwise(problem)
    split = components(problem, component_labels(problem.layout))
    return join(*(exactly(part(split, index), rng) for index in range(split.junction.count)))


def rounded(problem, rng):
    bound = proof(problem, rng, 1)
    return round_down(problem, bound) if score_lattice(problem) else bound


def refuted(problem, rng):
    """Pruning just below every score leaves an infeasible problem with a finite upper bound."""
    least = least_score(problem)
    bound = proof(prune(problem, min(least, 1e6) - 1), rng, 1)
    return refute(problem, bound) if bound.about(problem.origin).upper < least else bound


TRANSFORMATIONS = [
    shifted,
    widened,
    pruned,
    dominated,
    fixed,
    eliminated,
    with_cycle,
    lambda problem, rng: propagate(problem, rng.integers(1, 4)),
    lambda problem, rng: compact(problem),
]
ENDINGS = [exactly, branched, separated, rounded, refuted, lambda problem, rng: factorwise(problem)]


def proof(problem, rng, most=4):
    for _ in range(rng.integers(most + 1)):
        problem = TRANSFORMATIONS[rng.integers(len(TRANSFORMATIONS))](problem, rng)
    return ENDINGS[rng.integers(len(ENDINGS))](problem, rng)


def random_question(model, rng):
    task, count = rng.choice(["map", "pr", "mar", "mmap"]), len(model.cardinalities)
    observed = np.flatnonzero(rng.random(count) < 0.15).tolist()
    evidence = tuple((v, int(rng.integers(model.cardinalities[v]))) for v in observed)
    query = tuple(np.flatnonzero(rng.random(count) < 0.5).tolist())
    return Question(str(task), evidence, query if task == "mmap" else None)


def certified(model, rng):
    """The verdict and certificate of a random proof about a random question."""
    question = random_question(model, rng)
    root = pose(model, question, Budget())
    witness = np.where(root.maximised, rng.integers(root.layout.cardinalities), -1)
    bound = meet(root, proof(root, rng), proof(fix(root, witness), rng, 1))
    verdict = conclude(model, question, bound.interval)
    return verdict, certify(model, verdict, bound)


def assert_true(model, verdict):
    """Everything in the verdict holds in exact arithmetic, for a model of weights."""
    evidence = dict(verdict.evidence)
    maximised = range(len(model.cardinalities)) if verdict.task == "map" else verdict.query or ()
    weight = reference.exact_weight(model, maximised, evidence)
    assert reference.encloses(verdict.lower, verdict.upper, weight)
    if verdict.assignment is not None:
        chosen = {v: verdict.assignment[v] for v in maximised}
        assert all(chosen.get(v, state) == state for v, state in evidence.items())
        assert reference.encloses(
            verdict.lower, math.inf, reference.exact_weight(model, (), evidence | chosen)
        )
    if verdict.marginals and weight:
        for v, (lows, highs) in enumerate(zip(verdict.marginals.lower, verdict.marginals.upper, strict=True)):
            for state, (low, high) in enumerate(zip(lows.tolist(), highs.tolist(), strict=True)):
                possible = evidence.get(v, state) == state
                assert (
                    low
                    <= possible * reference.exact_weight(model, (), evidence | {v: state}) / weight
                    <= high
                )


for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
    if module.name.startswith("recipes_"):
        import_module(f"{__package__}.{module.name}")
