"""Elimination in weighted mini-buckets (Dechter and Rish 2003; Liu and Ihler 2011), in logs."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget
from messagepassing.layout import Layout
from polytope.proof.derivation import Bound, Problem, require, require_indices, rule
from polytope.proof.rounding import EPSILON, LIBRARY_ERROR, magnitudes, sum_down, sum_up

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


class MiniBucket(NamedTuple):
    scope: list[int]  # ascending steps, of which the first is its own
    tables: list[Table]  # with its shifts
    message: Table
    home: int  # of the message


@dataclass(frozen=True, eq=False, kw_only=True)
class Elimination(Bound):
    """A bound that keeps its tables, for `search`. All rounding together moved `value` by at most `error`."""

    buckets: list[Bucket]
    maxima: dict[int, MiniBucket]  # those of maximised variables, by number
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
    _validate_plan(problem.layout, variables, shares, homes)
    plan = _MiniBuckets(problem, variables, shares, homes)
    plan.validate_shifts(shift_ends, shift_arities, shift_steps, shifts)
    scopes = plan.validated_scopes()

    buckets = plan.send_messages(scopes)
    value = sum_up([problem.graph.constant, *(float(table.values) for table in plan.held[-1])])

    error = plan.rounding_error(value)
    sums_first = all(earlier.maximised <= later.maximised for earlier, later in pairwise(buckets))
    all_positive, one_positive_each = np.all(shares > 0), np.sum(shares > 0) == len(buckets)
    lower = sum_down([value, -error]) if sums_first and one_positive_each else -math.inf
    upper = sum_up([value, error]) if all_positive else math.inf
    inexact = plan.inexact_steps() if sums_first and all_positive else None
    size = sum(message.values.nbytes for message in plan.messages)
    maxima = {
        member: MiniBucket(scope, plan.tables(member), plan.messages[member], plan.message_homes[member])
        for member, scope in enumerate(scopes)
        if buckets[scope[0]].maximised
    }
    bound = problem.bound(lower, upper)
    return Elimination(
        **vars(bound), buckets=buckets, maxima=maxima, inexact=inexact, value=value, error=error, size=size
    )


def _validate_plan(layout: Layout, variables: Ints, shares: Ints, homes: Ints) -> None:
    require_indices(variables, layout.variable_count, "a variable")  # a leading −1 would open no step
    count, opens = len(variables), np.diff(variables, prepend=-1) != 0
    every = np.arange(layout.variable_count)
    require(np.array_equal(np.sort(variables[opens]), every), "each variable needs one step")
    require(len(shares) == count and np.all((shares != 0) & (abs(shares) <= 2**30)), "a share is unusable")
    totals = np.add.reduceat(shares, np.flatnonzero(opens))
    require(np.all(totals == WHOLE), "a step's weights do not sum to 1")
    require(len(homes) == layout.factor_count + count, "each factor and message needs a home")
    require_indices(homes, count + 1, "a home")
    step_of_home = np.cumsum(np.append(opens, True))  # the constant counts as a last step
    destinations = step_of_home[homes[layout.factor_count :]]
    require(np.all(destinations > step_of_home[:-1]), "a message does not go to a later step")


class _MiniBuckets:
    """The step, weight, tables and message of each mini-bucket. One past the last holds the constants."""

    def __init__(self, problem: Problem, variables: Ints, shares: Ints, homes: Ints) -> None:
        layout, opens = problem.layout, np.diff(variables, prepend=-1) != 0
        self.problem, self.budget = problem, problem.budget
        self.order = variables[opens]  # the variable of each step
        self.states = layout.cardinalities[self.order].tolist()
        self.steps, self.weights = (np.cumsum(opens) - 1).tolist(), (shares / WHOLE).tolist()
        self.message_homes = homes[layout.factor_count :].tolist()
        self.messages: list[Table] = []
        self.held: list[list[Table]] = [[] for _ in range(len(variables) + 1)]  # factors, then messages
        self.shifted: list[list[Table]] = [[] for _ in self.held]
        self._place_factors(homes)

    def _place_factors(self, homes: Ints) -> None:
        """Put each factor in its mini-bucket, with its axes in the order of elimination."""
        layout, theta, steps = self.problem.layout, self.problem.graph.theta, np.argsort(self.order)
        largest = np.maximum.reduceat(magnitudes(theta), layout.table_offsets[:-1])
        for factor, magnitude in enumerate(largest.tolist()):
            self.budget.require()
            scope = steps[layout.scope(factor)]
            values = layout.table(theta, factor).transpose(scope.argsort()).copy()
            self.held[homes[factor]].append(Table(tuple(sorted(scope.tolist())), values, magnitude))

    def validate_shifts(self, ends: Ints, arities: Ints, scopes: Ints, shifts: Floats) -> None:
        """Check each shift δ, and put +δ at the first of its two `ends` and −δ at the second."""
        usable = np.all((arities > 0) & (arities <= MAX_AXES))
        require(usable and arities.sum() == len(scopes), "the arities do not fit")
        require(len(ends) == 2 * len(arities), "each shift needs two ends")
        require_indices(ends, len(self.steps), "an end of a shift")
        require_indices(scopes, len(self.states), "a step of a shift")
        for (gainer, loser), arity in zip(ends.reshape(-1, 2).tolist(), arities.tolist(), strict=True):
            self.budget.require()
            require(self.steps[gainer] == self.steps[loser], "a shift leaves its step")
            scope, scopes = tuple(scopes[:arity].tolist()), scopes[arity:]
            size = math.prod(self.states[step] for step in scope)
            require(scope == tuple(sorted(set(scope))) and size <= len(shifts), "a shift is malformed")
            values, shifts = shifts[:size], shifts[size:]
            self.shifted[gainer].append(table := Table(scope, values, _magnitude(values)))
            self.shifted[loser].append(table._replace(values=-values))
        require(not len(shifts), "there are more entries than the shifts need")

    def validated_scopes(self) -> list[list[int]]:
        """The ascending steps of each mini-bucket's variables, if all the tables will fit in memory."""
        touched = [{step for table in self.tables(c) for step in table.steps} for c in range(len(self.held))]
        scopes, message_bytes = [], 0.0
        for member, step in enumerate(self.steps):
            scope = sorted(touched[member] | {step})
            require(scope[0] == step, "a table holds a variable that is already eliminated")
            entries = math.prod(float(self.states[other]) for other in scope)
            self.budget.require(message_bytes + 8 * TEMPORARIES * min(entries, 2**MAX_AXES))
            require(len(scope) <= MAX_AXES, "a mini-bucket has too many variables")
            touched[self.message_homes[member]].update(scope[1:])
            message_bytes += 8 * entries / self.states[step]
            scopes.append(scope)
        require(not touched[-1], "a table with variables is in no mini-bucket")
        return scopes

    def send_messages(self, scopes: list[list[int]]) -> list[Bucket]:
        order, maximised = self.order.tolist(), self.problem.maximised[self.order].tolist()
        buckets = [Bucket(*step, [], []) for step in zip(order, self.states, maximised, strict=True)]
        for member, scope in enumerate(scopes):
            self.budget.require()
            bucket, shape = buckets[scope[0]], [self.states[step] for step in scope]
            tables, weight = self.tables(member), self.weights[member]
            values = _eliminated(joint_table(self.budget, scope, shape, tables), weight, bucket.maximised)
            message = Table(tuple(scope[1:]), values.reshape(shape[1:]), _magnitude(values))
            self.messages.append(message)
            self.held[self.message_homes[member]].append(message)
            bucket.inputs.extend(self.held[member])
            bucket.outputs.append(message)
        return buckets

    def rounding_error(self, value: float) -> float:
        """No operation magnifies an error in its input, so the radii and all the roundings add up.

        A mini-bucket of k tables errs by k + 5 half-epsilons of its scale: k − 1 to add them, two each to
        subtract the top and divide by w, and one each to multiply by w and add the top. Over s states, exp,
        the sum and log err by less than (2 + ln s + s) library errors before that multiplication, which is at
        most 4s.
        """
        errors = np.maximum.reduceat(self.problem.radii, self.problem.layout.table_offsets).tolist()
        for member, message in enumerate(self.messages):
            tables = self.tables(member)
            scale = sum(table.magnitude for table in tables) + message.magnitude
            of_exp_and_log = 4 * abs(self.weights[member]) * self.states[self.steps[member]] * LIBRARY_ERROR
            errors.append((len(tables) + 4) * EPSILON * scale + of_exp_and_log)
        return sum_up([*errors, EPSILON * abs(value) if value > -math.inf else 0.0])

    def inexact_steps(self) -> list[int]:
        inexact = {step for step, following in pairwise(self.steps) if step == following}
        for step, home in zip(self.steps, self.message_homes, strict=True):
            if step in inexact and home < len(self.steps):
                inexact.add(self.steps[home])
        return sorted(inexact)

    def tables(self, member: int) -> list[Table]:
        return self.held[member] + self.shifted[member]


def _magnitude(values: Floats) -> float:
    least = values.min()
    if least == -np.inf:
        least = np.where(values == -np.inf, 0.0, values).min()
    return float(max(values.max(), -least))


def joint_table(budget: Budget, scope: list[int], shape: list[int], tables: list[Table]) -> Floats:
    """The sum of the tables, with a row for each state of the scope's first variable.

    NumPy broadcasts slowly over many short axes, so the last ones are merged, and small tables are added
    first.
    """
    cut, run = len(scope), 1  # the axes from `cut` on are merged into one, of length `run`
    is_large = math.prod(shape) > INNER_RUN
    while is_large and cut > 1 and run < INNER_RUN:
        cut -= 1
        run *= shape[cut]
    pieces = []
    for table in tables:
        axes = [states if step in table.steps else 1 for step, states in zip(scope, shape, strict=True)]
        pieces.append((table.values.reshape(*axes[:cut], -1), axes[cut:]))
    total = np.zeros([1] * cut + [run])
    for piece, inner in sorted(pieces, key=lambda pair: pair[0].size // pair[0].shape[-1]):
        budget.require()
        if 1 < piece.shape[-1] < run:
            places = np.broadcast_to(np.arange(piece.shape[-1]).reshape(inner), shape[cut:])
            piece = piece.take(places.ravel(), axis=-1)
        fits = all(a <= b for a, b in zip(piece.shape, total.shape, strict=True))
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
