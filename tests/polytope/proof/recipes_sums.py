"""Recipes for the rules on exact sums and marginals."""

import numpy as np

from polytope.proof.rules.contraction import contract
from polytope.proof.rules.marginals import carry_back, condition, confine, sum_out
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import flatten
from polytope.proof.rules.self_avoiding_walk_tree import localise
from polytope.proof.rules.shifts import probe
from polytope.proof.rules.splits import join, part
from polytope.provers.presolve import independent
from tests.polytope.proof import recipes


def for_sums(recipe):
    def ending(problem, rng):
        suits = problem.layout.variable_count and not problem.maximised.any()
        return recipe(problem, rng) if suits else factorwise(problem)

    return ending


def contracted(problem, rng, marginals=True):
    """Along a random tree."""
    count = problem.layout.factor_count + 1
    waiting, steps = list(range(count)), []
    while len(waiting) > 1:
        steps.append([waiting.pop(rng.integers(len(waiting))) for _ in range(2)])
        waiting.append(count + len(steps) - 1)
    return contract(problem, *np.array(steps, np.int64).reshape(-1, 2).T, marginals, rng.choice([1, 2, 5]))


def localised(problem, rng):
    roots = rng.permutation(problem.layout.variable_count)[: rng.integers(1, 7)]
    return localise(problem, roots, rng.choice([1, 1e-2, 1e-9]))


def conditioned(problem, rng):
    split = condition(problem, rng.integers(problem.layout.variable_count))
    endings = [contracted, lambda p, rng: contracted(p, rng, False), lambda p, rng: recipes.proof(p, rng, 1)]
    return join(*(endings[rng.integers(3)](part(split, k), rng) for k in range(split.junction.count)))


def confined(problem, rng):
    whole = contracted(problem, rng) if rng.random() < 0.7 else factorwise(problem)
    return contracted(confine(problem, whole, rng.random(problem.layout.state_count) < 0.85), rng)


def carried(problem, rng):
    count = problem.layout.variable_count
    reduced = sum_out(problem, independent(problem.layout, rng.random(count) < 0.7))
    deeper = reduced.layout.variable_count and rng.random() < 0.5
    bound = (carried if deeper else contracted)(reduced, rng)
    return carry_back(reduced, bound) if bound.upper > -np.inf else bound


def flattened(problem, rng):
    layout = problem.layout
    return flatten(problem, (rng.random(layout.factor_count) < 0.4) & (layout.arities > 1))


def probed(problem, rng):
    return probe(problem, rng.permutation(problem.layout.state_count))


recipes.TRANSFORMATIONS.extend([flattened, probed])
recipes.ENDINGS.extend(map(for_sums, [contracted, localised, conditioned, confined, carried]))
