"""Whether every assignment of a model has a whole weight, so that Z is a whole number."""

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.factors import Clause, Count, Parity, StructuredFactor
from messagepassing.model import Model
from messagepassing.structured import StructuredModel
from polytope.proof.rounding import are_whole


def has_whole_weights(model: Model) -> bool:
    """By each weight alone. No double but 0 is the log of a whole number."""
    if isinstance(model, StructuredModel):
        return has_whole_weights(model.tables) and all(map(_is_whole, model.structured))
    tables = [batch.tables.ravel() for batch in model.shared.batches] if model.shared else [model.entries]
    return all(map(_are_logs_of_bits if model.is_log else are_whole, tables))


def _are_logs_of_bits(logs: Floats) -> bool:
    return bool(np.all((logs == 0) | (logs == -np.inf)))


def _is_whole(factor: StructuredFactor) -> bool:
    """The parameters of these kinds are their weights, and states."""
    return isinstance(factor, Parity | Clause | Count) and are_whole(np.array(factor.parameters, float))
