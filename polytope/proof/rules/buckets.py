"""Elimination in weighted mini-buckets (Dechter and Rish 2003; Liu and Ihler 2011), in logs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.layout import Layout
from polytope.proof.derivation import Bound, Problem, require, require_indices, rule
from polytope.proof.rounding import EPSILON, LIBRARY_ERROR, sum_down, sum_up

WHOLE = 2**16  # a mini-bucket's weight is its share of this, so that weights add up exactly
MAX_AXES = 60
INNER_RUN = 256  # entries in NumPy's innermost loop, so that it stays fast on many short axes
TEMPORARIES = 3  # tables the size of a mini-bucket that exist while it is eliminated


class Table(NamedTuple):
    """Log-values over the variables of the ascending `steps`. No finite one passes ±`magnitude`."""

    steps: tuple[int, ...]
    values: Floats
    magnitude: float


class Bucket(NamedTuple):
    """What one step took and made."""

    variable: int
    states: int
    maximised: bool
    inputs: list[Table]
    outputs: list[Table]


@dataclass(frozen=True, eq=False, kw_only=True)
class Elimination(Bound):
    """A bound that keeps its tables, for `search`. All rounding together moved `value` by at most `error`."""

    buckets: list[Bucket]
    inexact: list[int] | None  # the steps that were split or fed by one that was; None if not fit for search
    value: float
    error: float
    size: int  # bytes


@rule
def mini_buckets(
    problem: Problem,
    variables: Ints,
    shares: Ints,
    homes: Ints,
    shift_ends: Ints,
    shift_arities: Ints,
    shift_steps: Ints,
    shifts: Floats,
) -> Elimination:
    """Eliminate `variables[c]` from mini-bucket c, by w·ln Σ exp(·/w) with w = shares[c] / WHOLE, or by max.

    A variable's mini-buckets are consecutive, and make one step. `homes` gives the mini-bucket of each factor
    and then of each message; one past the last is the constant. Each shift is a table that is added to one
    mini-bucket of a step and taken from another. The result is an upper bound if all weights are positive
    (Hölder), and a lower bound if each step has one that is and sums precede maxes (reverse Hölder).
    """
    layout, count = problem.layout, len(variables)
    order, steps = _steps(layout, variables, shares, homes)
    states, maximised = layout.cardinalities[order].tolist(), problem.maximised[order]
    held = _factor_tables(problem, np.argsort(order), homes, count)
    shifted = _shift_tables(steps[:-1], states, shift_ends, shift_arities, shift_steps, shifts)
    buckets = [Bucket(*step, [], []) for step in zip(order.tolist(), states, maximised.tolist(), strict=True)]
    errors, size = np.maximum.reduceat(problem.radii, layout.table_offsets).tolist(), 0
    split = np.bincount(steps, minlength=len(order) + 1) > 1

    for member, (step, home) in enumerate(
        zip(steps[:-1].tolist(), homes[layout.factor_count :], strict=True)
    ):
        tables, weight = held[member] + shifted[member], shares[member] / WHOLE
        scope = sorted({step}.union(*(table.steps for table in tables)))
        require(scope[0] == step, "a table holds a variable that is already eliminated")
        shape = [states[other] for other in scope]
        problem.budget.require(size + 8 * TEMPORARIES * min(math.prod(shape), 2**MAX_AXES))
        require(len(scope) <= MAX_AXES, "a mini-bucket has too many variables")
        values = _eliminated(_joint(scope, shape, tables), weight, maximised[step])
        message = Table(tuple(scope[1:]), values.reshape(shape[1:]), _magnitude(values))
        scale = sum(table.magnitude for table in tables) + message.magnitude
        errors.append((len(tables) + 4) * EPSILON * scale + 4 * abs(weight) * shape[0] * LIBRARY_ERROR)
        held[home].append(message)
        buckets[step].inputs.extend(held[member])
        buckets[step].outputs.append(message)
        split[steps[home]] |= split[step]
        size += values.nbytes

    require(not any(table.steps for table in held[count]), "a table with variables is in no mini-bucket")
    value = sum_up([problem.graph.constant, *(float(table.values) for table in held[count])])
    error = sum_up([*errors, EPSILON * abs(value) if value > -math.inf else 0.0])
    sums_first, positive = np.all(maximised[:-1] <= maximised[1:]), np.sum(shares > 0)
    lower = sum_down([value, -error]) if sums_first and positive == len(order) else -math.inf
    bound = problem.bound(lower, sum_up([value, error]) if positive == count else math.inf)
    inexact = np.flatnonzero(split[:-1]).tolist() if sums_first and positive == count else None
    return Elimination(**vars(bound), buckets=buckets, inexact=inexact, value=value, error=error, size=size)


def _steps(layout: Layout, variables: Ints, shares: Ints, homes: Ints) -> tuple[Ints, Ints]:
    """The variable of each step, and the step of each home, which for the constant is one past the last."""
    require_indices(variables, layout.variable_count, "a variable")
    count, opens = len(variables), np.diff(variables, prepend=-1) != 0
    order, steps = variables[opens], np.cumsum(np.append(opens, True)) - 1
    require(np.array_equal(np.sort(order), np.arange(layout.variable_count)), "each variable needs one step")
    require(len(shares) == count and np.all((shares != 0) & (abs(shares) <= 2**30)), "a share is unusable")
    require(
        np.all(np.add.reduceat(shares, np.flatnonzero(opens)) == WHOLE), "a step's weights do not sum to 1"
    )
    require(len(homes) == layout.factor_count + count, "each factor and message needs a home")
    require_indices(homes, count + 1, "a home")
    require(np.all(steps[homes[layout.factor_count :]] > steps[:-1]), "a message does not go to a later step")
    return order, steps


def _magnitude(values: Floats) -> float:
    least = values.min()
    if least == -np.inf:
        least = np.where(values == -np.inf, 0.0, values).min()
    return float(max(values.max(), -least))


def _factor_tables(problem: Problem, steps: Ints, homes: Ints, count: int) -> list[list[Table]]:
    """The factors in each mini-bucket, with their axes in the order of elimination."""
    layout, theta = problem.layout, problem.graph.theta
    magnitudes = np.maximum.reduceat(np.where(theta > -np.inf, abs(theta), 0), layout.table_offsets[:-1])
    held: list[list[Table]] = [[] for _ in range(count + 1)]
    for factor, magnitude in enumerate(magnitudes.tolist()):
        problem.budget.require()
        scope = steps[layout.scope(factor)]
        values = layout.table(theta, factor).transpose(scope.argsort()).copy()
        held[homes[factor]].append(Table(tuple(sorted(scope.tolist())), values, magnitude))
    return held


def _shift_tables(
    steps: Ints, states: list[int], ends: Ints, arities: Ints, scopes: Ints, shifts: Floats
) -> list[list[Table]]:
    """The shifts in each mini-bucket: +δ at the first of each pair of `ends`, and −δ at the second."""
    require(np.all(arities > 0) and sum(arities.tolist()) == len(scopes), "the arities do not fit")
    require(len(ends) == 2 * len(arities), "each shift needs two ends")
    require_indices(ends, len(steps), "an end of a shift")
    require_indices(scopes, len(states), "a step of a shift")
    require(np.array_equal(steps[ends[::2]], steps[ends[1::2]]), "a shift leaves its step")
    shifted: list[list[Table]] = [[] for _ in steps]
    for (gainer, loser), arity in zip(ends.reshape(-1, 2).tolist(), arities.tolist(), strict=True):
        scope, scopes = tuple(scopes[:arity].tolist()), scopes[arity:]
        size = math.prod(states[step] for step in scope)
        require(scope == tuple(sorted(set(scope))) and size <= len(shifts), "a shift is malformed")
        values, shifts = shifts[:size], shifts[size:]
        shifted[gainer].append(table := Table(scope, values, _magnitude(values)))
        shifted[loser].append(table._replace(values=-values))
    return shifted


def _joint(scope: list[int], shape: list[int], tables: list[Table]) -> Floats:
    """The sum of the tables, with a row for each state of the scope's first variable."""
    cut, run = len(scope), 1
    while cut > 1 and run < INNER_RUN < math.prod(shape):
        cut -= 1
        run *= shape[cut]
    pieces = []
    for table in tables:
        axes = [states if step in table.steps else 1 for step, states in zip(scope, shape, strict=True)]
        pieces.append((table.values.reshape(*axes[:cut], -1), axes[cut:]))
    total = np.zeros([1] * cut + [run])
    for piece, inner in sorted(pieces, key=lambda pair: pair[0].size // pair[0].shape[-1]):
        if 1 < piece.shape[-1] < run:
            places = np.broadcast_to(np.arange(piece.shape[-1]).reshape(inner), shape[cut:])
            piece = piece.take(places.ravel(), axis=-1)
        fits = all(map(int.__le__, piece.shape, total.shape))
        total = np.add(total, piece, out=total if fits else None)
    return (total if len(total) == shape[0] else total.repeat(shape[0], axis=0)).reshape(shape[0], -1)


def _eliminated(joint: Floats, weight: float, maximised: bool) -> Floats:
    """w·ln Σ exp(joint / w) over the rows; or their maximum, which for a negative weight is their minimum."""
    tops = joint.max(axis=0) if weight > 0 else joint.min(axis=0)
    if maximised:
        return tops
    joint -= np.where(tops > -np.inf, tops, 0.0)
    joint /= weight
    np.minimum(joint, 0.0, out=joint)  # changes only columns whose result is −inf
    logs = np.log(np.maximum(np.exp(joint, out=joint).sum(axis=0), 1.0))
    return tops + weight * logs
