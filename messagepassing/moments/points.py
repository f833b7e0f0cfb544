"""What a solver of a semidefinite relaxation works on, and what it finds."""

from typing import NamedTuple

import numpy as np

from messagepassing import FactorGraph
from messagepassing.arrays import Floats
from messagepassing.cycles.inequalities import CutPool
from messagepassing.moments.indices import MomentIndices
from messagepassing.regions import RegionGraph

UNIFORM_VARIANCE = 1 / 12  # of noise on a unit interval


class MomentPoint(NamedTuple):
    beliefs: Floats  # for each entry of `MomentIndices.layout`
    matrix: Floats  # M


class MomentDuals(NamedTuple):
    """Terms that are never negative on the relaxation, and that flatten θ when they are added to it."""

    form: Floats  # the symmetric Λ of the term zᵀ Λ z. Only its known places count.
    consistency: Floats  # for each row of `Consistency.matrix`
    cuts: CutPool
    precision: Floats | None  # for the log-determinant: the inverse of its matrix


def paired_regions(graph: FactorGraph, indices: MomentIndices) -> RegionGraph:
    """The model's factors and each pair inside them, with which the factors must agree."""
    layout = indices.layout
    theta = np.append(graph.theta, np.zeros(layout.entry_count - len(graph.theta)))
    paired = FactorGraph(layout, theta, graph.constant)
    factors = np.arange(layout.factor_count)
    return RegionGraph(paired, layout, *indices.arcs, np.zeros(len(factors)), factors)


def noise(indices: MomentIndices) -> Floats:
    """What uniform noise on each variable adds to the moments of (x, 1)."""
    varying = indices.numbering.shape[1] - 1
    return np.diag(np.append(np.full(varying, UNIFORM_VARIANCE), 0.0))


def gaussian_constant(indices: MomentIndices) -> float:
    """d/2 · ln 2πe, for d variables."""
    return (indices.numbering.shape[1] - 1) / 2 * float(np.log(2 * np.pi * np.e))


def gaussian_entropy(indices: MomentIndices, matrix: Floats) -> float:
    """The entropy of the Gaussian whose covariance is that of x plus the noise."""
    moments = indices.numbering.T @ matrix @ indices.numbering + noise(indices)
    return float(np.linalg.slogdet(moments)[1]) / 2 + gaussian_constant(indices)
