"""Marginals from each variable's tree of self-avoiding walks (Weitz 2006; Mooij and Kappen 2008).

A box (lows, highs) holds a distribution if some multiple of it lies between the two. Give a variable a copy
in each of its factors, and turn the copies from state t to state s one by one. Then Z(s) / Z(t) is the
product of m(s) / m(t) over its factors, where m is the factor's message in the model that lacks that factor
and has the other copies pinned. So the product of boxes on these messages is a box on the variable. A message
is an average of the factor's columns, weighted by its other variables' distribution, which is boxed in the
same way. A walk ends where it has grown too weak, or at a pinned variable, whose state is known if it has
only two. Boxes are arrays of shape (2, state, walk).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Ints, offsets_of, owners_of, ranges
from polytope.proof.derivation import Bound, Problem, require, require_indices, rule
from polytope.proof.rounding import EPSILON, LIBRARY_ERROR, reduce_runs
from polytope.proof.rules.marginals import outward, shares

SIDES = np.array([-1, 1])[:, None, None]
STRONGEST = 0.8  # no step counts as stronger, so that every walk ends
LEAST_THRESHOLD = 1e-15
BATCH = 2**17  # about the numbers that one level of the walks holds at a time
NUMBER_BYTES = (
    200  # the arrays behind each such number, and behind each entry for each variable of its factor
)


@rule
def localise(problem: Problem, roots: Ints, threshold: float) -> Bound:
    """Bounds on the roots' marginals, from the walks whose strength over their cost reaches the threshold."""
    layout = problem.layout
    require(not problem.maximised.any(), "a variable is maximised")
    require(len(roots) and threshold >= LEAST_THRESHOLD, "there is no root, or the threshold is too small")
    require_indices(roots, layout.variable_count, "a root")
    walks, count = _Walks(problem, threshold), len(roots)
    boxes = _normalised(walks.boxes(roots, np.ones(count), np.zeros((0, count), np.int64), walks.held))
    cardinalities = layout.cardinalities[roots]
    ends = np.stack([np.zeros(layout.state_count), np.ones(layout.state_count)])
    ends[:, ranges(layout.state_offsets[roots], cardinalities)] = boxes[
        :, ranges(0, cardinalities), owners_of(cardinalities)
    ]
    return problem.bound(-np.inf, np.inf, (ends[0], ends[1]))


class _Kind(NamedTuple):
    """The slots at one position in factors of one shape. A column is a joint state of the other variables."""

    others: list[int]  # their cardinalities
    masses: Floats  # (2, column, slot): a box on the columns' sums
    values: Floats  # (column, 2·state, slot): highs of 1 − share, then of share, of a state in its column
    order: Ints  # the column of each value; values descend


class _Walks:
    def __init__(self, problem: Problem, threshold: float) -> None:
        self.layout, self.budget = layout, budget = problem.layout, problem.budget
        self.states, slots = int(layout.cardinalities.max()), len(layout.scope_variables)
        sizes, degrees = layout.sizes[layout.slot_factors], np.diff(layout.incidence[0])
        self.held = NUMBER_BYTES * (sizes.sum(dtype=float) + self.states * slots / 4)
        budget.require(self.held)
        self.keys = layout.slot_factors * layout.variable_count + layout.scope_variables
        self.loads = np.bincount(
            layout.scope_variables, sizes + self.states * layout.arities[layout.slot_factors]
        )
        self.kinds: list[_Kind] = []
        self.kind_of, self.rank_of = np.empty((2, slots), np.int64)
        self.free = np.full((2, self.states, slots), -np.inf)  # logs of boxes that hold whatever comes in
        self._sort_slots(problem)
        self.strengths = np.minimum(np.diff(np.exp(self.free), axis=0).max(axis=(0, 1)), STRONGEST)
        costs = (
            np.bincount(layout.slot_factors, degrees[layout.scope_variables])[layout.slot_factors]
            - degrees[layout.scope_variables]
        )
        self.thresholds = np.where(costs > 0, threshold * costs, np.inf)

    def _sort_slots(self, problem: Problem) -> None:
        layout, lows, highs = self.layout, problem.entries.lows(), problem.entries.highs()
        for arity in np.unique(layout.arities):
            factors = np.flatnonzero(layout.arities == arity)
            shapes = layout.cardinalities[layout.scope_variables[layout.slots_of(factors)]].reshape(-1, arity)
            order = np.lexsort(shapes.T)
            for group in np.split(order, np.flatnonzero(np.diff(shapes[order], axis=0).any(axis=1)) + 1):
                shape, entries = shapes[group[0]].tolist(), layout.entries_of(factors[group])
                for position, states in enumerate(shape):
                    self.budget.require()
                    places = np.moveaxis(entries.reshape(-1, *shape), position + 1, -1).reshape(
                        len(group), -1, states
                    )
                    slots = layout.scope_offsets[factors[group]] + position
                    self.kind_of[slots], self.rank_of[slots] = len(self.kinds), np.arange(len(slots))
                    self.kinds.append(
                        kind := _kind(lows[places], highs[places], shape[:position] + shape[position + 1 :])
                    )
                    self.free[:, :states, slots] = np.log(_ends(kind.values[0], 0))

    def boxes(self, variables: Ints, strengths: Floats, path: Ints, held: float) -> Floats:
        """A box on the variable where each walk is. `path` has the slots by which it left the others."""
        layout, (starts, incident), load = self.layout, self.layout.incidence, self.loads[variables].sum()
        if load > BATCH and len(variables) > 1:
            parts = np.array_split(np.arange(len(variables)), min(len(variables), int(load) // BATCH + 1))
            return np.concatenate(
                [self.boxes(variables[p], strengths[p], path[:, p], held) for p in parts], axis=2
            )
        held += (NUMBER_BYTES + 8 * len(path)) * load / 4
        self.budget.require(held)
        degrees = starts[variables + 1] - starts[variables]
        walks, slots = owners_of(degrees), incident[ranges(starts[variables], degrees)]
        if len(path):
            onwards = layout.slot_factors[slots] != layout.slot_factors[path[-1]][walks]
            walks, slots, degrees = walks[onwards], slots[onwards], degrees - 1
        logs, strengths = self.free.take(slots, axis=2), strengths[walks] * self.strengths[slots]
        if len(opened := np.flatnonzero(strengths >= self.thresholds[slots])):
            logs[:, :, opened] = self._messages(
                slots[opened], strengths[opened], path[:, walks[opened]], held
            )
        sums = np.add.reduceat(logs, offsets_of(degrees)[:-1], axis=2)  # no log is above 0
        sums *= 1 - SIDES * (2 * LIBRARY_ERROR + degrees * EPSILON)
        return shares(sums, sums[1].max(axis=0), SIDES)

    def _messages(self, slots: Ints, strengths: Floats, path: Ints, held: float) -> Floats:
        """Logs of a box on the message that each slot's factor sends to it."""
        layout, factors = self.layout, self.layout.slot_factors[slots]
        counts, beyond = layout.arities[factors] - 1, layout.slots_of(factors)
        walks, beyond = owners_of(counts), beyond[beyond != np.repeat(slots, counts + 1)]
        variables, path = layout.scope_variables[beyond], path[:, walks]
        boxes, ended = np.zeros((2, self.states, len(walks))), np.zeros(len(walks), bool)
        boxes[1] = 1
        for exits in path:
            wide = np.flatnonzero(layout.arities[layout.slot_factors[exits]] > 2)
            keys = layout.slot_factors[exits[wide]] * layout.variable_count + variables[wide]
            ended[wide] |= self.keys.take(np.searchsorted(self.keys, keys), mode="clip") == keys
            ended[met := np.flatnonzero(layout.scope_variables[exits] == variables)] = True
            met = met[layout.cardinalities[variables[met]] == 2]
            boxes[:, :, met] = np.arange(self.states)[:, None] == (beyond[met] > exits[met])
        if len(on := np.flatnonzero(~ended)):
            longer = np.vstack([path[:, on], slots[walks[on]]])
            boxes[:, :, on] = self.boxes(variables[on], strengths[walks[on]], longer, held)
        several = np.flatnonzero(
            ~ended & (counts[walks] > 1)
        )  # P(y, z) = P(y)·P(z | y) needs true probabilities
        boxes[:, :, several] = _normalised(boxes[:, :, several])

        logs, firsts, kinds = (
            np.full((2, self.states, len(slots)), -np.inf),
            offsets_of(counts),
            self.kind_of[slots],
        )
        for number in np.flatnonzero(np.bincount(kinds)):
            kind, chosen = self.kinds[number], np.flatnonzero(kinds == number)
            ranks, joint = self.rank_of[slots[chosen]], np.ones((2, 1, len(chosen)))
            for position, states in enumerate(kind.others):
                box = boxes[:, :states].take(firsts[chosen] + position, axis=2)
                joint = (joint[:, :, None] * box[:, None]).reshape(2, -1, len(chosen))
            weights = outward(joint * kind.masses.take(ranks, axis=2), len(kind.others) * EPSILON, SIDES)
            greatest = _greatest_averages(
                kind.values.take(ranks, axis=2), kind.order.take(ranks, axis=2), weights
            )
            logs[:, : len(greatest) // 2, chosen] = np.log(_ends(greatest, weights.shape[1]))
        return logs


def _kind(lows: Floats, highs: Floats, others: list[int]) -> _Kind:
    """From bounds on log-entries of shape (slot, column, state)."""
    count, columns, states = lows.shape
    runs, summed = states * np.arange(count * columns + 1), np.ones(count * columns, bool)
    least = reduce_runs(lows.ravel(), runs, summed, -1).reshape(count, columns, 1)
    most = reduce_runs(highs.ravel(), runs, summed, +1).reshape(count, columns, 1)
    values = np.concatenate([1 - shares(lows, most, -1), shares(highs, least, +1)], axis=2) * (most > -np.inf)
    values = np.ascontiguousarray(values.transpose(1, 2, 0))
    order = np.ascontiguousarray(np.argsort(-values, axis=0, kind="stable"))
    masses = shares(np.stack([least[:, :, 0].T, most[:, :, 0].T]), most.max(axis=(1, 2)), SIDES)
    return _Kind(others, masses, np.take_along_axis(values, order, axis=0), order)


def _greatest_averages(values: Floats, order: Ints, weights: Floats) -> Floats:
    """The most of Σ w·value / Σ w over a box, where the first few w are at their highs and the rest low."""
    places = order * order.shape[2] + np.arange(order.shape[2])
    spare = (weights[1] - weights[0]).take(places)
    above, below, greatest = (values * weights[0].take(places)).sum(axis=0), weights[0].sum(axis=0), 0.0
    for value, more in zip(values, spare, strict=True):
        above, below = above + value * more, below + more
        greatest = np.maximum(greatest, above / below)
    return greatest


def _ends(greatest: Floats, terms: int) -> Floats:
    """A box from the greatest values of 1 − share and of share, which sums of so many terms gave."""
    complements, highs = np.split(greatest + 4 * (terms + 1) * EPSILON, 2)
    return np.clip([1 - complements, highs], 0, 1)


def _normalised(boxes: Floats) -> Floats:
    """Bounds on probabilities: a state has its least weight and the others their most, or the reverse."""
    error = (boxes.shape[1] + 2) * EPSILON
    rest = np.maximum(boxes.sum(axis=1, keepdims=True) * (1 + SIDES * error) - boxes, 0)
    return outward(boxes / (boxes + rest[::-1]), EPSILON, SIDES)
