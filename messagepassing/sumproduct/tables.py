"""Arithmetic on flat tables of logs in which −inf is an exact zero."""

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.layout import Layout


def finite(logs: Floats) -> Floats:
    """The logs with 0 for −inf, as the convention 0 · (−inf) = 0 needs."""
    return np.where(logs > -np.inf, logs, 0.0)


def normalised(layout: Layout, logs: Floats) -> Floats:
    """The logs of each table, shifted to sum to 1. No table may be all zeros."""
    starts = layout.table_offsets[:-1]
    shifted = logs - np.repeat(np.maximum.reduceat(logs, starts), layout.sizes)
    return shifted - np.repeat(np.log(np.add.reduceat(np.exp(shifted), starts)), layout.sizes)


def entropies(layout: Layout, beliefs: Floats) -> Floats:
    terms = np.log(beliefs, out=np.zeros_like(beliefs), where=beliefs > 0)
    terms *= beliefs
    return -np.add.reduceat(terms, layout.table_offsets[:-1])


def free_energy(layout: Layout, theta: Floats, counting: Floats, beliefs: Floats) -> float:
    """⟨θ, b⟩ + Σ_r c_r H(b_r)."""
    energy = np.multiply(theta, beliefs, out=np.zeros_like(beliefs), where=beliefs > 0).sum()
    return float(energy + (counting * entropies(layout, beliefs)).sum())
