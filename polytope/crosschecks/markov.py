"""Checks for any Markov kernel on a small state space, from its exact matrix or from its samples."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import connected_components
from scipy.special import bdtr, bdtrc

from messagepassing import InputError
from messagepassing.arguments import real_numbers
from messagepassing.arrays import Floats, Ints
from messagepassing.display import Displayed

MAX_STATES = 4096
MAX_PATHS = 10**6  # of random choices, out of one state
MAX_CHOICES = 1000  # on one path

Choose = Callable[[ArrayLike], int]


@dataclass(frozen=True)
class MatrixCheck(Displayed):
    """What the exact matrix P says of a kernel whose target is π."""

    stationary: bool
    reversible: bool
    irreducible: bool  # on the states of positive probability
    stationarity_error: float  # max |πP − π|, or how far P is from stochastic if that is more
    balance_error: float  # max |π_i P_ij − π_j P_ji|
    spectral_gap: float  # 1 − the second largest modulus of an eigenvalue

    @property
    def passed(self) -> bool:
        return self.stationary and self.irreducible


@dataclass(frozen=True)
class FitCheck(Displayed):
    """A goodness-of-fit test. A correct kernel fails it with probability at most `error_rate`."""

    passed: bool
    p_value: float
    error_rate: float
    samples: int
    worst: str  # the count that fits least


def exact_matrix(step: Callable[[Any, Choose], Hashable], states: Sequence[Hashable]) -> Floats:
    """The transition matrix of `step(state, choose)`, found by following every random choice.

    The step takes all its randomness from `choose(weights)`, which returns an index with
    probability proportional to its weight.
    """
    index_of = _indexer(states)
    matrix = np.zeros((len(states), len(states)))
    for row, state in enumerate(states):
        for outcome, probability in _outcomes(step, state):
            matrix[row, index_of(outcome)] += probability
    return matrix


def check_matrix(matrix: ArrayLike, target: ArrayLike, *, tolerance: float = 1e-12) -> MatrixCheck:
    """Check P[i, j] = Pr(i → j) against a target, which need not be normalised."""
    distribution = _normalised(target)
    support = np.flatnonzero(distribution)
    transitions = _square(matrix, len(distribution))
    flows = distribution[:, None] * transitions
    stationarity_error = max(
        np.abs(flows.sum(axis=0) - distribution).max(),
        np.abs(transitions[support].sum(axis=1) - 1).max(),
        -transitions.min(),
    )
    balance_error = np.abs(flows - flows.T).max()
    inside = transitions[np.ix_(support, support)]
    moduli = np.sort(np.abs(np.linalg.eigvals(inside)))
    return MatrixCheck(
        stationary=bool(stationarity_error <= tolerance),
        reversible=bool(balance_error <= tolerance),
        irreducible=bool(connected_components(inside > 0, connection="strong")[0] == 1),
        stationarity_error=float(stationarity_error),
        balance_error=float(balance_error),
        spectral_gap=max(0.0, float(1 - moduli[:-1].max(initial=0))),
    )


def check_samples(
    step: Callable[[Any, np.random.Generator], Hashable],
    states: Sequence[Hashable],
    target: ArrayLike,
    *,
    matrix: ArrayLike | None = None,
    reversible: bool = False,
    samples: int = 20_000,
    error_rate: float = 1e-6,
    seed: int = 0,
) -> FitCheck:
    """Test a kernel that can only be sampled, as `step(state, rng)`.

    Each sample is one step from an independent draw of the target, so every count is exactly binomial.
    The arrivals must fit the target; the moves must fit `matrix`, if given, and be as frequent each way,
    if `reversible`. Exact tails and Bonferroni's inequality hold the error rate at any sample size.
    Passing shows invariance only: a kernel that never moves passes too, unless `matrix` is given.
    """
    index_of = _indexer(states)
    distribution = _normalised(target)
    size = len(states)
    if len(distribution) != size:
        raise InputError(f"the target has {len(distribution)} weights for {size} states")
    if samples < 1 or not 0 < error_rate < 1:
        raise InputError("the test needs at least one sample, and an error rate between 0 and 1")
    rng = np.random.default_rng(seed)
    moves = np.zeros((size, size), np.int64)
    for start in rng.choice(size, samples, p=distribution):
        moves[start, index_of(step(states[start], rng))] += 1

    tests = {"arrivals at": (moves.sum(axis=0), np.array(samples), distribution)}
    if matrix is not None:
        tests["moves"] = (moves, moves.sum(axis=1, keepdims=True), _square(matrix, size).clip(0, 1))
    if reversible:
        either_way = np.triu(moves + moves.T, 1)
        tests["moves (against their reverse)"] = (np.triu(moves, 1), either_way, np.array(0.5))
    p_value, worst = min(_worst_count(name, states, *test) for name, test in tests.items())
    p_value = min(1.0, p_value * len(tests))
    return FitCheck(p_value > error_rate, p_value, error_rate, samples, worst)


def _worst_count(
    name: str, states: Sequence[Hashable], counts: Ints, trials: Ints, chances: Floats
) -> tuple[float, str]:
    """The least two-sided binomial tail, times the number of counts, and where it is."""
    tails = 2 * np.minimum(bdtr(counts, trials, chances), bdtrc(counts - 1, trials, chances))
    place = np.unravel_index(tails.argmin(), tails.shape)
    where = " → ".join(repr(states[index]) for index in place)
    expected = (trials * chances)[place]
    return float(tails[place] * tails.size), f"{name} {where}: {counts[place]} seen, {expected:.1f} expected"


def _outcomes(step: Callable[[Any, Choose], Hashable], state: Hashable) -> Iterator[tuple[Hashable, float]]:
    """The end and the probability of each path of choices, by depth-first search."""
    pending: list[list[int]] = [[]]

    def choose(weights: ArrayLike) -> int:
        """Replay the path. Beyond its end, take the first possible choice and leave the others pending."""
        chances = _normalised(weights)
        depth = len(taken)
        if depth == MAX_CHOICES:
            raise InputError(f"one step makes over {MAX_CHOICES:,} random choices: use check_samples")
        if depth == len(path):
            first, *others = np.flatnonzero(chances).tolist()
            pending.extend([*path, other] for other in others)
            path.append(first)
        taken.append(chances[path[depth]])
        return path[depth]

    for _ in range(MAX_PATHS):
        path = pending.pop()
        taken: list[float] = []  # the chance of each choice made
        outcome = step(state, choose)
        yield outcome, math.prod(taken)
        if not pending:
            return
    raise InputError(f"one step has over {MAX_PATHS:,} paths of random choices: use check_samples")


def _indexer(states: Sequence[Hashable]) -> Callable[[Hashable], int]:
    _check_size(len(states))
    indices = {state: index for index, state in enumerate(states)}
    if len(indices) < len(states):
        raise InputError("a state is listed twice")

    def index_of(state: Hashable) -> int:
        if state not in indices:
            raise InputError(f"the kernel moved to {state!r}, which is not among the states")
        return indices[state]

    return index_of


def _normalised(weights: ArrayLike) -> Floats:
    values = real_numbers(weights, "weights").ravel()
    total = values.sum()
    if not 0 < total < np.inf or values.min() < 0:
        raise InputError("weights must be finite, not negative, and not all zero")
    return values / total


def _square(matrix: ArrayLike, size: int) -> Floats:
    _check_size(size)
    values = real_numbers(matrix, "the matrix")
    if values.shape != (size, size) or not np.isfinite(values).all():
        raise InputError(f"the matrix must be {size} by {size}, like the target, and finite")
    return values


def _check_size(size: int) -> None:
    if size > MAX_STATES:
        raise InputError(f"the kernel has {size:,} states; the limit is {MAX_STATES:,}")
