"""Find cliques of states that exclude each other, and whose beliefs add up to more than 1."""

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.kernels import kernel, subroutine

NOISE_SHARE = 0.3  # of a candidate's promise, so that each round finds other cliques
TIE_BREAK = 1e-3


def heavy_cliques(excludes: Bools, beliefs: Floats, least: float, seed: int = 0) -> Bools:
    """A row of flags for each of some distinct maximal cliques that weigh more than `least`.

    One is grown greedily from each state that has some belief. `excludes` is symmetric, its diagonal false.
    """
    seeds = np.flatnonzero(beliefs > least - 1)
    noise = np.random.default_rng(seed).random(len(beliefs))
    members = np.zeros((len(seeds), len(beliefs)), bool)
    _grow(excludes, beliefs, noise, seeds, members, np.zeros(len(beliefs), np.int64))
    members = members[members[:, seeds] @ beliefs[seeds] > least]
    first_rows = {row.tobytes(): place for place, row in enumerate(members)}
    return members[list(first_rows.values())]


@kernel
def _grow(
    excludes: Bools, beliefs: Floats, noise: Floats, seeds: Ints, members: Bools, candidates: Ints
) -> None:
    for row in range(len(seeds)):
        state, count = seeds[row], len(beliefs)
        for place in range(count):
            candidates[place] = place
        while state >= 0:
            members[row, state] = True
            kept = 0
            for place in range(count):
                candidates[kept] = candidates[place]
                kept += excludes[state, candidates[place]]
            count = kept
            state = _most_promising(excludes, beliefs, noise, candidates[:count])


@subroutine
def _most_promising(excludes: Bools, beliefs: Floats, noise: Floats, candidates: Ints) -> int:
    """The candidate that keeps most belief within reach, or any if none has belief; −1 if there is none."""
    chosen, most = -1, -1.0
    for state in candidates:
        promise = 0.0
        if beliefs[state] > 0:
            promise = 2 * beliefs[state]
            for other in candidates:
                promise += beliefs[other] * excludes[state, other]
            promise = 1 + promise * (1 + NOISE_SHARE * noise[state])
        promise += TIE_BREAK * noise[state]
        if promise > most:
            chosen, most = state, promise
    return chosen
