import itertools

import numpy as np

from messagepassing import Model
from polytope.proof.rules.cliques import add_cliques, conflicts
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import compact
from polytope.proof.rules.soft_arcs import AGAIN, STOP, soft_arc_search
from polytope.proof.rules.splits import branch, join, part
from polytope.proof.rules.stable_sets import stable_set_search, stable_sets
from tests.polytope.proof.recipes import ENDINGS, TRANSFORMATIONS, exactly


def with_cliques(problem, rng):
    variables = problem.layout.state_variables
    excludes = variables[:, None] == variables
    excludes[conflicts(problem)] = True
    excludes |= excludes.T
    cliques = []
    for _ in range(rng.integers(4) if len(variables) else 0):
        clique = []
        for state in rng.permutation(len(variables)):
            clique += [state] * bool(excludes[state, clique].all())
        cliques.append(sorted(clique))
    multipliers = rng.choice([1e-3, 1, 1e12]) * rng.exponential(size=len(cliques))
    states = [state for clique in cliques for state in clique]
    return add_cliques(problem, np.array([len(c) for c in cliques], int), np.array(states, int), multipliers)


def random_search(problem, rng):
    """The arguments of a random tree, with caps both narrow and wide."""
    layout = problem.layout
    moves, waiting = [], 1
    while waiting:
        move = rng.choice([STOP, AGAIN, *range(layout.variable_count)]) if len(moves) < 8 else STOP
        moves.append(move)
        waiting += {STOP: -1, AGAIN: 0}.get(move, 1)
    sides = rng.random(layout.cardinalities.max(initial=1) * sum(move >= 0 for move in moves)) < 0.5
    cap = rng.choice([1, 7, 2**14 - 1, 2**14, 2**20])
    exponent = rng.choice([-2, 0, 3, 9]) - int(np.log2(cap))
    limit = rng.choice([cap, rng.integers(cap + 1), rng.integers(cap // 8 + 1)])
    return exponent, cap, limit, rng.permutation(layout.variable_count), np.array(moves), sides


def searched_with_soft_arcs(problem, rng):
    if not problem.maximised.all():
        return factorwise(problem)
    split = soft_arc_search(problem, *random_search(problem, rng))
    return join(*(exactly(part(split, index), rng) for index in range(split.junction.count)))


def penalised_sets(seed, count=11, unit=1):
    """Each variable gains in one of its states. Some pairs of those have a penalty, or are forbidden."""
    rng = np.random.default_rng(seed)
    better, most, density = np.eye(2)[rng.integers(2, size=count)], rng.choice([2, 9]), rng.choice([0.3, 0.7])
    tables = [([v], unit * rng.integers(1, most) * better[v]) for v in range(count)]
    for pair in itertools.combinations(range(count), 2):
        if rng.random() < density:
            penalty = unit * rng.choice([1, 2, 5, np.inf])
            tables.append((pair, np.where(np.outer(*better[list(pair)]), -penalty, 0.0)))
    return Model.from_tables([2] * count, tables, log=True)


def random_set_search(problem, rng):
    exponent = int(rng.choice([-45, -30, -2, 0, 3]))
    total = stable_sets(problem, exponent).gains.sum()
    return exponent, rng.permutation(problem.layout.variable_count), rng.choice([0, rng.integers(total + 1)])


def searched_for_stable_sets(problem, rng):
    """Branch until every variable is binary."""
    problem = compact(problem)
    states = problem.layout.cardinalities
    if not (len(states) and problem.maximised.all()):
        return factorwise(problem)
    if states.max() > 2:
        split = branch(problem, states.argmax(), np.arange(states.max()) // 2)
        return join(*(searched_for_stable_sets(part(split, k), rng) for k in range(split.junction.count)))
    return stable_set_search(problem, *random_set_search(problem, rng))


TRANSFORMATIONS.append(with_cliques)
ENDINGS.extend([searched_with_soft_arcs, searched_for_stable_sets])
