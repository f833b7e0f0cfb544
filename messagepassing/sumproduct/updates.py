"""The one update behind BP, max-product, their hybrids, and tree-reweighted and generalised BP.

Outer regions α have counting numbers κ_α > 0 and tables t_α = θ_α / κ_α + Σ_β ν_βα, in logs. An inner
region β and its arcs form a star, which is updated at once (Heskes, Albers and Kappen 2003). Up to constants:

    q_α = t_α reduced to β
    ln b_β = (θ_β + Σ_α κ_α (q_α − ν_βα)) / (κ_β + Σ_α κ_α)
    ν_βα += ln b_β − q_α

A reduction sums entries into cells, and takes the maximum over the cells that share a state of β.
A state gets −inf only when the zeros rule it out, and keeps it.
"""

import heapq
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.kernels import Structure, kernel, subroutine

NEGLIGIBLE = -37.0  # exp of this is below half an ulp of 1


class Stars(NamedTuple):
    table_offsets: Ints
    star_offsets: Ints  # region β is the child of the arcs star_arcs[star_offsets[β] : star_offsets[β + 1]]
    star_arcs: Ints
    arc_offsets: Ints  # region α is the parent of the arcs arc_offsets[α] : arc_offsets[α + 1]
    parents: Ints
    children: Ints
    message_offsets: Ints
    cell_offsets: Ints  # for each arc, where `cells` starts to list a cell for each entry of its parent
    cell_counts: Ints
    cells: NDArray[np.int32]  # the child's state varies fastest


class MessageState(NamedTuple):
    potentials: Floats  # θ / c for an outer region, and θ for an inner one
    weights: Floats  # κ_α for an outer region, and κ_β + Σ_α κ_α for an inner one
    tables: Floats  # t_α, and ln b_β with its peak at 0
    messages: Floats  # ν, with its peak at 0
    changes: Floats  # for each arc, how far its message last moved
    gap: Floats  # one number: the largest |q_α − b_β| of this sweep, as probabilities
    rise: Floats  # one number: its largest relative rise of ln b_β or ν
    floor: float  # keeps messages finite where loops would square them without end
    reduced: Floats  # scratch: q_α for each arc
    peaks: Floats  # scratch: a value for each cell
    sums: Floats  # scratch: a value for each cell


@kernel
def fill_cells(stars: Stars, structure: Structure, maximised: Bools, selective: bool) -> None:
    """A cell is a state of the child and of the parent's other maximised variables. Scopes must ascend."""
    offsets, variables = structure.scope_offsets, structure.scope_variables
    for arc in range(len(stars.parents)):
        parent, child = stars.parents[arc], stars.children[arc]
        cells = stars.cells[stars.cell_offsets[arc] :]
        maximises = maximised[variables[offsets[child]]] or not selective
        child_slot = offsets[child + 1] - 1
        filled = 1
        cell_count = stars.message_offsets[arc + 1] - stars.message_offsets[arc]
        for slot in range(offsets[parent + 1] - 1, offsets[parent] - 1, -1):
            count = structure.cardinalities[variables[slot]]
            stride = 0
            if child_slot >= offsets[child] and variables[child_slot] == variables[slot]:
                stride = structure.strides[child_slot]
                child_slot -= 1
            elif maximises and maximised[variables[slot]]:
                stride = cell_count
                cell_count *= count
            for entry in range(filled * (count - 1)):
                cells[filled + entry] = cells[entry] + stride
            filled *= count
        stars.cell_counts[arc] = cell_count


@kernel
def rebuild_tables(stars: Stars, state: MessageState) -> None:
    """Form each t_α afresh, so that rounding errors do not pile up."""
    for arc in range(len(stars.parents)):
        parent, first = stars.parents[arc], stars.message_offsets[arc]
        if arc == stars.arc_offsets[parent]:
            for entry in range(stars.table_offsets[parent], stars.table_offsets[parent + 1]):
                state.tables[entry] = state.potentials[entry]
        for k in range(stars.message_offsets[arc + 1] - first):
            state.sums[k] = state.messages[first + k]
        _spread(stars, state, arc)


@kernel
def update_stars(stars: Stars, state: MessageState, order: Ints, damping: float, sequential: bool) -> None:
    for region in order:
        _update_star(stars, state, region, damping, sequential)


@kernel
def update_most_pending(
    stars: Stars, state: MessageState, pending: Floats, damping: float, work: int
) -> None:
    """Residual scheduling (Elidan, McGraw and Koller 2006), until `work` arcs are done or none is pending.

    `pending` holds the largest change near each star since its update.
    """
    queue = [(-pending[region], region) for region in range(len(pending)) if pending[region] > 0]
    heapq.heapify(queue)
    while work > 0 and queue:
        key, region = heapq.heappop(queue)
        if -key != pending[region]:  # the star was queued again with a larger change
            continue
        _update_star(stars, state, region, damping, True)
        pending[region] = 0.0
        work -= max(1, stars.star_offsets[region + 1] - stars.star_offsets[region])
        for arc in stars.star_arcs[stars.star_offsets[region] : stars.star_offsets[region + 1]]:
            parent = stars.parents[arc]
            for other in range(stars.arc_offsets[parent], stars.arc_offsets[parent + 1]):
                neighbour = stars.children[other]
                change = state.changes[arc] * (damping if other == arc else 1)
                if change > pending[neighbour]:
                    pending[neighbour] = change
                    heapq.heappush(queue, (-change, neighbour))


@subroutine
def _update_star(stars: Stars, state: MessageState, region: int, damping: float, sequential: bool) -> None:
    belief = state.sums
    start = stars.table_offsets[region]
    size = stars.table_offsets[region + 1] - start
    first, end = stars.star_offsets[region], stars.star_offsets[region + 1]
    for place in range(first, end):
        _reduce(stars, state, stars.star_arcs[place])
    for k in range(size):
        belief[k] = state.potentials[start + k]
    for place in range(first, end):
        arc = stars.star_arcs[place]
        weight, offset = state.weights[stars.parents[arc]], stars.message_offsets[arc]
        for k in range(size):
            reduced = state.reduced[offset + k]
            belief[k] += weight * (reduced - state.messages[offset + k]) if reduced > -np.inf else reduced
    peak = peak_of(belief, size)
    for k in range(size):
        new = (belief[k] - peak) / state.weights[region]
        if new > state.tables[start + k]:
            state.rise[0] = max(state.rise[0], (new - state.tables[start + k]) / (1 - new))
        state.tables[start + k] = new
    for place in range(first, end):
        _send(stars, state, stars.star_arcs[place], start, damping)
        if sequential:
            _spread(stars, state, stars.star_arcs[place])


@subroutine
def _reduce(stars: Stars, state: MessageState, arc: int) -> None:
    """Set q_α for one arc, with its peak at 0."""
    offset = stars.message_offsets[arc]
    size = stars.message_offsets[arc + 1] - offset
    count = stars.cell_counts[arc]
    peaks, sums = state.peaks, state.sums
    parent = stars.parents[arc]
    table = state.tables[stars.table_offsets[parent] : stars.table_offsets[parent + 1]]
    cells = stars.cells[stars.cell_offsets[arc] :]
    for cell in range(count):
        peaks[cell], sums[cell] = -np.inf, 0.0
    for entry in range(len(table)):
        peaks[cells[entry]] = max(peaks[cells[entry]], table[entry])
    if count < len(table):
        for entry in range(len(table)):
            below = table[entry] - peaks[cells[entry]]
            if below > NEGLIGIBLE:
                sums[cells[entry]] += np.exp(below) if below < 0 else 1.0
        for cell in range(count):
            if sums[cell] > 1:
                peaks[cell] += np.log(sums[cell])
    for cell in range(count - 1, size - 1, -1):
        peaks[cell - size] = max(peaks[cell - size], peaks[cell])
    peak = peak_of(peaks, size)
    for k in range(size):
        state.reduced[offset + k] = peaks[k] - peak


@subroutine
def _send(stars: Stars, state: MessageState, arc: int, start: int, damping: float) -> None:
    """Move one message towards agreement with the belief at `start`, and leave its change in `sums`."""
    moved = state.peaks
    offset = stars.message_offsets[arc]
    size = stars.message_offsets[arc + 1] - offset
    for k in range(size):
        belief, reduced = state.tables[start + k], state.reduced[offset + k]
        gap = min(abs(belief - reduced), 1.0)
        if gap > state.gap[0]:
            state.gap[0] = max(state.gap[0], gap * np.exp(max(belief, reduced)))
        if belief > reduced:
            state.rise[0] = max(state.rise[0], (belief - reduced) / (1 - belief))
        step = (1 - damping) * (belief - reduced)
        moved[k] = state.messages[offset + k] + step if belief > -np.inf else belief
    peak = peak_of(moved, size)
    change = 0.0
    for k in range(size):
        new = max(moved[k] - peak, state.floor) if moved[k] > -np.inf else moved[k]
        old = state.messages[offset + k]
        state.messages[offset + k] = new
        state.sums[k] = new - old if old > -np.inf else 0.0
        change = max(change, abs(state.sums[k]) / (1 - old))
    state.changes[arc] = change


@subroutine
def _spread(stars: Stars, state: MessageState, arc: int) -> None:
    """Add `sums`, a value for each state of the arc's child, to its parent's table."""
    size = stars.message_offsets[arc + 1] - stars.message_offsets[arc]
    parent = stars.parents[arc]
    table = state.tables[stars.table_offsets[parent] : stars.table_offsets[parent + 1]]
    cells = stars.cells[stars.cell_offsets[arc] :]
    for cell in range(size, stars.cell_counts[arc]):
        state.sums[cell] = state.sums[cell - size]
    for entry in range(len(table)):
        table[entry] += state.sums[cells[entry]]


@subroutine
def peak_of(values: Floats, size: int) -> float:
    """The largest of the first values, or 0 if they are all −inf."""
    peak = -np.inf
    for k in range(size):
        peak = max(peak, values[k])
    return peak if peak > -np.inf else 0.0
