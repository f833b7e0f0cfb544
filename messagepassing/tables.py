"""Arithmetic on flat tables of logs in which −inf is an exact zero."""

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.layout import Layout


def finite(logs: Floats) -> Floats:
    """The logs with 0 for −inf, as the convention 0 · (−inf) = 0 needs."""
    return np.where(logs > -np.inf, logs, 0.0)


def maxima(layout: Layout, tables: Floats) -> Floats:
    """The largest entry of each table."""
    return np.maximum.reduceat(tables, layout.table_offsets[:-1])


def minima(layout: Layout, tables: Floats) -> Floats:
    """The smallest entry of each table."""
    return np.minimum.reduceat(tables, layout.table_offsets[:-1])


def spreads(layout: Layout, tables: Floats) -> Floats:
    """The largest entry of each table less its smallest finite one, or 0 where none is finite."""
    lowest = minima(layout, np.where(tables > -np.inf, tables, np.inf))
    return np.maximum(maxima(layout, tables) - lowest, 0.0)


def margins(layout: Layout, unary: Floats) -> Floats:
    """By how much each variable's best state beats its second best."""
    ranked = np.append(unary[np.lexsort((-unary, layout.state_variables))], -np.inf)
    first = layout.state_offsets[:-1]
    contested = (layout.cardinalities > 1) & (ranked[first + 1] > -np.inf)
    return np.subtract(ranked[first], ranked[first + 1], out=np.full(len(first), np.inf), where=contested)


def slacks(layout: Layout, tables: Floats) -> Floats:
    """How far each entry lies below the largest of its table. A zero has infinite slack."""
    return np.repeat(np.nan_to_num(maxima(layout, tables), neginf=0.0), layout.sizes) - tables


def normalised(layout: Layout, logs: Floats) -> Floats:
    """The logs of each table, shifted to sum to 1. No table may be all zeros."""
    starts = layout.table_offsets[:-1]
    shifted = logs - np.repeat(maxima(layout, logs), layout.sizes)
    return shifted - np.repeat(np.log(np.add.reduceat(np.exp(shifted), starts)), layout.sizes)


def entropies(layout: Layout, beliefs: Floats) -> Floats:
    terms = np.log(beliefs, out=np.zeros_like(beliefs), where=beliefs > 0)
    terms *= beliefs
    return -np.add.reduceat(terms, layout.table_offsets[:-1])


def free_energy(layout: Layout, theta: Floats, counting: Floats, beliefs: Floats) -> float:
    """⟨θ, b⟩ + Σ_r κ_r H(b_r)."""
    energy = np.multiply(theta, beliefs, out=np.zeros_like(beliefs), where=beliefs > 0).sum()
    return float(energy + (counting * entropies(layout, beliefs)).sum())
