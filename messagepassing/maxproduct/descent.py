"""The one driver of dual descent, which `infer` and `solve` share: sweeps of MPLP or TRW-S, and then PDHG."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

from messagepassing.arrays import Floats
from messagepassing.maxproduct.dual import Dual
from messagepassing.maxproduct.pdhg import PrimalDual


class DualDescent(ABC):
    """Keeps the best dual. A subclass decodes assignments, and judges when a method has settled."""

    def __init__(self, dual: Dual, iteration_limit: float = math.inf) -> None:
        self.dual = dual
        self.iteration_limit = iteration_limit
        self.iterations = 0
        self.settled = False  # the verdict of the last review
        self.beliefs: Floats | None = None  # the primal point, once PDHG has run

    @abstractmethod
    def review(self, fall: float, latest: Dual, pdhg: PrimalDual | None) -> bool:
        """Whether the method has settled, after a batch or a round that lowered `dual` by `fall`."""

    @property
    def finished(self) -> bool:
        """Whether no method should go on."""
        over = self.dual.budget.spent or self.iterations >= self.iteration_limit
        return over or self.dual.value == -math.inf

    def descend(self, sweep: Callable[[Dual, int], None], batch: int, batches: float = math.inf) -> None:
        """Coordinate descent, with a review after each batch of sweeps."""
        self.settled = False
        while batches > 0 and not (self.settled or self.finished):
            before = self.dual.value
            sweeps = int(min(batch, self.iteration_limit - self.iterations))
            sweep(self.dual, sweeps)
            self.iterations += sweeps
            self.settled = self.review(before - self.dual.value, self.dual, None)
            batches -= 1

    def converge(self, rounds: float = math.inf) -> None:
        """PDHG from the best dual, with a review after each round."""
        self.settled = False
        if self.finished:
            return
        pdhg = PrimalDual(self.dual.copy())
        earlier = self.iterations
        while rounds > 0 and not (self.settled or self.finished):
            before = self.dual.value
            polished = pdhg.advance(self.iteration_limit - self.iterations)
            self.iterations = earlier + pdhg.iterations
            self.beliefs = pdhg.beliefs
            if polished.value < before:
                self.dual = polished
            self.settled = self.review(before - self.dual.value, polished, pdhg)
            rounds -= 1
