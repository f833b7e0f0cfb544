"""Rows of unequal length, as the arguments of `entail` and `count` give them."""

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Ints, offsets_of, ranges
from polytope.proof.derivation import require

NONE = -1  # as a literal it is false; as a reason it marks an assumption


class Ragged(NamedTuple):
    lengths: Ints
    offsets: Ints
    values: Ints

    @staticmethod
    def of(lengths: Ints, values: Ints, what: str) -> "Ragged":
        require(
            np.all(lengths >= 0) and lengths.sum(dtype=float) == len(values), f"the {what} are miscounted"
        )
        return Ragged(lengths, offsets_of(lengths), values)

    def places(self, rows: Ints) -> Ints:
        return ranges(self.offsets[rows], self.lengths[rows])

    def rows(self, rows: Ints) -> Ints:
        return self.values[self.places(rows)]

    def span(self, rows: slice) -> slice:
        return slice(self.offsets[rows.start], self.offsets[rows.stop])

    def within(self, rows: slice) -> Ints:
        return self.values[self.span(rows)]
