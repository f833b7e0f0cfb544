"""Spins from a relaxation's vectors: random hyperplanes (Goemans and Williamson 1995), then tabu search."""

import numpy as np

from messagepassing.arrays import Floats, Singles
from messagepassing.kernels import kernel

FLIPS_PER_SPIN = 1  # of a search; it starts near the best spins, so more hyperplanes gain more
LEAST_TENURE, TENURES = 3, 7  # flips for which a spin stays put; a tenure that varies breaks short cycles


def best_spins(matrix: Floats, vectors: Singles, count: int, random: np.random.Generator) -> Floats:
    """The spins s with the greatest sᵀ·matrix·s that so many searches find. The diagonal must be 0."""
    normals = random.standard_normal((count, vectors.shape[1]), np.float32)
    starts = np.where(normals @ vectors.T > 0, 1.0, -1.0)
    best = starts[0].copy()
    _tabu_search(matrix, starts, starts @ matrix, best)
    return best


@kernel
def _tabu_search(matrix: Floats, starts: Floats, all_fields: Floats, best: Floats) -> None:
    count = len(matrix)
    record = -np.inf
    free_from = np.empty(count, np.int64)
    for start in range(len(starts)):
        spins, fields = starts[start], all_fields[start]
        value = 0.0
        for node in range(count):
            value += spins[node] * fields[node]
            free_from[node] = 0
        for flip in range(FLIPS_PER_SPIN * count + 1):
            if value > record:
                record = value
                for node in range(count):
                    best[node] = spins[node]
            chosen, loss = -1, np.inf
            for node in range(count):
                if spins[node] * fields[node] < loss and free_from[node] <= flip:
                    chosen, loss = node, spins[node] * fields[node]
            if chosen < 0:
                break
            value -= 4 * loss
            spins[chosen] = -spins[chosen]
            free_from[chosen] = flip + 1 + LEAST_TENURE + flip % TENURES
            change, row = 2 * spins[chosen], matrix[chosen]
            for node in range(count):
                fields[node] += change * row[node]
