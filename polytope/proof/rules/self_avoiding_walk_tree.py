"""Marginals from each variable's tree of self-avoiding walks (Weitz 2006; Mooij and Kappen 2008).

A box (lows, highs) holds a distribution if some multiple of it lies between the two. Give a variable a copy
in each of its factors, and turn the copies from state t to state s one by one. Then Z(s) / Z(t) is the
product of m(s) / m(t) over its factors, where m is the factor's message in the model that lacks that factor
and has the other copies pinned. So the product of boxes on these messages is a box on the variable. A message
is an average of the factor's columns, weighted by its other variables' distribution, which is boxed in the
same way. A walk ends where it has grown too weak, or at a pinned variable, whose state is known if it has
only two. Boxes are arrays of shape (2, state, walk).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of, owners_of, ranges
from messagepassing.budget import Budget
from messagepassing.layout import Layout
from polytope.proof.derivation import Bound, Problem, require, require_indices, rule
from polytope.proof.rounding import EPSILON, LIBRARY_ERROR, reduce_runs
from polytope.proof.rules.marginals import outward, shares

SIDES = np.array([-1, 1])[:, None, None]
STRONGEST = 0.8  # no step counts as stronger, so that every walk ends
LEAST_THRESHOLD = 1e-15
BATCH = 2**16  # about the entries that one level of the walks holds at a time
NUMBER_BYTES = 200  # the arrays behind each entry, once for each variable of its factor


@rule
def localise(problem: Problem, roots: Ints, threshold: float) -> Bound:
    """Bounds on the roots' marginals, from the walks whose strength over their cost reaches the threshold."""
    layout = problem.layout
    require(not problem.maximised.any(), "a variable is maximised")
    require(len(roots) and threshold >= LEAST_THRESHOLD, "there is no root, or the threshold is too small")
    require_indices(roots, layout.variable_count, "a root")
    roots = np.unique(roots)  # the memory that the walks reserve covers each variable once
    walks, count = _Walks(problem, threshold), len(roots)
    boxes = _normalised(walks.boxes(roots, np.ones(count), np.zeros((0, count), np.int64), walks.held))
    states, owners = ranges(0, layout.cardinalities[roots]), owners_of(layout.cardinalities[roots])
    ends = np.stack([np.zeros(layout.state_count), np.ones(layout.state_count)])
    ends[:, layout.state_offsets[roots][owners] + states] = boxes[:, states, owners]
    return problem.bound(-np.inf, np.inf, (ends[0], ends[1]))


class _Kind(NamedTuple):
    """The slots at one position in factors of one shape. A column is a joint state of the other variables."""

    others: list[int]  # their cardinalities
    masses: Floats  # (2, column, slot): a box on the columns' sums
    values: Floats  # (column, 2·state, slot): highs of 1 − share, then of share, of a state in its column
    order: np.ndarray  # the column of each value; values descend


class _Walks:
    def __init__(self, problem: Problem, threshold: float) -> None:
        self.layout = layout = problem.layout
        self.budget = budget = problem.budget
        factors, variables = layout.slot_factors, layout.scope_variables
        self.states = int(layout.cardinalities.max())
        # A slot's load is the entries behind it: its factor's, and its boxes, which take fewer arrays.
        loads = layout.sizes[factors] + self.states * layout.arities[factors] / 4
        self.loads = np.bincount(variables, loads)
        self.held = NUMBER_BYTES * loads.sum()  # the bytes that stay in use below every walk
        budget.require(self.held)
        self.keys = factors * layout.variable_count + variables  # ascending
        self.kinds: list[_Kind] = []
        self.kind_of, self.rank_of = np.empty((2, len(factors)), np.int64)
        self.free = np.full((2, self.states, len(factors)), -np.inf)  # logs of boxes that hold any message
        lows, highs = problem.entries.lows(), problem.entries.highs()
        for slots, places, others in _slots_by_kind(layout):
            budget.require()
            self.kind_of[slots], self.rank_of[slots] = len(self.kinds), np.arange(len(slots))
            self.kinds.append(_kind(lows[places], highs[places], others))
            self.free[:, : places.shape[2], slots] = np.log(_ends(self.kinds[-1].values[0], 0))
        free_lows, free_highs = np.exp(self.free)
        self.strengths = np.minimum((free_highs - free_lows).max(axis=0), STRONGEST)
        degrees = np.bincount(variables)[variables]
        costs = np.bincount(factors, degrees)[factors] - degrees
        self.thresholds = np.where(costs > 0, threshold * costs, np.inf)

    def boxes(self, variables: Ints, strengths: Floats, path: Ints, held: float) -> Floats:
        """A box on the variable where each walk is. `path` has the slots by which it left the others."""
        layout, load = self.layout, self.loads[variables].sum()
        if load > BATCH and len(variables) > 1:
            parts = np.array_split(np.arange(len(variables)), min(len(variables), int(load) // BATCH + 1))
            return np.dstack([self.boxes(variables[p], strengths[p], path[:, p], held) for p in parts])
        held += (NUMBER_BYTES + 8 * len(path)) * load / 2
        self.budget.require(held)
        starts, incident = layout.incidence
        degrees = starts[variables + 1] - starts[variables]
        walks, slots = owners_of(degrees), incident[ranges(starts[variables], degrees)]
        if len(path):
            onwards = layout.slot_factors[slots] != layout.slot_factors[path[-1]][walks]
            walks, slots, degrees = walks[onwards], slots[onwards], degrees - 1
        logs, strengths = self.free.take(slots, axis=2), strengths[walks] * self.strengths[slots]
        on = np.flatnonzero(strengths >= self.thresholds[slots])
        if len(on):
            beyond = self._beyond(slots[on], strengths[on], path[:, walks[on]], held)
            logs[:, :, on] = self._messages(slots[on], beyond)
        return _products(logs, degrees)

    def _beyond(self, slots: Ints, strengths: Floats, path: Ints, held: float) -> Floats:
        """A box on each other variable of each slot's factor."""
        layout, factors = self.layout, self.layout.slot_factors[slots]
        counts, all_slots = layout.arities[factors] - 1, layout.slots_of(factors)
        walks, entrances = owners_of(counts), all_slots[all_slots != np.repeat(slots, counts + 1)]
        path = path[:, walks]
        pinned, boxes = self._pins(entrances, path)
        on = np.flatnonzero(~pinned)
        if len(on):
            longer = np.vstack([path[:, on], slots[walks[on]]])
            variables = layout.scope_variables[entrances[on]]
            boxes[:, :, on] = self.boxes(variables, strengths[walks[on]], longer, held)
        # P(y, z) = P(y)·P(z | y) needs bounds on the probabilities themselves, not on a multiple.
        several = np.flatnonzero(~pinned & (counts[walks] > 1))
        boxes[:, :, several] = _normalised(boxes[:, :, several])
        return boxes

    def _pins(self, entrances: Ints, path: Ints) -> tuple[Bools, Floats]:
        """Whether each walk's path has pinned the variable that it enters, and a box on that variable.

        The box is [0, 1], unless the walk comes back to a variable of two states. That copy is in state 1
        if its slot is later than the one by which the walk left, and otherwise in state 0.
        """
        layout, variables = self.layout, self.layout.scope_variables[entrances]
        pinned, boxes = np.zeros(len(entrances), bool), np.zeros((2, self.states, len(entrances)))
        boxes[1] = 1
        for exits in path:
            factors = layout.slot_factors[exits]
            wide = np.flatnonzero(layout.arities[factors] > 2)  # such a factor pins all of its variables
            keys = factors[wide] * layout.variable_count + variables[wide]
            pinned[wide] |= self.keys.take(np.searchsorted(self.keys, keys), mode="clip") == keys
            returned = np.flatnonzero(layout.scope_variables[exits] == variables)
            pinned[returned] = True
            known = returned[layout.cardinalities[variables[returned]] == 2]
            pinned_states = (entrances[known] > exits[known]).astype(int)
            boxes[:, :, known] = np.arange(self.states)[:, None] == pinned_states
        return pinned, boxes

    def _messages(self, slots: Ints, beyond: Floats) -> Floats:
        """Logs of a box on the message that each slot's factor sends to it."""
        logs, kinds = np.full((2, self.states, len(slots)), -np.inf), self.kind_of[slots]
        firsts = offsets_of(self.layout.arities[self.layout.slot_factors[slots]] - 1)
        for number in np.flatnonzero(np.bincount(kinds)):
            kind, chosen = self.kinds[number], np.flatnonzero(kinds == number)
            ranks = self.rank_of[slots[chosen]]
            masses, values, order = (a.take(ranks, axis=2) for a in (kind.masses, kind.values, kind.order))
            joint = np.ones((2, 1, len(chosen)))
            for position, states in enumerate(kind.others):
                box = beyond[:, :states].take(firsts[chosen] + position, axis=2)
                joint = (joint[:, :, None] * box[:, None]).reshape(2, -1, len(chosen))
            weights = outward(joint * masses, len(kind.others) * EPSILON, SIDES)  # a product for each
            ends = _ends(_greatest_averages(values, order, weights, self.budget), len(values))
            logs[:, : ends.shape[1], chosen] = np.log(ends)
        return logs


def _slots_by_kind(layout: Layout) -> Iterator[tuple[Ints, Ints, list[int]]]:
    """Each kind's slots, their factors' entries by (slot, column, state), and the other cardinalities."""
    for arity in np.unique(layout.arities):
        factors = np.flatnonzero(layout.arities == arity)
        shapes = layout.cardinalities[layout.scope_variables[layout.slots_of(factors)]].reshape(-1, arity)
        order = np.lexsort(shapes.T)
        for group in np.split(order, np.flatnonzero(np.diff(shapes[order], axis=0).any(axis=1)) + 1):
            shape, firsts = shapes[group[0]].tolist(), layout.scope_offsets[factors[group]]
            entries = layout.entries_of(factors[group]).reshape(-1, *shape)
            for position, states in enumerate(shape):
                places = np.moveaxis(entries, position + 1, -1).reshape(len(group), -1, states)
                yield firsts + position, places, shape[:position] + shape[position + 1 :]


def _kind(lows: Floats, highs: Floats, others: list[int]) -> _Kind:
    """From bounds on log-entries of shape (slot, column, state)."""
    count, columns, states = lows.shape
    runs = states * np.arange(count * columns + 1)
    least = reduce_runs(lows.ravel(), runs, True, -1).reshape(count, columns, 1)
    most = reduce_runs(highs.ravel(), runs, True, +1).reshape(count, columns, 1)
    values = np.concatenate([1 - shares(lows, most, -1), shares(highs, least, +1)], axis=2) * (most > -np.inf)
    values = np.ascontiguousarray(values.transpose(1, 2, 0))
    order = np.ascontiguousarray(np.argsort(-values, axis=0, kind="stable"))
    masses = shares(np.stack([least[:, :, 0].T, most[:, :, 0].T]), most.max(axis=(1, 2)), SIDES)
    return _Kind(others, masses, np.take_along_axis(values, order, axis=0), order)


def _greatest_averages(values: np.ndarray, order: np.ndarray, weights: Floats, budget: Budget) -> Floats:
    """The most of Σ w·value / Σ w over a box, where the first few w are at their highs and the rest low.

    Values descend, and raising the weight of the largest never lowers an average, so one is always high.
    """
    places = order * order.shape[2] + np.arange(order.shape[2])
    spare = (weights[1] - weights[0]).take(places)
    above, below = (values * weights[0].take(places)).sum(axis=0), weights[0].sum(axis=0)
    greatest = np.zeros_like(above)
    for value, more in zip(values, spare, strict=True):
        budget.require()
        above, below = above + value * more, below + more
        greatest = np.maximum(greatest, above / below)
    return greatest


def _products(logs: Floats, degrees: Ints) -> Floats:
    """A box on the product of each run of messages, rounded outwards.

    No log is above 0, so nothing cancels: a sum errs relatively by the error of `log`, and one rounding a
    term.
    """
    sums = np.add.reduceat(logs, offsets_of(degrees)[:-1], axis=2)
    sums *= 1 - SIDES * (2 * LIBRARY_ERROR + degrees * EPSILON)
    return shares(sums, sums[1].max(axis=0), SIDES)


def _ends(greatest: Floats, terms: int) -> Floats:
    """A box from the greatest values of 1 − share and of share, which averages of so many terms gave.

    An average of n terms is at most 1, and is a ratio of two sums of 2n products that are not negative. That
    makes 4n + 2 roundings at most, and the complements three more. The margin allows for 8n + 8.
    """
    complements, highs = np.split(greatest + 4 * (terms + 1) * EPSILON, 2)
    return np.clip([1 - complements, highs], 0, 1)


def _normalised(boxes: Floats) -> Floats:
    """Bounds on probabilities: a state has its least weight and the others their most, or the reverse."""
    error = (boxes.shape[1] + 2) * EPSILON
    rest = np.maximum(boxes.sum(axis=1, keepdims=True) * (1 + SIDES * error) - boxes, 0)
    opposite_rest = rest[::-1]  # the others' highs beside a low, and their lows beside a high
    return outward(boxes / (boxes + opposite_rest), EPSILON, SIDES)
