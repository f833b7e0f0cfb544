"""Block coordinate descent on the dual of a field's local LP, with a labelling at hand whenever it stops."""

import math
from functools import cached_property, partial

import numpy as np

from messagepassing.arrays import Floats, Ints, Singles
from messagepassing.budget import Budget
from messagepassing.fields.doubles import precise_pass, slack_pass
from messagepassing.fields.field import PairwiseField
from messagepassing.fields.fusion import fuse, score_pass
from messagepassing.fields.lanes import LANES, aligned_zeros
from messagepassing.fields.sweeps import Packed, mplp_pass, relabel, share_out, trws_pass
from messagepassing.fields.wiring import Strips, Wiring, bands_of, wiring_of
from messagepassing.kernels import kernel

PENALTY = 16  # what stands in for a forbidden pair, in units of the largest finite difference
HOPELESS = 4  # a unary is cut off at so many times what its edges could make up for
WIDE_BAND = 6  # rows for each label, from which the distance transform is quicker
ORDINARY_EXPONENT = 40  # strengths within 2^±40 need no change of unit to fit single precision
BYTES_PER_LANE = 24  # for each variable and edge: the messages, and their copies in a certificate


class FieldDescent:
    """Messages on a field, `dual` in single precision, and the best `labels` so far with their `value`."""

    def __init__(self, field: PairwiseField, budget: Budget) -> None:
        width = -(-field.label_count // LANES) * LANES
        rows = field.variable_count + len(field.edges) + len(field.tables) * field.label_count
        budget.require_memory(BYTES_PER_LANE * width * rows)
        self.field, self.strips = field, Strips(field)
        self.wiring = wiring_of(field, self.strips)
        self._packed, self._unit, self._offset = _pack(field, self.wiring, width)
        self.dual = self._offset
        # NumPy copies a read-only array to take its argmax.
        self.labels: Ints = np.concatenate(
            [field.unary[block].argmax(axis=1) for block in field.variable_blocks()]
        )
        self._doubles: Floats | None = None
        self._untimed = Budget(threads=budget.threads)
        self.value = self._score()
        self._rounded, self._marks, self._region = np.zeros((3, field.variable_count), np.int64)

    def trws(self, budget: Budget, kept: float = 0.0) -> None:
        """A forward and a backward pass. With `kept` above 0 each variable keeps some of its belief."""
        self._doubles = None
        visit = partial(trws_pass, self.wiring, self._packed, kept)
        self.strips.run(visit, True, budget)
        self.dual = self._offset + self._unit * sum(self.strips.run(visit, False, budget))

    def mplp(self, budget: Budget) -> None:
        visit = partial(mplp_pass, self.wiring, self._packed, self._beliefs)
        self.dual = self._offset + self._unit * sum(self.strips.run(visit, True, budget))

    def break_ties(self) -> None:
        """Spread the beliefs that variables have kept, so that rounding errors decide no table's maximum."""
        self.strips.run(partial(share_out, self.wiring, self._packed), True, self._untimed)

    def decode(self) -> None:
        """Round the messages, and improve that a label at a time. It takes a sweep, however late."""
        labels = self._rounded
        for greedy in (False, True):
            self.strips.run(partial(relabel, self.wiring, self._packed, labels, greedy), True, self._untimed)
        self.consider(labels)

    def consider(self, labels: Ints) -> None:
        """Take what is better from these labels, region by region."""
        fuse(self.wiring, self.field.unary, self.labels, labels, self._marks, self._region)
        self.value = self._score()

    def refine(self, sweeps: int, kept: float, budget: Budget) -> None:
        """Sweep in double precision, for finite tables. The results stand until the next call of `trws`."""
        if self._doubles is None:
            budget.require_memory(2 * BYTES_PER_LANE * self.field.label_count * len(self.field.edges))
            singles, unit = self._rows()
            self._doubles = np.multiply(singles[:, : self.field.label_count], unit, dtype=np.float64)
        visit = partial(
            precise_pass, self.wiring, self.field.unary, self._packed, self._unit, self._doubles, kept
        )
        for _ in range(sweeps):
            self.strips.run(visit, False, budget)
            self.strips.run(visit, True, budget)

    def messages(self) -> np.ndarray:
        """What each edge has given its first variable, with a row for each edge."""
        rows, unit = self._rows()
        rows = rows.take(self.wiring.ends.of_edges[0], axis=0)[:, : self.field.label_count]
        return rows if unit == 1 else unit * rows.astype(np.float64)

    def slacks(self, labels: Ints) -> tuple[float, Floats]:
        """The dual in double precision, and what the labels lose against it at each variable."""
        losses = np.zeros(len(labels))
        visit = partial(slack_pass, self.wiring, self.field.unary, *self._rows(), labels, losses)
        return self.field.constant + math.fsum(self.strips.run(visit, True, self._untimed)), losses

    def _score(self) -> float:
        visit = partial(score_pass, self.wiring, self.field.unary, self.labels)
        return self.field.constant + sum(self.strips.run(visit, True, self._untimed))

    def _rows(self) -> tuple[np.ndarray, float]:
        """The latest message at each end, and their unit."""
        if self._doubles is not None:
            return self._doubles, 1.0
        return self._packed.messages.reshape(-1, self._packed.width), self._unit

    @cached_property
    def _beliefs(self) -> Singles:
        return aligned_zeros(len(self._packed.unary), np.float32)


def _pack(field: PairwiseField, wiring: Wiring, width: int) -> tuple[Packed, float, float]:
    """The field in single precision: θ is about offset + unit · the packed θ, apart from hopeless labels."""
    labels, finite = field.label_count, np.isfinite(wiring.tables)
    tops = np.nan_to_num(wiring.tables.max(axis=(1, 2)), neginf=0)
    tables = wiring.tables - tops[:, None, None]
    spans = -tables.min(axis=(1, 2), where=finite, initial=0)
    if not finite.all():
        has_zeros = ~finite.all(axis=(1, 2))
        spans = spans + has_zeros * _penalty(field, wiring, spans) / np.median(wiring.scales)
    packed_tables = aligned_zeros(len(tables) * labels * width, np.float32).reshape(-1, labels, width)
    packed_tables[:] = -1
    packed_tables[:, :, :labels] = np.maximum(tables / np.where(spans > 0, spans, 1)[:, None, None], -1)

    strengths = spans[wiring.kinds] * wiring.scales
    exponent = math.frexp(strengths.max(initial=0))[1]
    unit = 1.0 if abs(exponent) < ORDINARY_EXPONENT else math.ldexp(1, exponent)
    scales = (strengths / unit).astype(np.float32)
    unary = aligned_zeros(field.variable_count * width, np.float32)
    own_tops = _pack_unary(field.unary, wiring.ends.offsets, scales, unit, unary.reshape(-1, width))
    offset = field.constant + own_tops + float((tops[field.kinds] * field.scales).sum())

    bands = bands_of(packed_tables > -1, LANES)
    slopes = _slopes(packed_tables[:, :, :labels], bands)
    messages = aligned_zeros(len(scales) * width, np.float32)
    return Packed(labels, width, unary, messages, scales, packed_tables.ravel(), bands, slopes), unit, offset


def _penalty(field: PairwiseField, wiring: Wiring, spans: Floats) -> float:
    """What a forbidden pair loses, given how far the finite entries of each table span."""
    unary = field.unary[np.isfinite(field.unary)]
    unary_span = np.ptp(unary) if len(unary) else 0
    largest_difference = unary_span + (spans[wiring.kinds] * wiring.scales).max()
    return float(PENALTY * largest_difference) if largest_difference else 1.0


def _slopes(tables: Singles, bands: Ints) -> Singles:
    """The slope of each truncated-linear table with few labels or a wide band, and 0 for the others."""
    labels, slopes = np.arange(tables.shape[1]), -tables[:, 0, min(1, tables.shape[1] - 1)]
    quicker = (np.diff(bands).sum(axis=(1, 2)) > WIDE_BAND * len(labels)) | (len(labels) <= LANES)
    cones = np.maximum(slopes[:, None, None] * -abs(labels[:, None] - labels).astype(np.float32), -1)
    return slopes * (quicker & (abs(tables - cones) < 1e-6).all(axis=(1, 2)))


@kernel
def _pack_unary(unary: Floats, offsets: Ints, scales: Singles, unit: float, packed: Singles) -> float:
    """Write each unary less its maximum, and return the sum of the maxima."""
    total = 0.0
    for variable in range(len(unary)):
        floor, top = -1.0, -np.inf
        for end in range(offsets[variable], offsets[variable + 1]):
            floor -= HOPELESS * scales[end]
        for label in range(unary.shape[1]):
            top = max(top, unary[variable, label])
        total += top
        for label in range(packed.shape[1]):
            possible = label < unary.shape[1] and top > -np.inf
            packed[variable, label] = max((unary[variable, label] - top) / unit, floor) if possible else floor
    return total
