"""The iteration of the low-rank relaxation: the mixing method on an augmented Lagrangian, with momentum.

With u_c the signed sum of inequality c's unit vectors, each vector in turn takes a step up

    Σ_ij C_ij v_i·v_j + Σ_c μ_c·(|u_c|² − 1),    at the forces μ_c = max(0, λ_c + ρ_c·(1 − |u_c|²)),

and each multiplier λ_c moves a part of the way to its force. The inequalities nearly cancel C, so a call
first adds them to it at their multipliers. What is left of a row is then small, and allows a longer step.
"""

from typing import Any, NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Indices, Singles
from messagepassing.fields.lanes import (
    LANES,
    LINE_BYTES,
    load,
    plus,
    spread,
    store,
    sum_of,
    times,
    times_plus,
)
from messagepassing.kernels import kernel, subroutine
from messagepassing.maxcut.hypermetric import Hypermetrics, sign_of

BLOCK = 2 * LANES  # coordinates that stay in registers; the rank is a multiple
BATCH = 16  # inequalities whose sums are found together, so that none waits for the one before
SPARE_LOAD = 6  # inequalities that each node is taken to have in addition, so that a lone one is not stiff
MASS_RATE = np.float32(0.2)  # at which a mass follows its node's field; slower than the vectors swing


class Dynamics(NamedTuple):
    """The new velocity is (tangent pull + inertia · velocity) / (|field|/2 + inertia + friction).

    The first term alone is the longest step of over-relaxation that is stable. The inertia absorbs the
    penalties, which act on all vectors at once. It, the friction and the penalty are in units of the mass.
    """

    inertia: float
    friction: float
    penalty: float  # the most that the ρ_c of a node's inequalities, each times its size, add up to
    rate: float  # of the multipliers, as a share of the way to the forces
    floor: float  # a mass is |field| plus this many times the node's strength


class Motion(NamedTuple):
    """A row for each node. Those of `pulls` are 0 between iterations."""

    vectors: Singles
    velocities: Singles
    pulls: Singles
    masses: Singles  # the curvature that each vector meets
    strengths: Singles  # the lengths of the rows of C


class _Rows(NamedTuple):
    """A sparse matrix. Each row has an odd number of entries: one, and then two at a time."""

    offsets: Indices
    columns: Indices
    weights: Singles


@kernel
def iterate(
    matrix: Singles, motion: Motion, pool: Hypermetrics, forces: Floats, dynamics: Dynamics, count: int
) -> float:
    """Take so many iterations, and return the Lagrangian at the last. `matrix` is C, and is overwritten."""
    nodes, rank = motion.vectors.shape
    folded = pool.multipliers.copy()
    _fold_inequalities(pool, 1.0, matrix)
    rows = _Rows(
        np.zeros(nodes + 1, np.uint32), np.empty(nodes**2 + 1, np.uint32), np.empty(nodes**2 + 1, np.float32)
    )
    trace = _compress(matrix, rows)
    slots = pool.members.size
    inequalities = _Rows(
        np.zeros(len(folded) + 1, np.uint32), np.empty(slots, np.uint32), np.empty(slots, np.float32)
    )
    _unpack(pool, inequalities)
    penalties = np.empty(len(folded), np.float32)
    _share_penalties(inequalities, motion.masses, dynamics.penalty, np.empty(nodes, np.float32), penalties)
    room = np.empty(BATCH * rank + LANES, np.float32)
    line_start = -np.int64(room.ctypes.data) % LINE_BYTES // room.itemsize  # as in `aligned_zeros`
    sums = room[line_start:]

    value = 0.0
    for _ in range(count):
        value = trace
        for first in range(0, len(folded), BATCH):
            last = min(first + BATCH, len(folded))
            for index in range(first, last):
                length = _squared_sum(inequalities, index, motion.vectors, sums, (index - first) * rank)
                excess = penalties[index] * (np.float32(1) - length)
                multiplier = pool.multipliers[index]
                forces[index] = max(0.0, multiplier + excess)
                pool.multipliers[index] = max(0.0, multiplier + dynamics.rate * excess)
                value -= forces[index]
            for index in range(first, last):
                if forces[index] != folded[index]:
                    unfolded = np.float32(forces[index] - folded[index])
                    _pull(inequalities, index, unfolded, sums, (index - first) * rank, motion.pulls)
        for node in range(nodes):
            field = _gather(rows, node, motion)
            _move(node, field, motion, dynamics)
            value += float(field)
    return value


@kernel
def fold_inequalities(pool: Hypermetrics, unit: float, matrix: Floats) -> None:
    """matrix += unit · Σ_c multipliers[c] · b_c b_cᵀ."""
    _fold_inequalities(pool, unit, matrix)


@subroutine
def _fold_inequalities(pool: Hypermetrics, unit: float, matrix: Any) -> None:
    for index in range(len(pool.sizes)):
        if pool.multipliers[index] > 0:
            for first in range(pool.sizes[index]):
                member = pool.members[index, first]
                weight = unit * pool.multipliers[index] * sign_of(member)
                for second in range(pool.sizes[index]):
                    other = pool.members[index, second]
                    matrix[np.uint32(member >> 1), np.uint32(other >> 1)] += weight * sign_of(other)


@subroutine
def _compress(matrix: Singles, rows: _Rows) -> float:
    """Write the entries off the diagonal as rows, and return the trace."""
    trace, end = 0.0, np.uint64(0)
    for row in range(len(matrix)):
        trace += matrix[row, row]
        matrix[row, row] = 0
        for column in range(len(matrix)):
            rows.columns[end], rows.weights[end] = column, matrix[row, column]
            end += np.uint64(matrix[row, column] != 0)
        if (end - rows.offsets[row]) % 2 == 0:
            rows.columns[end], rows.weights[end] = row, 0
            end += np.uint64(1)
        rows.offsets[row + 1] = end
    return trace


@subroutine
def _unpack(pool: Hypermetrics, rows: _Rows) -> None:
    end = 0
    for index in range(len(pool.sizes)):
        for place in range(pool.sizes[index]):
            member = pool.members[index, place]
            rows.columns[end], rows.weights[end] = member >> 1, sign_of(member)
            end += 1
        rows.offsets[index + 1] = end


@subroutine
def _share_penalties(
    rows: _Rows, masses: Singles, penalty: float, loads: Singles, penalties: Singles
) -> None:
    """ρ_c is small where a member is light or in many inequalities, which keeps each step stable."""
    for node in range(len(masses)):
        loads[node] = SPARE_LOAD
    for entry in range(rows.offsets[len(penalties)]):
        loads[rows.columns[entry]] += 1
    for node in range(len(masses)):
        loads[node] /= masses[node]
    for index in range(len(penalties)):
        heaviest = np.float32(0)
        for entry in range(rows.offsets[index], rows.offsets[index + 1]):
            heaviest = max(heaviest, loads[rows.columns[entry]])
        penalties[index] = penalty / (heaviest * (rows.offsets[index + 1] - rows.offsets[index]))


@subroutine
def _combination(rows: _Rows, row: int, vectors: Singles, block: int) -> tuple[Any, Any]:
    """One block of Σ_j rows[row, j] · v_j, as its two halves."""
    offsets, columns, weights = rows
    rank, one = vectors.shape[1], np.uint64(1)
    entry, end = np.uint64(offsets[row]), np.uint64(offsets[row + 1])
    weight, start = spread(weights[entry]), columns[entry] * rank + block
    low, high = times(weight, load(vectors, start)), times(weight, load(vectors, start + LANES))
    other_low = other_high = spread(np.float32(0))  # two sums, since an addition waits for the one before
    while entry + one < end:
        entry += one
        weight, start = spread(weights[entry]), columns[entry] * rank + block
        other_low = times_plus(weight, load(vectors, start), other_low)
        other_high = times_plus(weight, load(vectors, start + LANES), other_high)
        entry += one
        weight, start = spread(weights[entry]), columns[entry] * rank + block
        low = times_plus(weight, load(vectors, start), low)
        high = times_plus(weight, load(vectors, start + LANES), high)
    return plus(low, other_low), plus(high, other_high)


@subroutine
def _squared_sum(rows: _Rows, row: int, vectors: Singles, sums: Singles, first: int) -> np.float32:
    """Write u_c in `sums` from `first` on, and return |u_c|²."""
    squares = spread(np.float32(0))
    for block in range(0, vectors.shape[1], BLOCK):
        low, high = _combination(rows, row, vectors, block)
        store(sums, first + block, low)
        store(sums, first + block + LANES, high)
        squares = times_plus(low, low, times_plus(high, high, squares))
    return sum_of(squares)


@subroutine
def _pull(rows: _Rows, row: int, force: np.float32, sums: Singles, first: int, pulls: Singles) -> None:
    """Add ±force · u_c to the pull on each member."""
    offsets, columns, signs = rows
    rank = pulls.shape[1]
    for block in range(0, rank, BLOCK):
        low = times(spread(force), load(sums, first + block))
        high = times(spread(force), load(sums, first + block + LANES))
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            sign, start = spread(signs[entry]), columns[entry] * rank + block
            store(pulls, start, times_plus(sign, low, load(pulls, start)))
            store(pulls, start + LANES, times_plus(sign, high, load(pulls, start + LANES)))


@subroutine
def _gather(rows: _Rows, node: int, motion: Motion) -> np.float32:
    """Add the node's row to its pull, and return its field: the part of that pull along its own vector."""
    vectors, pulls = motion.vectors, motion.pulls
    rank = vectors.shape[1]
    along = spread(np.float32(0))
    for block in range(0, rank, BLOCK):
        low, high = _combination(rows, node, vectors, block)
        for start, half in ((node * rank + block, low), (node * rank + block + LANES, high)):
            pull = plus(half, load(pulls, start))
            store(pulls, start, pull)
            along = times_plus(pull, load(vectors, start), along)
    return sum_of(along)


@subroutine
def _move(node: int, field: np.float32, motion: Motion, dynamics: Dynamics) -> None:
    """Accelerate a vector by the rest of its pull, and return it to the sphere."""
    vectors, velocities, pulls, masses, strengths = motion
    rank = vectors.shape[1]
    masses[node] += MASS_RATE * (abs(field) + np.float32(dynamics.floor) * strengths[node] - masses[node])
    inertia = np.float32(dynamics.inertia) * masses[node]
    resistance = abs(field) / np.float32(2) + inertia + np.float32(dynamics.friction) * masses[node]
    step = spread(np.float32(1) / resistance)
    squares = zero = spread(np.float32(0))
    for start in range(node * rank, (node + 1) * rank, LANES):
        vector = load(vectors, start)
        tangent = times_plus(spread(-field), vector, load(pulls, start))
        velocity = times(step, times_plus(spread(inertia), load(velocities, start), tangent))
        vector = plus(vector, velocity)
        squares = times_plus(vector, vector, squares)
        store(velocities, start, velocity)
        store(vectors, start, vector)
        store(pulls, start, zero)
    shrink = spread(np.float32(1) / np.sqrt(sum_of(squares)))
    for start in range(node * rank, (node + 1) * rank, LANES):
        store(vectors, start, times(shrink, load(vectors, start)))
