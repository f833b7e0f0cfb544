"""Assertions on one step of a Markov chain over a small model's assignments, which are tuples of states."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.errors import InputError
from messagepassing.formats import PathLike, as_evidence, as_model
from messagepassing.model import Evidence, Model
from polytope.crosschecks import markov
from polytope.crosschecks.enumeration import possible_assignments
from polytope.crosschecks.markov import Choose, FitCheck, MatrixCheck
from polytope.testing.failures import failing_if_malformed, failure

__tracebackhide__ = True

States = tuple[int, ...]
MOVES_EXPECTED = 100  # of independent draws, before a chain that makes none counts as stuck


def assert_sampler(
    model: Model | PathLike,
    step: Callable[[States, np.random.Generator], Iterable[int]],
    *,
    evidence: Evidence | PathLike | None = None,
    reversible: bool = False,
    samples: int = 20_000,
    error_rate: float = 1e-6,
    seed: int = 0,
) -> FitCheck:
    """`step(state, rng)` moves, and leaves the model's distribution unchanged, by a test on its samples.

    A sampler of independent draws ignores `state`. A right one fails with chance `error_rate` at most.
    """
    model = as_model(model)
    observed = as_evidence(model, evidence)
    states, target = _target(model, observed)
    moves = []

    def counted(state: States, rng: np.random.Generator) -> States:
        outcome = tuple(map(int, step(state, rng)))
        moves.append(outcome != state)
        return outcome

    with failing_if_malformed(model, observed):
        fit = markov.check_samples(
            counted, states, target, reversible=reversible, samples=samples, error_rate=error_rate, seed=seed
        )
    if not fit.passed:
        misfit = f"the samples do not fit the model (p = {fit.p_value:.2g})"
        raise failure(model, [misfit, fit.worst], observed)
    if not any(moves) and samples * (1 - target @ target) > MOVES_EXPECTED:
        raise failure(model, [f"the sampler never moved in {samples:,} steps"], observed)
    return fit


def assert_kernel(
    model: Model | PathLike,
    step: Callable[[States, Choose], Iterable[int]],
    *,
    evidence: Evidence | PathLike | None = None,
    reversible: bool = False,
    irreducible: bool = True,
    tolerance: float = 1e-12,
) -> MatrixCheck:
    """The exact transition matrix of `step(state, choose)` leaves the model's distribution unchanged.

    The step takes all its randomness from `choose(weights)`, which returns an index.
    """
    model = as_model(model)
    observed = as_evidence(model, evidence)
    states, target = _target(model, observed)
    with failing_if_malformed(model, observed):
        matrix = markov.exact_matrix(lambda state, choose: tuple(map(int, step(state, choose))), states)
    check = markov.check_matrix(matrix, target, tolerance=tolerance)
    faults = {
        f"one step changes the distribution by {check.stationarity_error:.3g}": not check.stationary,
        f"detailed balance fails by {check.balance_error:.3g}": reversible and not check.reversible,
        "the chain cannot reach every possible assignment": irreducible and not check.irreducible,
    }
    if any(faults.values()):
        raise failure(model, [fault for fault, holds in faults.items() if holds], observed)
    return check


def _target(model: Model, evidence: Mapping[int, int]) -> tuple[list[States], Floats]:
    rows, scores = possible_assignments(model, evidence)
    if not len(rows):
        raise InputError("every assignment has weight zero, so there is no distribution to sample")
    weights = np.exp(scores - scores.max())
    return [*map(tuple, rows.tolist())], weights / weights.sum()
