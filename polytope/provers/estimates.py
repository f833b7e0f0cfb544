"""Estimates of probabilities, moved inside their proved intervals."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from messagepassing import Beliefs, FactorGraph
from messagepassing.arrays import Floats, Ints, frozen
from messagepassing.factor_marginals import factor_tables
from polytope.proof.questions import Marginal, Verdict
from polytope.proof.rules.queries import MarginalQuery


def fitted(guess: Floats, lows: Floats, highs: Floats, offsets: Ints) -> Floats:
    """The guess, moved as little as it takes to lie inside the bounds and still sum to 1 in each run."""

    def totals(values: Floats) -> Floats:
        return np.add.reduceat(values, offsets[:-1]).repeat(np.diff(offsets))

    inside = np.clip(guess, lows, highs)
    missing = 1 - totals(inside)
    room = np.where(missing > 0, highs - inside, inside - lows)
    return np.clip(inside + missing * room / np.maximum(totals(room), 1e-300), lows, highs)


def estimated_queries(
    verdict: Verdict, own: Sequence[Floats], beliefs: Beliefs | None
) -> tuple[Marginal, ...]:
    """The marginals that were asked for, given an estimate for each variable and any on the posed problem."""
    marginals = verdict.queried or ()
    guesses = [(marginal.lower + marginal.upper) / 2 for marginal in marginals]
    if beliefs and beliefs.marginals is not None:
        query = next(term for term in verdict.terms if isinstance(term, MarginalQuery))
        guesses = query.split(verdict.model, beliefs.marginals, own)
    return tuple(map(_estimated, marginals, guesses))


def estimated_factors(verdict: Verdict, beliefs: Beliefs | None) -> tuple[Marginal, ...]:
    """The factors' marginals, given any estimate on the posed problem."""
    marginals = verdict.factor_bounds or ()
    guesses: Sequence[Floats] = [(marginal.lower + marginal.upper) / 2 for marginal in marginals]
    if beliefs and beliefs.factor_beliefs is not None:
        way_back = FactorGraph.of(verdict.model, dict(verdict.evidence), summing=True)[1]
        guesses = factor_tables(verdict.model, way_back, beliefs.factor_beliefs)
    return tuple(map(_estimated, marginals, guesses))


def _estimated(marginal: Marginal, guess: Floats) -> Marginal:
    inside = fitted(guess.ravel(), marginal.lower.ravel(), marginal.upper.ravel(), np.array([0, guess.size]))
    return replace(marginal, estimate=frozen(inside.reshape(guess.shape)))
