"""The kernels of TRW-S, MPLP and rounding on a field, in single precision and sixteen labels at a time.

With a message μ at each end, variable v has the belief θ_v + Σ μ, and an edge has θ_uv − μ_u − μ_v.
"""

from typing import Any, NamedTuple

import numpy as np

from messagepassing.arrays import Ints, Singles
from messagepassing.fields.lanes import (
    AHEAD,
    LANES,
    eight_away,
    four_away,
    greatest,
    larger,
    load,
    minus,
    one_away,
    plus,
    prefetch,
    spread,
    store,
    times,
    two_away,
)
from messagepassing.fields.wiring import Wiring
from messagepassing.kernels import kernel, subroutine


class Packed(NamedTuple):
    """Flat rows of `width` numbers, a multiple of LANES. Unaries are at most 0, and tables span [−1, 0]."""

    labels: int
    width: int
    unary: Singles
    messages: Singles
    scales: Singles  # of each end
    tables: Singles  # (kinds, labels, width)
    bands: Ints  # (kinds, width / LANES, 2): the rows that are above −1 somewhere in these lanes
    slopes: Singles  # c for a table max(−c·|a − b|, −1) whose distance transform is quicker, or else 0


@subroutine
def _lowered_cones(values: Any, slope: float, scale: float) -> Any:
    """max over a of values(a) − scale·slope·|a − b|, by doubling distances, as far as slope·|a − b| < 1."""
    step = scale * slope
    if slope < 1:
        values = larger(values, minus(one_away(values), spread(step)))
    if slope < 1 / 2:
        values = larger(values, minus(two_away(values), spread(np.float32(2) * step)))
    if slope < 1 / 4:
        values = larger(values, minus(four_away(values), spread(np.float32(4) * step)))
    if slope < 1 / 8:
        values = larger(values, minus(eight_away(values), spread(np.float32(8) * step)))
    return values


@subroutine
def _max_marginal(
    packed: Packed, kind: int, scale: float, source: Singles, start: int, target: Singles, place: int
) -> float:
    """target(b) = max over a of table(a, b) − source(a), less the greatest −source(a), which it returns."""
    width, zero = packed.width, spread(np.float32(0))
    tops = minus(zero, load(source, start))
    for lane in range(LANES, width, LANES):
        tops = larger(tops, minus(zero, load(source, start + lane)))
    top = greatest(tops)
    slope = packed.slopes[kind]
    if slope > 0 and width == LANES:
        best = _lowered_cones(tops, slope, scale)
        store(target, place, larger(minus(best, spread(top)), spread(-scale)))
        return top
    if slope > 0:  # the distance transform of Felzenszwalb and Huttenlocher
        step, floor = scale * slope, -scale
        running = floor
        for label in range(width):
            running = max(running - step, floor, -source[start + label] - top)
            target[place + label] = running
        for label in range(width - 2, -1, -1):
            running = max(running - step, target[place + label])
            target[place + label] = running
        return top
    scales = spread(scale)
    for lane in range(0, width, LANES):
        best = spread(top - scale)
        first = kind * packed.labels * width + lane
        for row in range(packed.bands[kind, lane // LANES, 0], packed.bands[kind, lane // LANES, 1]):
            entries = times(scales, load(packed.tables, first + row * width))
            best = larger(best, minus(entries, spread(source[np.uint64(start + row)])))
        store(target, place + lane, minus(best, spread(top)))
    return top


@subroutine
def _belief(wiring: Wiring, packed: Packed, variable: int, target: Singles, place: int) -> float:
    """Write θ_v + Σ μ, and return its maximum."""
    width, tops = packed.width, spread(np.float32(-np.inf))
    for lane in range(0, width, LANES):
        total = load(packed.unary, variable * width + lane)
        for end in range(wiring.ends.offsets[variable], wiring.ends.offsets[variable + 1]):
            total = plus(total, load(packed.messages, end * width + lane))
        store(target, place + lane, total)
        tops = larger(tops, total)
    return greatest(tops)


@kernel
def trws_pass(wiring: Wiring, packed: Packed, kept: float, variables: Ints, forward: bool) -> float:
    """Each variable takes the max-marginals of the edges behind it, and gives each edge ahead a share γ.

    γ = 1 / (max(behind, ahead) + kept). Returns these variables' part of the dual.
    """
    width, messages = packed.width, packed.messages
    belief, dual = np.empty(width, np.float32), 0.0
    ahead = (AHEAD if forward else -AHEAD) * width
    for step in range(len(variables)):
        variable = variables[step if forward else len(variables) - 1 - step]
        first, last = wiring.ends.offsets[variable], wiring.ends.offsets[variable + 1]
        behind = 0
        prefetch(packed.unary, variable * width + ahead)
        for end in range(first, last):
            prefetch(messages, end * width + ahead * (last - first))
            if wiring.earlier[end] == forward:
                source = wiring.ends.partners[end] * width
                prefetch(messages, source + ahead * (last - first))
                kind, scale = wiring.kinds[end], packed.scales[end]
                dual += _max_marginal(packed, kind, scale, messages, source, messages, end * width)
                behind += 1
        top = _belief(wiring, packed, variable, belief, 0)
        dual += top
        share = spread(np.float32(1 / (max(behind, last - first - behind, 1) + kept)))
        for lane in range(0, width, LANES):
            gift = times(share, minus(load(belief, lane), spread(top)))
            for end in range(first, last):
                if wiring.earlier[end] != forward:
                    store(messages, end * width + lane, minus(load(messages, end * width + lane), gift))
    return dual


@kernel
def share_out(wiring: Wiring, packed: Packed, variables: Ints, forward: bool) -> float:
    """Each variable divides its belief equally between itself and its edges, which cannot raise the dual."""
    width, messages = packed.width, packed.messages
    belief = np.empty(width, np.float32)
    for variable in variables:
        first, last = wiring.ends.offsets[variable], wiring.ends.offsets[variable + 1]
        top = _belief(wiring, packed, variable, belief, 0)
        for lane in range(0, width, LANES):
            gift = times(spread(np.float32(1 / (last - first + 1))), minus(load(belief, lane), spread(top)))
            for end in range(first, last):
                store(messages, end * width + lane, minus(load(messages, end * width + lane), gift))
    return 0.0


@kernel
def mplp_pass(wiring: Wiring, packed: Packed, beliefs: Singles, variables: Ints, forward: bool) -> float:
    """Each edge behind a variable gives both its ends half the max-marginal of all three tables.

    It keeps `beliefs` up to date, and returns these edges' part of the dual.
    """
    width, messages, half = packed.width, packed.messages, spread(np.float32(0.5))
    lacking, received = np.empty(2 * width, np.float32), np.empty(2 * width, np.float32)
    dual = 0.0
    for variable in variables:
        _belief(wiring, packed, variable, beliefs, variable * width)
        for end in range(wiring.ends.offsets[variable], wiring.ends.offsets[variable + 1]):
            if not wiring.earlier[end]:
                continue
            both = end, np.int64(wiring.ends.partners[end])
            rows = variable * width, wiring.ends.neighbours[end] * width
            for side in range(2):
                for lane in range(0, width, LANES):
                    message = load(messages, both[side] * width + lane)
                    store(lacking, side * width + lane, minus(message, load(beliefs, rows[side] + lane)))
            for side in range(2):
                kind, own = wiring.kinds[both[side]], side * width
                top = _max_marginal(packed, kind, packed.scales[end], lacking, width - own, received, own)
                tops = spread(np.float32(-np.inf))
                for lane in range(own, own + width, LANES):
                    store(received, lane, minus(load(received, lane), load(lacking, lane)))
                    tops = larger(tops, load(received, lane))
                peak = greatest(tops)
                dual += 0.5 * (top + peak)
                for lane in range(0, width, LANES):
                    belief = times(half, minus(load(received, own + lane), spread(peak)))
                    store(beliefs, rows[side] + lane, belief)
                    store(messages, both[side] * width + lane, plus(belief, load(lacking, own + lane)))
    return dual


@kernel
def relabel(
    wiring: Wiring, packed: Packed, labels: Ints, greedy: bool, variables: Ints, forward: bool
) -> float:
    """Give each variable its best label, given the labels behind it and the messages from ahead.

    If `greedy`, it goes by the labels of all its neighbours, which is iterated conditional modes.
    """
    width = packed.width
    scores = np.empty(width, np.float32)
    for variable in variables:
        for lane in range(0, width, LANES):
            total = load(packed.unary, variable * width + lane)
            for end in range(wiring.ends.offsets[variable], wiring.ends.offsets[variable + 1]):
                if greedy or wiring.earlier[end]:
                    row = wiring.kinds[end] * packed.labels + labels[wiring.ends.neighbours[end]]
                    entries = load(packed.tables, row * width + lane)
                    total = plus(total, times(spread(packed.scales[end]), entries))
                else:
                    total = plus(total, load(packed.messages, end * width + lane))
            store(scores, lane, total)
        best, top = 0, scores[0]
        for label in range(1, packed.labels):
            if scores[label] > top:
                best, top = label, scores[label]
        labels[variable] = best
    return 0.0
