"""The maximum of a submodular binary model as a minimum cut, by Boykov and Kolmogorov's two search trees."""

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.budget import STEPS_PER_CALL, Budget
from messagepassing.fields.wiring import Ends
from messagepassing.kernels import kernel, subroutine

TERMINAL, ORPHAN, FREE = -1, -2, -3  # in place of the end that leads to a variable's parent
HEAD, SIZE = 0, 1
MODULAR = 1e-12  # relative: an attraction so far below 0 is rounding


def attractions(tables: Floats) -> Floats:
    """θ(0, 0) + θ(1, 1) − θ(0, 1) − θ(1, 0), for finite tables of shape (2, 2, edges)."""
    return (tables[0, 0] - tables[0, 1]) + (tables[1, 1] - tables[1, 0])


def is_submodular(tables: Floats) -> bool:
    """Whether −θ is, so that `minimum_cut` is exact."""
    if not np.isfinite(tables).all():
        return False
    return bool(np.all(attractions(tables) >= -MODULAR * np.abs(tables).max(axis=(0, 1))))


def minimum_cut(
    gains: Floats, edges: Ints, ends: Ends, tables: Floats, budget: Budget
) -> tuple[Bools, Floats]:
    """The best labels, where gains[v] = θ_v(1) − θ_v(0). An edge that repels counts as if it did not.

    The flow gives the second result: what each edge hands label 1 of its first variable in an optimal dual.
    """
    count = len(gains)
    halves = np.maximum(attractions(tables), 0) / 2
    to_first, to_second = tables[1, 0] - tables[0, 0] + halves, tables[0, 1] - tables[0, 0] + halves
    excess = -gains - np.bincount(edges[:, 0], to_first, count) - np.bincount(edges[:, 1], to_second, count)
    residuals = np.empty(2 * len(edges))
    residuals[ends.of_edges] = halves
    parents = np.where(excess != 0, TERMINAL, FREE)
    active = _Queue(np.arange(count), np.ones(count, bool), np.array([0, count]))
    orphans = _Queue(np.zeros(count, np.int64), np.zeros(count, bool), np.array([0, 0]))
    trees = _Trees(
        residuals, excess, parents, excess < 0, np.zeros(count, np.int64), np.ones(count, np.int64)
    )
    clock = 0
    while active.state[SIZE]:
        budget.require()
        clock = _push_flow(ends, trees, active, orphans, clock)
    return trees.of_sink & (parents != FREE), to_first + (halves - residuals[ends.of_edges[0]])


class _Trees(NamedTuple):
    residuals: Floats  # the capacity left from each end to its neighbour
    excess: Floats  # from the source if positive, and to the sink if negative
    parents: Ints
    of_sink: Bools
    stamps: Ints  # when `depths` was last known to be right
    depths: Ints


class _Queue(NamedTuple):
    ring: Ints
    holds: Bools
    state: Ints  # HEAD and SIZE


@subroutine
def _push(queue: _Queue, variable: int) -> None:
    if not queue.holds[variable]:
        place = queue.state[HEAD] + queue.state[SIZE]
        queue.ring[place if place < len(queue.ring) else place - len(queue.ring)] = variable
        queue.holds[variable] = True
        queue.state[SIZE] += 1


@subroutine
def _pop(queue: _Queue) -> int:
    variable = queue.ring[queue.state[HEAD]]
    queue.state[HEAD] = queue.state[HEAD] + 1 if queue.state[HEAD] + 1 < len(queue.ring) else 0
    queue.state[SIZE] -= 1
    queue.holds[variable] = False
    return variable


@subroutine
def _inward(ends: Ends, trees: _Trees, variable: int, end: int) -> int:
    """The end whose capacity lets the variable hang from the neighbour at `end`."""
    return end if trees.of_sink[variable] else ends.partners[end]


@subroutine
def _grow(ends: Ends, trees: _Trees, active: _Queue, variable: int) -> int:
    """Adopt the free neighbours, and return an end that leads from the source's tree to the sink's, or −1."""
    for end in range(ends.offsets[variable], ends.offsets[variable + 1]):
        outward, other = _inward(ends, trees, variable, ends.partners[end]), ends.neighbours[end]
        if trees.residuals[outward] <= 0:
            continue
        if trees.parents[other] == FREE:
            trees.of_sink[other] = trees.of_sink[variable]
            _push(active, other)
        elif trees.of_sink[other] != trees.of_sink[variable]:
            return outward
        elif trees.stamps[other] > trees.stamps[variable] or trees.depths[other] <= trees.depths[variable]:
            continue
        trees.parents[other] = ends.partners[end]
        trees.stamps[other], trees.depths[other] = trees.stamps[variable], trees.depths[variable] + 1
    return -1


@subroutine
def _augment(ends: Ends, trees: _Trees, orphans: _Queue, bridge: int) -> int:
    """Fill the path through the bridge, and return its length."""
    starts = ends.neighbours[ends.partners[bridge]], ends.neighbours[bridge]
    flow, length = trees.residuals[bridge], 0
    for start in starts:
        variable = start
        while trees.parents[variable] != TERMINAL:
            flow = min(flow, trees.residuals[_inward(ends, trees, variable, trees.parents[variable])])
            variable = ends.neighbours[trees.parents[variable]]
            length += 1
        flow = min(flow, abs(trees.excess[variable]))
    trees.residuals[bridge] -= flow
    trees.residuals[ends.partners[bridge]] += flow
    for start in starts:
        variable = start
        while trees.parents[variable] != TERMINAL:
            end = trees.parents[variable]
            used = _inward(ends, trees, variable, end)
            trees.residuals[used] -= flow
            trees.residuals[ends.partners[used]] += flow
            if trees.residuals[used] <= 0:
                trees.parents[variable] = ORPHAN
                _push(orphans, variable)
            variable = ends.neighbours[end]
        trees.excess[variable] += flow if trees.of_sink[variable] else -flow
        if trees.excess[variable] == 0:
            trees.parents[variable] = ORPHAN
            _push(orphans, variable)
    return length


@subroutine
def _depth(ends: Ends, trees: _Trees, start: int, clock: int) -> int:
    """How far the variable is from its terminal, or −1 if an orphan is in the way. It stamps the path."""
    variable, depth = start, 0
    while trees.stamps[variable] != clock:
        if trees.parents[variable] == ORPHAN:
            return -1
        if trees.parents[variable] == TERMINAL:
            trees.stamps[variable], trees.depths[variable] = clock, 1
        else:
            variable = ends.neighbours[trees.parents[variable]]
            depth += 1
    depth += trees.depths[variable]
    variable, left = start, depth
    while trees.stamps[variable] != clock:
        trees.stamps[variable], trees.depths[variable] = clock, left
        variable = ends.neighbours[trees.parents[variable]]
        left -= 1
    return depth


@subroutine
def _adopt(ends: Ends, trees: _Trees, active: _Queue, orphans: _Queue, orphan: int, clock: int) -> None:
    """Hang an orphan from the neighbour nearest to its terminal, or else free it and orphan its children."""
    parent, least = FREE, len(trees.parents) + 1
    for end in range(ends.offsets[orphan], ends.offsets[orphan + 1]):
        other = ends.neighbours[end]
        related = trees.parents[other] != FREE and trees.of_sink[other] == trees.of_sink[orphan]
        if related and trees.residuals[_inward(ends, trees, orphan, end)] > 0:
            depth = _depth(ends, trees, other, clock)
            if 0 <= depth < least:
                parent, least = end, depth
    trees.parents[orphan] = parent
    if parent != FREE:
        trees.stamps[orphan], trees.depths[orphan] = clock, least + 1
        return
    for end in range(ends.offsets[orphan], ends.offsets[orphan + 1]):
        other = ends.neighbours[end]
        if trees.parents[other] != FREE and trees.of_sink[other] == trees.of_sink[orphan]:
            if trees.residuals[_inward(ends, trees, orphan, end)] > 0:
                _push(active, other)
            if trees.parents[other] == ends.partners[end]:
                trees.parents[other] = ORPHAN
                _push(orphans, other)


@kernel
def _push_flow(ends: Ends, trees: _Trees, active: _Queue, orphans: _Queue, clock: int) -> int:
    """Grow, augment and adopt for a while. `clock` counts the paths so far."""
    steps = 0
    while active.state[SIZE] and steps < STEPS_PER_CALL // 4:
        steps += 1
        variable = active.ring[active.state[HEAD]]
        bridge = -1 if trees.parents[variable] == FREE else _grow(ends, trees, active, variable)
        if bridge < 0:
            _pop(active)
            continue
        clock += 1
        steps += _augment(ends, trees, orphans, bridge)
        while orphans.state[SIZE]:
            steps += 1
            _adopt(ends, trees, active, orphans, _pop(orphans), clock)
    return clock
