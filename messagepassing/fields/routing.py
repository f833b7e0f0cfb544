"""When `infer` runs a method on a model's field. Kernels load only if it does."""

import inspect
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from messagepassing.budget import BYTES_PER_ENTRY, Budget
from messagepassing.fields.field import field_of, field_size, is_large_field
from messagepassing.inference import Beliefs, Settings
from messagepassing.model import Evidence, Model
from messagepassing.validation import MAX_ENTRIES

FIELD_METHODS = ("trws", "mplp", "bp")


def on_field(
    method: str, model: Model, evidence: Evidence, settings: Settings, options: dict[str, Any]
) -> Beliefs | None:
    """The result in the model's terms, if it is a large field and the method has these options there."""
    if method not in FIELD_METHODS or not is_large_field(model):
        return None
    function = getattr(import_module("messagepassing.fields.methods"), method)
    if not options.keys() <= inspect.signature(function).parameters.keys():
        return None
    settings.budget.require_memory(np.float64().nbytes * field_size(model))
    beliefs = function(field_of(model, model.observed_states(evidence)), settings, **options)
    is_open = beliefs.value == -np.inf and beliefs.dual != -np.inf
    if is_open and not settings.budget.spent and _fits_written_out(model, settings.budget):
        return None  # a field's descent only penalises forbidden pairs, and the general one excludes them
    if beliefs.marginals is None:
        return beliefs
    is_state = np.arange(beliefs.marginals.shape[1]) < model.cardinalities[:, None]
    return replace(beliefs, marginals=beliefs.marginals[is_state])


def _fits_written_out(model: Model, budget: Budget) -> bool:
    return model.layout.entry_count <= min(MAX_ENTRIES, budget.memory // BYTES_PER_ENTRY)
