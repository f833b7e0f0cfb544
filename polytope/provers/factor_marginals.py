"""`solution.factor_marginals`: arrays that carry their proved bounds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.display import Displayed
from messagepassing.model import Model
from polytope.output.verdicts import table_lines
from polytope.proof.certificate import Certificate
from polytope.proof.questions import Marginal, Status

if TYPE_CHECKING:
    from polytope.provers.solution import Solution

LEAST_SECONDS = 1.0


class BoundedArray(np.ndarray):
    """An estimate, with `lower` and `upper` of the same shape. Arithmetic on it gives plain arrays."""

    lower: Floats
    upper: Floats

    @property
    def estimate(self) -> Floats:
        return self.view(np.ndarray)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)


@dataclass(frozen=True, eq=False)
class FactorMarginals(Displayed, Sequence[BoundedArray]):
    """For each of the model's tables, the probability of each entry: the gradient of ln Z in its logs."""

    status: Status
    bounds: tuple[Marginal, ...] = field(repr=False)
    certificate: Certificate = field(repr=False)
    model: Model = field(repr=False)

    def lines(self) -> Iterator[str]:
        yield str(self.status)
        if self.bounds:
            yield from table_lines(self.model, "factor marginals", self.bounds)

    def __len__(self) -> int:
        return len(self.bounds)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self[factor] for factor in range(len(self))[index])
        marginal = self.bounds[index]
        table = np.asarray(marginal.estimate).view(BoundedArray)
        table.lower, table.upper = marginal.lower, marginal.upper
        return table


def factor_marginals_of(solution: Solution) -> FactorMarginals | None:
    """Ask the solution's question again if need be. If it is open, that gets only the time that it took."""
    from polytope.provers.solving import DEFAULT_TIME_LIMIT, solve

    if solution.factor_bounds is None and solution.task in ("pr", "mar") and solution.status != "infeasible":
        seconds = DEFAULT_TIME_LIMIT if solution.status is Status.SOLVED else LEAST_SECONDS
        solution = solve(
            solution.model,
            "mar",
            evidence=dict(solution.evidence),
            likelihood=solution.likelihood,
            unary=solution.unary,
            factor_marginals=True,
            time_limit=max(seconds, solution.seconds),
        )
    if solution.factor_bounds is None:
        return None
    return FactorMarginals(solution.status, solution.factor_bounds, solution.certificate, solution.model)
