"""Random uses of mini-buckets, search over them, and averaging."""

import numpy as np

from messagepassing.mini_buckets.plans import plan_buckets
from polytope.proof.rules.buckets import WHOLE
from polytope.proof.rules.entropy import CERTAIN, average, maximise, neglect, sum_all
from polytope.proof.rules.search import search
from polytope.provers.mini_buckets.rounds import checked
from tests.polytope.proof.recipes import ENDINGS, TRANSFORMATIONS


def random_elimination(problem, rng, sums_first, signed):
    order = rng.permutation(problem.layout.variable_count)
    if sums_first:
        order = order[np.argsort(problem.maximised[order], kind="stable")]
    plan = plan_buckets(problem.layout, order, rng.choice([1, 1, 9, 1000]), problem.budget)
    shares = rng.integers(1, WHOLE // 64, plan.count) * rng.choice([-64, 1] if signed else [1], plan.count)
    shares[plan.firsts[:-1]] += WHOLE - np.add.reduceat(shares, plan.firsts[:-1])
    entries = plan.layout.sizes[plan.first_shift : len(plan.homes)].sum()
    return checked(problem, plan, shares / WHOLE, rng.choice([0, 1, 1e12]) * rng.normal(size=entries))


def in_mini_buckets(problem, rng):
    return random_elimination(problem, rng, rng.random() < 0.7, rng.random() < 0.5)


def searched(problem, rng):
    elimination = random_elimination(problem, rng, True, False)
    threshold = None if rng.random() < 0.5 else max(elimination.upper, -1e6) - rng.choice([0, 1, 10])
    return search(problem, elimination, rng.choice([1, 2, 5, 1000]), threshold)


def averaged(problem, rng):
    shares = [
        rng.multinomial(CERTAIN, rng.dirichlet(np.full(states, rng.choice([0.01, 1]))))
        * (not maximised and rng.random() < 0.5)
        for states, maximised in zip(problem.layout.cardinalities, problem.maximised, strict=True)
    ]
    return average(problem, np.concatenate([np.zeros(0, np.int64), *shares]))


def neglected(problem, rng):
    return neglect(problem, rng.choice([0, 1, 50]))


TRANSFORMATIONS.extend(
    [averaged, neglected, lambda problem, _: maximise(problem), lambda problem, _: sum_all(problem)]
)
ENDINGS.extend([in_mini_buckets, searched])
