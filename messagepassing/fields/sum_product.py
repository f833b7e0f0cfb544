"""Belief propagation, its tree-reweighted form and mean field on a field, in logs and double precision."""

import math
from functools import partial

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget
from messagepassing.fields.field import PairwiseField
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
        self._tops = np.nan_to_num(wiring.tables.max(axis=(1, 2)), neginf=0)
        self._messages = np.zeros((len(wiring.kinds), field.label_count))
        self._changes = np.zeros(field.variable_count)
        self.log_z: float | None = None  # the Bethe or tree-reweighted value, at a fixed point

    def sweep(self, budget: Budget, damping: float = 0.0) -> float:
        """A backward and a forward pass. Returns the most that the log of a message moved, up to 1."""
        state = self._appearance, self._tops, self._messages, self._changes, self._least, float(damping)
        visit = partial(_propagate, self._wiring, self.field.unary, *state)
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
    return max(strips.run(partial(_average, wiring, field.unary, marginals), True, budget))


@kernel
def _add_messages(offsets: Ints, messages: Floats, beliefs: Floats) -> None:
    for variable in range(len(beliefs)):
        for end in range(offsets[variable], offsets[variable + 1]):
            for label in range(beliefs.shape[1]):
                beliefs[variable, label] += messages[end, label]


@subroutine
def _exponentiate(logs: Floats) -> tuple[float, float]:
    """Turn logs into weights whose peak is 1. Returns the log of their unit, and their sum."""
    top, total = -np.inf, 0.0
    for label in range(len(logs)):
        top = max(top, logs[label])
    for label in range(len(logs)):
        logs[label] = np.exp(logs[label] - top) if top > -np.inf else 0.0
        total += logs[label]
    return top, total


@subroutine
def _weigh(wiring: Wiring, kind: int, top: float, power: float, weights: Floats) -> float:
    """Write exp(power · (table − top)) less its floor, at the raised places. Returns that floor."""
    floor, first = np.exp(power * (wiring.floors[kind] - top)), wiring.raised_offsets[kind]
    value, weight = -np.inf, 0.0
    for place in range(first, wiring.raised_offsets[kind + 1]):
        if wiring.raised_values[place] != value:
            value = wiring.raised_values[place]
            weight = np.exp(power * (value - top)) - floor
        weights[place - first] = weight
    return floor


@subroutine
def _sum_in_logs(cavity: Floats, column: Floats, top: float, power: float, terms: Floats) -> float:
    """ln Σ_a exp(cavity(a) + power · (column(a) − top)). It overwrites `terms`."""
    for label in range(len(cavity)):
        terms[label] = cavity[label] + power * (column[label] - top)
    unit, total = _exponentiate(terms)
    return unit + np.log(total) if total > 0 else -np.inf


@subroutine
def _move(message: Floats, logs: Floats, share: float, least: float, damping: float) -> tuple[float, float]:
    """Move a message towards share · (logs − their peak). Returns that peak, and the largest move up to 1."""
    peak, change = -np.inf, 0.0
    for label in range(len(logs)):
        peak = max(peak, logs[label])
    for label in range(len(logs)):
        new = share * (max(logs[label] - peak, least) if peak > -np.inf else least)
        if message[label] > -np.inf:  # a zero is final
            move = new - message[label]
            message[label] += (1 - damping) * move
            change = max(change, min(abs(move), 1.0))
    return peak, change


@kernel
def _propagate(
    wiring: Wiring,
    unary: Floats,
    appearance: Floats,
    tops: Floats,
    messages: Floats,
    changes: Floats,
    least: float,
    damping: float,
    variables: Ints,
    forward: bool,
) -> float:
    """Each variable sends along the edges ahead of it. Returns these variables' part of the free energy."""
    count = unary.shape[1]
    belief, cavity, sums, weights = np.empty(count), np.empty(count), np.empty(count), np.empty(count * count)
    cavity_logs, terms = np.empty(count), np.empty(count)
    weighed_kind, weighed_power, floor, log_z = -1, 0.0, 0.0, 0.0
    for step in range(len(variables)):
        variable = variables[step if forward else len(variables) - 1 - step]
        first, last = wiring.ends.offsets[variable], wiring.ends.offsets[variable + 1]
        for label in range(count):
            belief[label] = unary[variable, label]
        for end in range(first, last):
            for label in range(count):
                belief[label] += messages[end, label]
        counting = 1.0
        for end in range(first, last):
            if wiring.earlier[end] == forward:
                continue
            target, share = wiring.ends.partners[end], appearance[end]
            kind, power = wiring.kinds[target], wiring.scales[end] / share
            if kind != weighed_kind or power != weighed_power:
                weighed_kind, weighed_power = kind, power
                floor = _weigh(wiring, kind, tops[kind], power, weights)
            for label in range(count):
                possible = belief[label] > -np.inf
                cavity_logs[label] = belief[label] - messages[end, label] / share if possible else -np.inf
                cavity[label] = cavity_logs[label]
            unit, total = _exponentiate(cavity)
            for label in range(count):
                sums[label] = floor * total
            start = wiring.raised_offsets[kind]
            for place in range(start, wiring.raised_offsets[kind + 1]):
                sums[wiring.raised_columns[place]] += (
                    weights[place - start] * cavity[wiring.raised_rows[place]]
                )
            for label in range(count):
                if sums[label] > TINY:
                    sums[label] = unit + np.log(sums[label])
                else:
                    column = wiring.tables[kind, :, label]
                    sums[label] = _sum_in_logs(cavity_logs, column, tops[kind], power, terms)
            peak, change = _move(messages[target], sums, share, least, damping)
            changes[variable] = max(changes[variable], change)
            log_z += share * (peak + power * tops[kind])
            counting -= share
        if forward:
            unit, total = _exponentiate(belief)
            if total == 0:
                return -np.inf
            log_z += counting * (unit + np.log(total))
    return log_z


@kernel
def _average(wiring: Wiring, unary: Floats, marginals: Floats, variables: Ints, forward: bool) -> float:
    count = unary.shape[1]
    scores, residual = np.empty(count), 0.0
    for variable in variables:
        for label in range(count):
            scores[label] = unary[variable, label]
        for end in range(wiring.ends.offsets[variable], wiring.ends.offsets[variable + 1]):
            for row in range(count):
                weight = wiring.scales[end] * marginals[wiring.ends.neighbours[end], row]
                if weight > 0:
                    for label in range(count):
                        scores[label] += weight * wiring.tables[wiring.kinds[end], row, label]
        _, total = _exponentiate(scores)
        for label in range(count if total > 0 else 0):
            residual = max(residual, abs(scores[label] / total - marginals[variable, label]))
            marginals[variable, label] = scores[label] / total
    return residual
