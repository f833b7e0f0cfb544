"""Each method's estimates against the certified answers: how far off, where, and which method is best."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from messagepassing import Inference, Model
from messagepassing.arrays import Floats, flattened
from polytope.proof.questions import Marginals
from polytope.reporting.results import Accuracy, Ladder, Miss
from polytope.reporting.stages import METHODS, NoResult

WIDEST = 0.05  # of a marginal's interval; a wider one would make every method look right
LISTED_MISSES = 100  # for each method
TIE = 1e-6  # errors this close differ only by where the methods stopped

Estimates = Mapping[str, Inference | NoResult]


class Yardstick:
    """The certified marginals and ln Z. Only the free variables with narrow intervals are `judged`."""

    def __init__(
        self, model: Model, evidence: dict[int, int], bounds: Marginals | None, sums: Ladder
    ) -> None:
        self._model = model
        self._offsets = model.layout.state_offsets
        self._sums = sums
        self._lows = flattened(bounds.lower) if bounds else np.zeros(model.layout.state_count)
        self._highs = flattened(bounds.upper) if bounds else np.ones(model.layout.state_count)
        self.widths = self._by_variable(self._highs - self._lows)
        free = (model.cardinalities > 1) & (model.observed_states(evidence) < 0)
        self.judged = free & (self.widths <= WIDEST)

    def accuracies(self, estimates: Estimates) -> tuple[Accuracy, ...]:
        rows = [self._accuracy(method, result) for method, result in estimates.items()]
        marginal_errors = {}
        log_z_errors = {}
        for row in rows:
            if row.error_at_least is not None and row.error_at_most is not None:
                marginal_errors[row.method] = row.error_at_least, row.error_at_most
            if row.log_z is not None and row.log_z_excess is not None:
                furthest = max(row.log_z - self._sums.lower, self._sums.upper - row.log_z)
                log_z_errors[row.method] = abs(row.log_z_excess), furthest
        best_marginals, best_log_z = unbeaten(marginal_errors), unbeaten(log_z_errors)
        return tuple(
            replace(
                row,
                title=METHODS[row.method],
                best_marginals=row.method in best_marginals,
                best_log_z=row.method in best_log_z,
            )
            for row in rows
        )

    def misses(self, estimates: Estimates) -> Iterator[Miss]:
        """For each method, the judged variables whose estimates lie furthest outside their intervals."""
        judged = np.flatnonzero(self.judged)
        for method, result in estimates.items():
            if isinstance(result, NoResult) or result.marginals is None:
                continue
            estimate = flattened(result.marginals)
            at_least, at_most = self._errors(estimate)
            worst_first = np.argsort(-self._by_variable(at_least)[judged], kind="stable")
            for variable in judged[worst_first[:LISTED_MISSES]].tolist():
                start, end = self._offsets[variable : variable + 2]
                state = int(at_least[start:end].argmax())
                yield Miss(
                    method=method,
                    variable=self._model.variable_name(variable),
                    state=self._model.state_name(variable, state),
                    estimate=float(estimate[start + state]),
                    probability_lower=float(self._lows[start + state]),
                    probability_upper=float(self._highs[start + state]),
                    error_at_least=float(at_least[start + state]),
                    error_at_most=float(at_most[start + state]),
                )

    def _accuracy(self, method: str, result: Inference | NoResult) -> Accuracy:
        if isinstance(result, NoResult):
            return Accuracy(method, skipped=result.skipped, error=result.error)
        if result.marginals is None:
            return Accuracy(method, seconds=result.seconds, skipped=f"it gave no answer ({result.stop})")
        errors = self._errors(flattened(result.marginals))
        at_least, at_most = (self._by_variable(side)[self.judged] for side in errors)
        least = float(at_least.max()) if self.judged.any() else None
        most = float(at_most.max()) if self.judged.any() else None
        log_z = result.log_z if result.log_z is not None and math.isfinite(result.log_z) else None
        excess = None if log_z is None else log_z - min(max(log_z, self._sums.lower), self._sums.upper)
        stop = str(result.stop)
        return Accuracy(method, stop, least, most, log_z, excess, result.seconds, distances=at_least)

    def _errors(self, estimate: Floats) -> tuple[Floats, Floats]:
        """Each state's distance from the nearest and from the furthest point of its interval."""
        above = estimate - self._highs
        below = self._lows - estimate
        return np.maximum(above, below).clip(min=0), -np.minimum(above, below)

    def _by_variable(self, values: Floats) -> Floats:
        return np.maximum.reduceat(values, self._offsets[:-1])


def unbeaten(errors: Mapping[str, tuple[float, float]]) -> set[str]:
    """Those whose interval of error lies above no other's. If that is all of them, none is best."""
    ceiling = min((most for _, most in errors.values()), default=math.inf) + TIE
    names = {name for name, (least, _) in errors.items() if least <= ceiling}
    return names if len(names) < len(errors) else set()
