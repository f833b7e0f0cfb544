"""How far a method's estimates lie from the certified answers."""

import math

import numpy as np

from messagepassing.arrays import Bools, flattened
from messagepassing.inference import Inference
from messagepassing.layout import Layout
from polytope.proof.verdict import Marginals
from polytope.reporting.results import Accuracy, Ladder
from polytope.reporting.stages import NoResult

WIDEST = 0.05  # a wider interval would make every method look right


class Yardstick:
    """The certified marginals and ln Z. Only the free variables with narrow intervals are `judged`."""

    def __init__(self, layout: Layout, free: Bools, bounds: Marginals | None, sums: Ladder) -> None:
        self._starts = layout.state_offsets[:-1]
        self._sums = sums
        self._lows = flattened(bounds.lower) if bounds else np.zeros(layout.state_count)
        self._highs = flattened(bounds.upper) if bounds else np.ones(layout.state_count)
        self.widths = np.maximum.reduceat(self._highs - self._lows, self._starts)
        self.judged = free & (self.widths <= WIDEST)

    def judge(self, method: str, result: Inference | NoResult) -> Accuracy:
        if isinstance(result, NoResult):
            return Accuracy(method, skipped=result.skipped, error=result.error)
        if result.marginals is None:
            return Accuracy(method, seconds=result.seconds, skipped=f"it gave no answer ({result.stop})")
        estimate = flattened(result.marginals)
        above = estimate - self._highs
        below = self._lows - estimate
        at_least = np.maximum.reduceat(np.maximum(above, below).clip(min=0), self._starts)[self.judged]
        at_most = np.maximum.reduceat(-np.minimum(above, below), self._starts)[self.judged]
        least = float(at_least.max()) if self.judged.any() else None
        most = float(at_most.max()) if self.judged.any() else None
        log_z = result.log_z if result.log_z is not None and math.isfinite(result.log_z) else None
        excess = None if log_z is None else log_z - min(max(log_z, self._sums.lower), self._sums.upper)
        stop = str(result.stop)
        return Accuracy(method, stop, least, most, log_z, excess, result.seconds, distances=at_least)
