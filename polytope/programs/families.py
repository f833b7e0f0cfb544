"""Exponential families on finitely many outcomes."""

import numpy as np
from numpy.typing import ArrayLike

from messagepassing import FactorGraph, InputError, Model
from messagepassing.arguments import real_numbers
from messagepassing.arrays import Floats, frozen


class ExponentialFamily:
    """p_θ(x) = exp(⟨θ, τ(x)⟩ − A(θ)), where row x of `statistics` is τ(x)."""

    def __init__(self, statistics: ArrayLike) -> None:
        self.statistics = frozen(finite_array(statistics, "the statistics"))
        if self.statistics.ndim != 2 or not self.statistics.size:
            raise InputError("the statistics need a row for each outcome and a column for each statistic")

    def vector(self, values: ArrayLike, what: str) -> Floats:
        """A number for each statistic, checked."""
        vector, count = finite_array(values, what), self.statistics.shape[1]
        if vector.shape != (count,):
            raise InputError(f"{what} must be {count} numbers, one for each statistic")
        return vector

    def graph(self, parameters: ArrayLike) -> FactorGraph:
        """p_θ as a model of one variable, whose states are the outcomes."""
        scores = self.statistics @ self.vector(parameters, "the parameters")
        return FactorGraph.of(Model.from_tables([len(scores)], [([0], scores)], log=True))[0]


def finite_array(values: ArrayLike, what: str) -> Floats:
    array = real_numbers(values, what).copy()
    if not np.isfinite(array).all():
        raise InputError(f"{what} must be finite")
    return array
