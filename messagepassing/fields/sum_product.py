"""Belief propagation, its tree-reweighted form and mean field on a field, in logs and double precision."""

import math
from functools import partial

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget
from messagepassing.fields.exponentials import exponentiate, log, top_of
from messagepassing.fields.field import PairwiseField
from messagepassing.fields.lanes import (
    AHEAD,
    DOUBLE_LANES,
    aligned_zeros,
    greatest,
    larger,
    load,
    load_first,
    minus,
    plus,
    prefetch,
    spread_double,
    store,
    store_first,
    times,
    where_above,
)
from messagepassing.fields.products import TableShapes, multiply, shapes_of, write_weights
from messagepassing.fields.wiring import Strips, Wiring
from messagepassing.kernels import kernel, subroutine

TINY = 1e-290  # a smaller sum of weights may have lost terms to underflow, so it is redone in logs
BYTES_PER_LABEL = 32  # for each variable and edge: the messages, and their copies in a certificate


class FieldPropagation:
    """μ_uv(b) = ρ ln Σ_a exp(θ_uv(a, b)/ρ + belief_u(a) − μ_vu(a)/ρ), where a belief is θ_u + Σ μ.

    ρ is 1 for BP. If `reweighted`, each variable divides 1 among its edges to higher variables.
    """

    def __init__(
        self,
        field: PairwiseField,
        strips: Strips,
        wiring: Wiring,
        budget: Budget,
        *,
        reweighted: bool = False,
    ) -> None:
        budget.require_memory(BYTES_PER_LABEL * field.label_count * (field.variable_count + len(field.edges)))
        self.field, self._strips, self._wiring = field, strips, wiring
        self._appearance = np.ones(len(wiring.kinds))
        if reweighted:
            self._appearance[wiring.ends.of_edges] = 1 / np.bincount(field.edges[:, 0])[field.edges[:, 0]]
        # Reweighted messages go into certificates, which hold only finite numbers.
        self._least = math.log(TINY) if reweighted and field.has_zeros else -math.inf
        self._unary = np.ascontiguousarray(field.unary)
        self._shapes = shapes_of(wiring)
        flat = aligned_zeros(len(wiring.kinds) * field.label_count, np.float64)
        self._messages = flat.reshape(-1, field.label_count)
        self._changes = np.zeros(field.variable_count)
        self.log_z: float | None = None  # the Bethe or tree-reweighted value, at a fixed point

    def sweep(self, budget: Budget, damping: float = 0.0) -> float:
        """A backward and a forward pass. Returns the most that the log of a message moved, up to 1."""
        state = self._appearance, self._shapes, self._messages, self._changes, self._least, float(damping)
        visit = partial(_propagate, self._wiring, self._unary, *state)
        self._changes[:] = 0
        self._strips.run(visit, False, budget)
        self.log_z = self.field.constant + math.fsum(self._strips.run(visit, True, budget))
        return float(self._changes.max())

    def log_beliefs(self) -> Floats:
        beliefs = self.field.unary.copy()
        _add_messages(self._wiring.ends.offsets, self._messages, beliefs)
        return beliefs

    def marginals(self) -> Floats | None:
        """None if the messages leave some variable no label."""
        beliefs = self.log_beliefs()
        tops = beliefs.max(axis=1, keepdims=True)
        if tops.min() == -np.inf:
            return None
        beliefs -= tops
        np.exp(beliefs, out=beliefs)
        return np.divide(beliefs, beliefs.sum(axis=1, keepdims=True), out=beliefs)

    def messages(self) -> np.ndarray:
        """What each edge gives its first variable, once that has handed it the share ρ of its belief."""
        beliefs, ends = self.log_beliefs(), self._wiring.ends.of_edges[0]
        beliefs -= np.nan_to_num(beliefs.max(axis=1, keepdims=True), neginf=0)
        deepest = np.log(TINY) + self._messages.min(initial=0) / self._appearance.min(initial=1)
        np.maximum(beliefs, 2 * deepest, out=beliefs)

        given = np.empty((len(ends), self.field.label_count), np.float32 if deepest > -1e30 else np.float64)
        for block in self.field.blocks(2**12):
            share = self._appearance[ends[block], None] * beliefs[self.field.edges[block, 0]]
            given[block] = self._messages[ends[block]] - share
        return given


def mean_field_sweep(
    field: PairwiseField, strips: Strips, wiring: Wiring, marginals: Floats, budget: Budget
) -> float:
    """q_v ∝ exp E_q[θ | x_v] for each variable in turn. Returns the most that a probability moved."""
    visit = partial(_average, wiring, np.ascontiguousarray(field.unary), marginals)
    return max(strips.run(visit, True, budget))


@kernel
def _add_messages(offsets: Ints, messages: Floats, beliefs: Floats) -> None:
    for variable in range(len(beliefs)):
        for end in range(offsets[variable], offsets[variable + 1]):
            for label in range(beliefs.shape[1]):
                beliefs[variable, label] += messages[end, label]


@subroutine
def _belief(
    unary: Floats, messages: Floats, variable: int, first: int, last: int, ahead: int, belief: Floats
) -> None:
    """Write θ_v + Σ μ, and prefetch the same for the variable that is `ahead`, if it has as many edges."""
    count = unary.shape[1]
    for lane in range(0, count, DOUBLE_LANES):
        prefetch(unary, (variable + ahead) * count + lane)
        total = load_first(unary, variable * count + lane, count - lane, -np.inf)
        for end in range(first, last):
            prefetch(messages, (end + ahead * (last - first)) * count + lane)
            total = plus(total, load_first(messages, end * count + lane, count - lane, 0.0))
        store(belief, lane, total)


@subroutine
def _cavity(belief: Floats, message: Floats, share: float, cavity: Floats) -> None:
    """belief − message / share. An impossible label stays so."""
    nothing, power = spread_double(-np.inf), spread_double(1 / share)
    for lane in range(0, len(belief), DOUBLE_LANES):
        own, received = load(belief, lane), load_first(message, lane, len(message) - lane, 0.0)
        store(cavity, lane, where_above(own, nothing, minus(own, times(power, received)), nothing))


@subroutine
def _take_logs(sums: Floats, count: int, unit: float, logs: Floats) -> bool:
    """Write unit + ln sums. Returns whether some sum is too small to trust."""
    tiny, lost = spread_double(TINY), spread_double(0.0)
    for lane in range(0, count, DOUBLE_LANES):
        values = load_first(sums, lane, count - lane, 1.0)
        lost = where_above(values, tiny, lost, spread_double(1.0))
        store_first(logs, lane, count - lane, plus(spread_double(unit), log(values)))
    return greatest(lost) > 0


@subroutine
def _sum_in_logs(cavity: Floats, column: Floats, top: float, power: float, terms: Floats) -> float:
    """ln Σ_a exp(cavity(a) + power · (column(a) − top)). It overwrites `terms`."""
    for label in range(len(terms)):
        terms[label] = cavity[label] + power * (column[label] - top) if label < len(column) else -np.inf
    unit, total = exponentiate(terms, terms)
    return unit + np.log(total) if total > 0 else -np.inf


@subroutine
def _move(message: Floats, logs: Floats, share: float, least: float, damping: float) -> tuple[float, float]:
    """Move a message towards share · (logs − their peak). Returns that peak, and the largest move up to 1."""
    peak, nothing, zero = top_of(logs), spread_double(-np.inf), spread_double(0.0)
    changes = zero
    for lane in range(0, len(logs), DOUBLE_LANES):
        old = load_first(message, lane, len(message) - lane, -np.inf)
        lowered = minus(load(logs, lane), spread_double(peak if peak > -np.inf else 0.0))
        new = times(spread_double(share), larger(lowered, spread_double(least)))
        move = where_above(old, nothing, minus(new, old), zero)  # a zero is final
        store_first(message, lane, len(message) - lane, plus(old, times(spread_double(1 - damping), move)))
        changes = larger(changes, larger(move, minus(zero, move)))
    return peak, min(greatest(changes), 1.0)


@kernel
def _propagate(
    wiring: Wiring,
    unary: Floats,
    appearance: Floats,
    shapes: TableShapes,
    messages: Floats,
    changes: Floats,
    least: float,
    damping: float,
    variables: Ints,
    forward: bool,
) -> float:
    """Each variable sends along the edges ahead of it. Returns these variables' part of the free energy."""
    count = unary.shape[1]
    width = -(-count // DOUBLE_LANES) * DOUBLE_LANES
    rows, weights = np.full((6, width), -np.inf), np.empty((count, width))
    belief, cavity_logs, cavity, sums, logs, terms = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5]
    weighed_kind, weighed_power, floor, log_z = -1, 0.0, 0.0, 0.0
    ahead = AHEAD if forward else -AHEAD
    for step in range(len(variables)):
        variable = variables[step if forward else len(variables) - 1 - step]
        first, last = wiring.ends.offsets[variable], wiring.ends.offsets[variable + 1]
        _belief(unary, messages, variable, first, last, ahead, belief)
        counting = 1.0
        for end in range(first, last):
            if wiring.earlier[end] == forward:
                continue
            target, share = wiring.ends.partners[end], appearance[end]
            for lane in range(0, count, DOUBLE_LANES):
                prefetch(messages, (target + ahead * (last - first)) * count + lane)
            kind, power = wiring.kinds[target], wiring.scales[end] / share
            if kind != weighed_kind or power != weighed_power:
                weighed_kind, weighed_power = kind, power
                floor = write_weights(wiring, shapes, kind, power, weights)
            _cavity(belief, messages[end], share, cavity_logs)
            unit, total = exponentiate(cavity_logs, cavity)
            multiply(shapes, kind, weights, floor, cavity, total, sums)
            if _take_logs(sums, count, unit, logs):
                for label in range(count):
                    if sums[label] <= TINY:
                        column = wiring.tables[kind, :, label]
                        logs[label] = _sum_in_logs(cavity_logs, column, shapes.tops[kind], power, terms)
            peak, change = _move(messages[target], logs, share, least, damping)
            changes[variable] = max(changes[variable], change)
            log_z += share * (peak + power * shapes.tops[kind])
            counting -= share
        if forward:
            unit, total = exponentiate(belief, terms)
            if total == 0:
                return -np.inf
            log_z += counting * (unit + np.log(total))
    return log_z


@kernel
def _average(wiring: Wiring, unary: Floats, marginals: Floats, variables: Ints, forward: bool) -> float:
    count = unary.shape[1]
    scores, residual = np.empty(-(-count // DOUBLE_LANES) * DOUBLE_LANES), 0.0
    for variable in variables:
        for lane in range(0, count, DOUBLE_LANES):
            values = load_first(unary, variable * count + lane, count - lane, -np.inf)
            for end in range(wiring.ends.offsets[variable], wiring.ends.offsets[variable + 1]):
                for row in range(count):
                    weight = wiring.scales[end] * marginals[wiring.ends.neighbours[end], row]
                    if weight > 0:
                        start = (wiring.kinds[end] * count + row) * count + lane
                        entries = load_first(wiring.tables, start, count - lane, 0.0)
                        values = plus(values, times(spread_double(weight), entries))
            store(scores, lane, values)
        _, total = exponentiate(scores, scores)
        if total > 0:
            for label in range(count):
                residual = max(residual, abs(scores[label] / total - marginals[variable, label]))
                marginals[variable, label] = scores[label] / total
    return residual
