"""What the formats of costs share: how exactly costs are read, and the bound on their total."""

import math
import re
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.errors import notices, quoted
from messagepassing.formats.numbers import Numbers
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.objectives import Cutoff, Objective, with_objective
from messagepassing.validation import MAX_ARITY, first_where

MAX_COST = 2.0**53  # every whole number below it is a double
MAX_PLACES = 30  # decimals; no interval is narrow enough to gain from more
MAX_ENUMERATED = 2**16  # joint states, up to which one more table enforces the bound on the total
EPSILON = 2.0**-52  # twice the relative error of one rounding
TINY = 1e-300  # more than the error of a cost that underflows
TOO_LARGE = "is 2^53 or more in size, so a double may not hold it exactly"
HASH_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_DECIMALS = re.compile(r"\.(\d*[1-9])")


def step_of(text: str) -> Fraction:
    """A power of ten that divides every number in the text, or 0 if none is known."""
    places = max(map(len, _DECIMALS.findall(text)), default=0)
    has_exponent = "e-" in text or "E-" in text
    return Fraction(0) if has_exponent or places > MAX_PLACES else Fraction(1, 10**places)


def costs_at(numbers: Numbers, indices: Ints, top: Decimal | None = None) -> Floats:
    """These words as costs. With a `top` none may be negative, and those that reach it are infinite."""
    costs = numbers.values[indices]
    if top is not None:
        if (k := first_where(costs < 0)) is not None:
            raise numbers.error(indices[k], f"the cost {quoted(numbers.word(indices[k]))} is negative")
        is_hard = costs >= float(top)
        ties = np.flatnonzero((costs == float(top)) & (costs >= MAX_COST) & (costs < math.inf))
        is_hard[ties] = [Decimal(word) >= top for word in numbers.words(indices[ties])]
        costs[is_hard] = 0
    if (k := first_where(~(np.abs(costs) < MAX_COST))) is not None:
        fault = TOO_LARGE if np.isfinite(costs[k]) else "is not a finite number"
        raise numbers.error(indices[k], f"the cost {quoted(numbers.word(indices[k]))} {fault}")
    return costs if top is None else np.where(is_hard, math.inf, costs)


def rounding_of(costs: Floats, step: Fraction) -> float:
    """How far a sum of any of these doubles can be from that of the decimals that they were read from."""
    return 0.0 if step == 1 else EPSILON * float(np.abs(costs[np.isfinite(costs)]).sum()) + TINY


def without_hopeless(layout: Layout, entries: Floats, floor: Fraction, step: Fraction) -> Floats:
    """With −inf for each entry whose total is at most `floor` even with the best of every other table."""
    best = _per_table(np.maximum, layout, entries)
    if (best == -math.inf).any():
        return entries
    threshold = float(floor + step)
    totals = entries + np.repeat(math.fsum(best) - best, layout.sizes)
    sizes = np.abs(best).sum() + abs(threshold) + np.abs(np.nan_to_num(entries, neginf=0))
    return np.where(totals + 8 * EPSILON * sizes + TINY < threshold, -math.inf, entries)


def bounded_model(model: Model, objective: Objective, floor: Fraction, name: str) -> Model:
    """The model of a file that forbids each assignment whose θ(x) is at most `floor`.

    Usually no total is that low. Otherwise a small model gets one more table, and a large one a `Cutoff`.
    """
    layout, finite = model.layout, np.isfinite(model.entries)
    largest = _per_table(np.maximum, layout, np.where(finite, np.abs(model.entries), 0))
    objective = replace(objective, rounding=rounding_of(largest, objective.step))
    cutoff = Cutoff(
        math.nextafter(float(floor + objective.step - Fraction(objective.rounding)), -math.inf),
        math.nextafter(float(floor + Fraction(objective.rounding)), math.inf),
    )
    worst = math.fsum(_per_table(np.minimum, layout, np.where(finite, model.entries, math.inf)))
    if math.nextafter(worst, -math.inf) > cutoff.most_forbidden:
        return with_objective(model, objective)
    if enforced := _enforced(model, cutoff, error=EPSILON * layout.factor_count * largest.sum()):
        return with_objective(enforced, objective)
    notices.warning("%s: some totals may reach its bound; proved results honour that, estimates do not", name)
    return with_objective(model, replace(objective, cutoff=cutoff))


def _enforced(model: Model, cutoff: Cutoff, error: float) -> Model | None:
    """The model with a table that forbids what the cutoff does, if it is small and no total is in doubt."""
    counts = model.cardinalities
    if len(counts) > MAX_ARITY or math.prod(counts.tolist()) > MAX_ENUMERATED:
        return None
    states = np.indices(counts.tolist(), sparse=True)
    totals = np.zeros(counts)
    for scope, table in model.factors:
        totals += table[tuple(states[variable] for variable in scope)]
    is_allowed = totals - error > cutoff.most_forbidden
    if not (is_allowed | (totals + error < cutoff.least_allowed)).all():
        return None
    if np.array_equal(is_allowed, totals > -math.inf):
        return model
    layout = model.layout.extended(np.array([len(counts)]), np.arange(len(counts)))
    return replace(model, layout=layout, entries=np.append(model.entries, np.where(is_allowed, 0, -math.inf)))


def _per_table(reduction: np.ufunc, layout: Layout, entries: Floats) -> Floats:
    return reduction.reduceat(entries, layout.table_offsets[:-1])
