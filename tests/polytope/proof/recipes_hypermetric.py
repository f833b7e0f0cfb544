import numpy as np

from polytope.proof.rules.hypermetric import hypermetric, tied_spin_form
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import compact
from polytope.proof.rules.splits import branch, join, part
from tests.polytope.proof.recipes import ENDINGS


def random_arguments(problem, rng):
    """Any inequalities, with members that may repeat, and a diagonal that is just large enough."""
    nodes = problem.layout.variable_count + 1
    stand_ins = rng.choice([0, 1, 100]) * rng.normal(size=np.count_nonzero(problem.graph.theta == -np.inf))
    sizes = rng.choice([1, 3, 5, 7], rng.integers(4))
    members = rng.integers(-nodes, nodes, sizes.sum())
    multipliers = rng.integers(2**20 + 1, size=len(sizes))
    exponent = int(rng.choice([-400, -22, -20]))

    form = tied_spin_form(problem, stand_ins)
    matrix = form.matrix.copy()
    for inequality, multiplier in zip(np.split(members, sizes.cumsum()), multipliers, strict=False):
        named = np.maximum(inequality, ~inequality)
        signs = np.where(inequality < 0, -1, 1) * form.signs[named]
        coefficients = np.bincount(form.groups[named], signs, len(matrix))
        matrix += multiplier * 2.0**exponent * np.outer(coefficients, coefficients)
    least = np.linalg.eigvalsh(matrix)[-1] + 1e-12 * (1 + np.abs(matrix).sum())
    diagonal = np.full(len(matrix), least)
    return {
        "stand_ins": stand_ins,
        "sizes": sizes,
        "members": members,
        "multipliers": multipliers,
        "exponent": exponent,
        "diagonal": diagonal,
    }


def by_spins(problem, rng):
    """Split until every variable has two states, if that leaves a pairwise maximum."""
    if not problem.maximised.all() or not problem.graph.is_pairwise:
        return factorwise(problem)
    cardinalities = problem.layout.cardinalities
    if np.all(cardinalities == 2):
        return hypermetric(problem, **random_arguments(problem, rng))
    if factorwise(problem).upper == -np.inf:
        return factorwise(problem)
    widest = int(np.argmax(cardinalities))
    split = branch(problem, widest, np.arange(cardinalities[widest]) // 2)
    return join(*(by_spins(compact(part(split, index)), rng) for index in range(split.junction.count)))


ENDINGS.append(by_spins)
