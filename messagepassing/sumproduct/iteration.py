"""The loop that all fixed-point methods share: when to damp, and when and why to stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from messagepassing import InputError, Settings, Stop

ITERATIONS = 1000
TOLERANCE = 1e-9
PATIENCE = 30  # sweeps in which the residual must halve, or else the iteration has stalled
STALLED_DAMPING = 0.5


@dataclass
class Iteration:
    """Where an iteration stands. `stop` is None while it may go on."""

    settings: Settings
    default_iterations: int = ITERATIONS
    iterations: int = 0
    residual: float = math.inf
    damping: float = 0.0
    stop: Stop | None = None

    @property
    def tolerance(self) -> float:
        return TOLERANCE if self.settings.tolerance is None else self.settings.tolerance

    @property
    def outcome(self) -> tuple[Stop, int, float | None]:
        """The first three fields of `Beliefs`."""
        residual = float(self.residual) if self.residual < math.inf else None
        return self.stop or Stop.ITERATION_LIMIT, self.iterations, residual

    def run(
        self,
        sweep: Callable[[float], float],
        damping: float | None = 0.0,
        rescue: Callable[[], object] | None = None,
    ) -> None:
        """Call `sweep(damping)`, which returns a residual, until there is a reason to stop.

        If `damping` is None it is 0 until the residual stalls. Later stalls call `rescue`, ever more rarely.
        An undamped sweep must confirm convergence, since damping hides how far improbable states would move.
        """
        if damping is not None and not 0 <= damping < 1:
            raise InputError(f"damping must be at least 0 and below 1, not {damping}")
        self.damping = float(damping or 0)
        threshold = self.tolerance
        milestone = math.inf  # the residual when it last halved
        waited = 0
        patience = PATIENCE
        while self.stop is None:
            applied = self.damping
            if applied and self.residual <= threshold:
                applied = 0.0
                threshold /= 10
            self._record(sweep(applied), may_converge=applied == 0)
            waited += 1
            if self.residual < milestone / 2:
                milestone = self.residual
                waited = 0
            if waited < patience or self.stop:
                continue
            milestone = math.inf
            if damping is None:
                self.damping = damping = STALLED_DAMPING
            elif rescue:
                rescue()
                patience *= 3

    def _record(self, residual: float, may_converge: bool) -> None:
        self.iterations += 1
        self.residual = residual
        if may_converge and residual <= self.tolerance and residual < math.inf:
            self.stop = Stop.CONVERGED
        elif self.settings.budget.spent:
            self.stop = Stop.TIME_LIMIT
        elif self.iterations >= (self.settings.iterations or self.default_iterations):
            self.stop = Stop.ITERATION_LIMIT
