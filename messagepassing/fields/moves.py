"""Minimum cuts on a field: the exact answer if it is binary and submodular, and otherwise expansion moves."""

from contextlib import suppress

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget, OverBudget
from messagepassing.fields.field import PairwiseField
from messagepassing.fields.min_cut import is_submodular, minimum_cut
from messagepassing.fields.wiring import Ends, ends_of


def suits_a_cut(field: PairwiseField) -> bool:
    if field.label_count != 2 or not np.all(field.unary.max(axis=1) > -np.inf):
        return False
    return is_submodular(field.tables.transpose(1, 2, 0))


def exact_cut(field: PairwiseField, budget: Budget) -> tuple[Ints, Floats]:
    """The best labels, and for each edge the message to its first variable that proves them best."""
    tables = np.array([[field.edge_entries(first, second) for second in (0, 1)] for first in (0, 1)])
    ends = ends_of(field.variable_count, field.edges)
    labels, given = minimum_cut(field.unary[:, 1] - field.unary[:, 0], field.edges, ends, tables, budget)
    return labels.astype(np.int64), np.column_stack([np.zeros(len(given)), given])


def expansion_moves(field: PairwiseField, ends: Ends, labels: Ints, budget: Budget) -> Ints:
    """For each label in turn, let the best set of variables take it (Boykov, Veksler and Zabih 2001).

    That set is exact if −θ_uv is a metric. A move is kept only if it gains.
    """
    value, variables = field.score(labels), np.arange(field.variable_count)
    if field.has_zeros or value == -np.inf:
        return labels
    with suppress(OverBudget):
        for label in range(field.label_count):
            budget.require()
            firsts, seconds = labels[field.edges.T]
            tables = np.array([[field.edge_entries(a, b) for b in (seconds, label)] for a in (firsts, label)])
            gains = field.unary[:, label] - field.unary[variables, labels]
            moved = np.where(minimum_cut(gains, field.edges, ends, tables, budget)[0], label, labels)
            if (score := field.score(moved)) > value:
                labels, value = moved, score
    return labels
