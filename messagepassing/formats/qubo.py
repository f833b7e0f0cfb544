"""Quadratic functions as lists of `i j w`: toulbar2's and Biq Mac's QPBO, and qbsolv's QUBO."""

import re

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.errors import InputError
from messagepassing.formats.costs import costs_at, rounding_of, step_of
from messagepassing.formats.maxcut import MAX_VERTICES
from messagepassing.formats.numbers import Numbers, without_comments
from messagepassing.model import Model
from messagepassing.objectives import Objective, with_objective
from messagepassing.quadratic import BITS, quadratic_model
from messagepassing.validation import MAX_ENTRIES, first_where

MAX_TERMS = MAX_ENTRIES // 4
_HEADER = re.compile(r"\s*p\s+qubo\s+\S+", re.IGNORECASE)  # the third word is the topology


def parse_qpbo(text: str, _name: str) -> Model:
    """xᵀWx for a symmetric W, of which the file lists the upper triangle."""
    text = without_comments(text)
    numbers = Numbers(text, log=True)
    variables = numbers.integer("the number of variables", -MAX_VERTICES, MAX_VERTICES)
    count = numbers.integer("the number of entries", -MAX_TERMS, MAX_TERMS)
    first = numbers.position
    pairs, weights = _terms(numbers, abs(count), 1, abs(variables))
    if (k := first_where(pairs[:, 0] > pairs[:, 1])) is not None:
        cause = f"entry {k + 1} is below the diagonal; list only i ≤ j, since an entry off it counts twice"
        raise numbers.error(first + 3 * k, cause)
    weights[pairs[:, 0] < pairs[:, 1]] *= 2
    sign, step = 1 if count < 0 else -1, step_of(text)
    model = quadratic_model(abs(variables), (1, -1) if variables < 0 else BITS, pairs, sign * weights)
    return with_objective(model, Objective("objective", sign, step, rounding_of(weights, step)))


def parse_qubo(text: str, _name: str) -> Model:
    """Σ w x_i x_j over the entries, to be minimised."""
    text = without_comments(text)
    header = _HEADER.match(text)
    if not header:
        raise InputError("line 1: a QUBO file starts with `p qubo 0 variables diagonals couplers`")
    numbers = Numbers(text, header.end(), log=True)
    variables = numbers.count("the number of variables", MAX_VERTICES)
    count = numbers.count("the number of diagonal entries", MAX_VERTICES)
    count += numbers.count("the number of couplers", MAX_TERMS - count)
    pairs, weights = _terms(numbers, count, 0, variables)
    step = step_of(text)
    model = quadratic_model(variables, BITS, pairs, -weights)
    return with_objective(model, Objective("energy", -1, step, rounding_of(weights, step)))


def _terms(numbers: Numbers, count: int, base: int, variables: int) -> tuple[Ints, Floats]:
    """The pairs of variables, numbered from 0 rather than from `base`, and their weights."""
    starts = numbers.skip(3 * count, f"the list of {count:,} entries") + 3 * np.arange(count)
    words = np.stack([starts, starts + 1], axis=1).ravel()
    ends = numbers.whole(words, lambda end: f"a variable of entry {end // 2 + 1}", base, base + variables - 1)
    weights = costs_at(numbers, starts + 2)
    numbers.require_end(f"the {count:,} entries that it announces")
    return ends.reshape(-1, 2) - base, weights
