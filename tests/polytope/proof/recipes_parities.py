import numpy as np

from polytope.proof.rules.parities import add_parities
from tests.polytope.proof.recipes import TRANSFORMATIONS


def with_parities(problem, rng):
    """Words on random sums of the factors that allow one parity. Where there are none, there is no word."""
    layout, checks = problem.layout, {}
    for factor, scope in enumerate(layout.scopes()):
        table = layout.table(problem.graph.theta, factor)
        parities = set(np.argwhere(table > -np.inf).sum(axis=1) % 2)
        if set(table.shape) == {2} and len(parities) < 2:
            checks[factor] = set(scope), sum(parities)
    lengths, factors, ones = [], [], []
    for _ in range(rng.integers(1, 4) if checks else 0):
        chosen, variables, parity = rng.choice(list(checks), rng.integers(1, 4)).tolist(), set(), 0
        for factor in chosen:
            variables ^= checks[factor][0]
            parity ^= checks[factor][1]
        word = rng.integers(2, size=len(variables))
        word[:1] ^= (word.sum() + parity + 1) % 2
        if word.sum() % 2 != parity:
            lengths.append(len(chosen))
            factors += chosen
            ones += word.tolist()
    return add_parities(problem, lengths, factors, ones, rng.exponential(rng.choice([1, 1e9]), len(lengths)))


TRANSFORMATIONS.append(with_parities)
