"""Anderson's extrapolation of a fixed-point iteration (Walker and Ni 2011)."""

from collections.abc import Sequence

import numpy as np

from messagepassing.arrays import Floats, flattened

MEMORY = 10  # strides
LEAST_STRIDES = 3
RIDGE = 1e-10  # the strides are nearly parallel


class Anderson:
    """Mixes the ends of the latest strides, with weights that make the same mixture of strides shortest."""

    def __init__(self) -> None:
        self._count = 0
        self._ends = self._strides = np.zeros((0, 0))
        self._gram = np.zeros((MEMORY, MEMORY))
        self._fallback: Sequence[Floats] | None = None
        self._latest_length = 0.0

    def following(self, start: Sequence[Floats], end: Sequence[Floats]) -> Sequence[Floats]:
        """Where to go on from. An extrapolation is undone if the stride after it is longer."""
        flat = flattened(each.ravel() for each in end)
        stride = flat - flattened(each.ravel() for each in start)
        length = float(np.linalg.norm(stride))
        fallback, self._fallback = self._fallback, None
        if fallback is not None and length > self._latest_length:
            self._count = 0
            return fallback
        if not self._count:
            self._ends, self._strides = np.empty((2, MEMORY, len(flat)))
        place, known = self._count % MEMORY, min(self._count + 1, MEMORY)
        self._count += 1
        self._ends[place], self._strides[place], self._latest_length = flat, stride, length
        self._gram[place, :known] = self._gram[:known, place] = self._strides[:known] @ stride
        if known < LEAST_STRIDES or not length:
            return end
        gram = self._gram[:known, :known]
        weights = np.linalg.solve(gram / gram.trace() + RIDGE * np.eye(known), np.ones(known))
        mixed = weights / weights.sum() @ self._ends[:known]
        self._fallback = end
        parts = np.split(mixed, np.cumsum([each.size for each in end])[:-1])
        return [part.reshape(each.shape) for part, each in zip(parts, end, strict=True)]
