"""The one driver of dual descent, which `infer` and `solve` share: sweeps of MPLP or TRW-S, and then PDHG."""

import math
from collections.abc import Callable, Iterator

from messagepassing.arrays import Floats
from messagepassing.maxproduct.dual import Dual
from messagepassing.maxproduct.pdhg import PrimalDual


class DualDescent:
    """Keeps the best dual. Each method yields after every step, and its caller leaves once it has settled."""

    def __init__(self, dual: Dual, iteration_limit: float = math.inf) -> None:
        self.dual = dual
        self.iteration_limit = iteration_limit
        self.iterations = 0
        self.beliefs: Floats | None = None  # the primal point, once PDHG has run

    @property
    def finished(self) -> bool:
        """Whether no method should go on."""
        over = self.dual.budget.spent or self.iterations >= self.iteration_limit
        return over or self.dual.value == -math.inf

    def batches(self, sweep: Callable[[Dual, int], None], size: int) -> Iterator[float]:
        """Coordinate descent: how far each batch of sweeps lowered `dual`."""
        while not self.finished:
            before = self.dual.value
            sweeps = int(min(size, self.iteration_limit - self.iterations))
            sweep(self.dual, sweeps)
            self.iterations += sweeps
            yield before - self.dual.value

    def rounds(self) -> Iterator[tuple[float, Dual, PrimalDual]]:
        """PDHG from the best dual: how far each round lowered `dual`, the round's own dual, and its state."""
        if self.finished:
            return
        pdhg = PrimalDual(self.dual.copy())
        earlier = self.iterations
        while not self.finished:
            before = self.dual.value
            latest = pdhg.advance(self.iteration_limit - self.iterations)
            self.iterations = earlier + pdhg.iterations
            self.beliefs = pdhg.beliefs
            if latest.value < before:
                self.dual = latest
            yield before - self.dual.value, latest, pdhg
