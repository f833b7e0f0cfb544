"""Lower bounds on a problem with shared tables, and bounds on its marginals."""

import math

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.fields.field import PairwiseField
from polytope.proof.derivation import Bound, Interval, Problem, require, rule
from polytope.proof.fields import FieldProblem, as_field_problem
from polytope.proof.rounding import EPSILON, LIBRARY_ERROR, magnitudes, sum_down
from polytope.proof.rules.entropy import CERTAIN, UNDERFLOW
from polytope.proof.rules.field_duals import BLOCK_NUMBERS, add_rows
from polytope.proof.rules.marginals import outward, shares
from polytope.proof.rules.shifts import BYTES_PER_TERM

WIDEST_EDGE = 600  # between the entries of one table, so that no weight of a message underflows
BYTES_PER_BOX = 24  # for each label of a variable or an edge


@rule
def field_score(problem: Problem, assignment: Ints) -> Bound:
    """V ≥ θ(x). In a maximum, x is the witness."""
    posed, counts = as_field_problem(problem), problem.layout.cardinalities
    require(len(assignment) == len(counts), "each variable needs a state")
    require(np.all((assignment >= 0) & (assignment < counts)), "a state is out of range")
    lower = sum_down(posed.low.terms(posed.labels_of(assignment)))
    return Bound(problem.origin, Interval(lower, assignment=assignment if posed.maximised.all() else None))


@rule
def field_average(problem: Problem, shares: Ints) -> Bound:
    """ln Z ≥ E_q θ + H(q), where the variables are independent and q = shares / CERTAIN, label by label."""
    posed = as_field_problem(problem)
    field, labels = posed.low, posed.low.label_count
    require(not posed.maximised.any(), "a variable is maximised")
    require(len(shares) == field.unary.size, "each variable needs a share for each label")
    require(np.all((shares >= 0) & (shares <= CERTAIN)), "a share is out of range")
    chances = shares.reshape(-1, labels) / CERTAIN
    require(np.all(chances.sum(axis=1) == 1), "a distribution does not sum to 1")
    problem.budget.require(BYTES_PER_TERM * labels**2)

    totals, step = [field.constant], 1 + BLOCK_NUMBERS // labels
    for first in range(0, len(chances), step):
        problem.budget.require()
        own = chances[first : first + step]
        totals.append(_least_expectation(own, field.unary[first : first + step]))
        totals.append(_least_expectation(own, -np.log(np.where(own > 0, own, 1))))
    for block in field.blocks(BLOCK_NUMBERS // labels**2):
        problem.budget.require()
        first_chances, second_chances = chances[field.edges[block].T]
        joint = first_chances[:, :, None] * second_chances[:, None, :]  # exact: 48 bits at most
        totals.append(_least_expectation(joint, field.edge_tables(block)))
    return problem.bound(sum_down(totals), math.inf)


def _least_expectation(chances: Floats, logs: Floats) -> float:
    """Σ chances · logs, rounded down, where the logs may be off by a relative LIBRARY_ERROR."""
    terms = chances * np.where(chances > 0, logs, 0)
    error = (2 * LIBRARY_ERROR + (terms.size + 2) * EPSILON) * np.abs(terms).sum() + UNDERFLOW
    return float(terms.sum() - error)


@rule
def field_localise(problem: Problem, depth: int) -> Bound:
    """Bounds on every marginal, from the variables up to `depth` − 1 edges away.

    It is `localise` on walks too short to meet themselves, so all variables share the boxes of a round.
    """
    posed = as_field_problem(problem)
    field = posed.high
    require(not posed.maximised.any(), "a variable is maximised")
    require(1 <= depth <= deepest(field), "the depth is out of range")
    require(suits_boxes(field), "an edge is too strong, or a variable has no possible state")
    numbers = field.label_count * (3 * field.variable_count + len(field.edges))
    problem.budget.require(BYTES_PER_BOX * numbers + BYTES_PER_TERM * field.label_count**2)

    boxes = _Boxes(posed)
    for _ in range(depth - 1):
        boxes.deepen()
    lows, highs = boxes.marginals()
    states = posed.states()
    return problem.bound(-math.inf, math.inf, (lows[states], highs[states]))


def suits_boxes(field: PairwiseField) -> bool:
    if field.has_zeros or field.unary.max(axis=1).min() == -np.inf:
        return False
    return bool(np.all(field.scales * np.ptp(field.tables, axis=(1, 2))[field.kinds] <= WIDEST_EDGE))


def deepest(field: PairwiseField) -> int:
    """No cycle is shorter than this: 3, or 2 if two edges join the same variables."""
    keys = np.sort(field.edges[:, 0] * field.variable_count + field.edges[:, 1])
    return 2 if np.any(keys[1:] == keys[:-1]) else 3


class _Boxes:
    """Lows on each variable's distribution without one of its edges, and the boxes that follow."""

    def __init__(self, posed: FieldProblem) -> None:
        self._posed, field = posed, posed.high
        self._cavities = np.zeros((2, len(field.edges), field.label_count))  # at first and second variables
        self._blocks = list(field.blocks(BLOCK_NUMBERS // field.label_count**2))
        self._degrees = np.bincount(field.edges.ravel(), minlength=field.variable_count)[:, None]

    def deepen(self) -> None:
        totals, sizes = self._totals()
        for block in self._blocks:
            messages = self._messages(block)
            for end, variables in enumerate(self._posed.high.edges[block].T):
                lows, highs = self._widened(totals[:, variables] - messages[end], sizes, variables)
                self._cavities[end, block] = _share_of_rest(lows, highs, -1)

    def marginals(self) -> Floats:
        totals, sizes = self._totals()
        step = 1 + BLOCK_NUMBERS // totals.shape[2]
        for first in range(0, totals.shape[1], step):
            self._posed.budget.require()
            variables = slice(first, first + step)
            lows, highs = self._widened(totals[:, variables], sizes, variables)
            totals[:, variables] = _share_of_rest(lows, highs, -1), _share_of_rest(highs, lows, +1)
        return totals

    def _totals(self) -> tuple[Floats, Floats]:
        """For each end of the boxes, own table plus messages. Then the sizes of each variable's messages."""
        totals = np.stack([self._posed.low.unary, self._posed.high.unary])
        sizes = np.zeros(totals.shape[1])
        for block in self._blocks:
            for boxes, variables in zip(self._messages(block), self._posed.high.edges[block].T, strict=True):
                add_rows(totals[0], variables, boxes[0])
                add_rows(totals[1], variables, boxes[1])
                np.add.at(sizes, variables, np.abs(boxes).max(axis=(0, 2)))
        return totals, sizes

    def _widened(self, logs: Floats, sizes: Floats, variables: Ints | slice) -> tuple[Floats, Floats]:
        """Past the error of adding a variable's messages, and taking one out again."""
        errors = (
            2 * EPSILON * (self._degrees[variables] + 2) * (magnitudes(logs) + 3 * sizes[variables, None])
        )
        return logs[0] - errors[0], logs[1] + errors[1]

    def _messages(self, block: slice) -> tuple[Floats, Floats]:
        """The logs of (lows, highs) on the messages to the first variables, and on those to the second."""
        self._posed.budget.require()
        low, high = self._posed.low, self._posed.high
        alike = not any(np.ptp(values[block]) for values in (low.kinds, high.kinds, high.scales))
        edges = slice(block.start, block.start + 1) if alike else block
        highs = high.edge_tables(edges)
        tops = highs.max(axis=(1, 2), keepdims=True)
        weights = np.stack([shares(low.edge_tables(edges), tops, -1), shares(highs, tops, +1)])
        firsts, seconds = self._cavities[:, block]
        return _averages(weights.transpose(0, 1, 3, 2), seconds), _averages(weights, firsts)


def _averages(weights: Floats, least: Floats) -> Floats:
    """The logs of a box on Σ_a c(a)·weights(a, b), for each distribution c that is at least `least`."""
    error = 2 * (least.shape[1] + 4) * EPSILON
    rest = 1 - least.sum(axis=1, keepdims=True)
    lows, highs = (least[:, None, :] @ weights)[:, :, 0]
    lows = outward(lows + np.maximum(rest - error, 0) * weights[0].min(axis=1), error, -1)
    highs = outward(highs + (rest + error) * weights[1].max(axis=1), error, +1)
    logs = np.log([lows, highs])
    return np.array([logs[0] * (1 + 2 * LIBRARY_ERROR), logs[1] * (1 - 2 * LIBRARY_ERROR)])


def _share_of_rest(own: Floats, others: Floats, side: int) -> Floats:
    """e^own(s) / (e^own(s) + Σ over t ≠ s of e^others(t)) in each row, rounded to one side."""
    tops = np.maximum(own, others).max(axis=1, keepdims=True)
    weights, rivals = shares(own, tops, side), shares(others, tops, -side)
    rest = np.zeros(own.shape)
    rest[:, 1:] += np.cumsum(rivals[:, :-1], axis=1)
    rest[:, :-1] += np.cumsum(rivals[:, :0:-1], axis=1)[:, ::-1]
    return outward(
        weights / (weights + rest + UNDERFLOW * (side < 0)), 2 * (own.shape[1] + 4) * EPSILON, side
    )
