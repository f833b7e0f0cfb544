"""Recipes for learnt nogoods and search graphs."""

from messagepassing.counting.counter import Counter
from messagepassing.counting.leaves import LeafCosts
from messagepassing.cubes import Cubes
from polytope.proof.rules.counting import count
from polytope.proof.rules.lemmas import entail
from polytope.proof.rules.maxima import factorwise
from tests.polytope.proof import recipes


def backbone_lemmas(problem):
    counter = Counter(Cubes.of(problem.graph, problem.budget))
    while not counter.finished:
        counter.advance(problem.budget)
    return counter.lemmas()


def entailed(problem, rng):
    return entail(problem, *backbone_lemmas(problem))


def search_of(problem, rng, calls=None, leaves=False):
    """A search in a random order with the query first. It is cut off after so many short calls."""
    cubes = Cubes.of(problem.graph, problem.budget)
    priorities = (
        rng.choice([0, 50]) * rng.random(cubes.boolean_count) + 1e9 * problem.maximised[cubes.variables]
    )
    costs = LeafCosts(
        0, 0, 1e-3, rng.choice([0, 3]), rng.choice([30, 1e4]), problem.maximised[cubes.variables]
    )
    counter = Counter(cubes, priorities, 2.0, costs if leaves else None)
    while not counter.finished and (calls is None or calls > 0 or not counter.has_graph):
        counter.advance(problem.budget, work=int(rng.choice([0, 30, 1000])))
        calls = calls and calls - 1
    return counter


def counted(problem, rng):
    marginals = not problem.maximised.any() and rng.random() < 0.6
    counter = search_of(problem, rng, None if rng.random() < 0.6 else rng.integers(20), leaves=not marginals)
    if not counter.has_graph:
        return factorwise(entailed(problem, rng))
    lemmas, graph = counter.graph()
    return count(problem, *lemmas, *graph, marginals)


recipes.TRANSFORMATIONS.append(entailed)
recipes.ENDINGS.append(counted)
