"""When `infer` runs a method on a model's field. Kernels load only if it does."""

import inspect
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from messagepassing.budget import OverBudget
from messagepassing.errors import InputError
from messagepassing.fields.field import field_of, field_size, is_large_field
from messagepassing.inference import Beliefs, Settings
from messagepassing.model import Evidence, Model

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
    try:
        settings.budget.require_memory(np.float64().nbytes * field_size(model))
        beliefs = function(field_of(model, model.observed_states(evidence)), settings, **options)
    except OverBudget as error:
        raise InputError(f"method {method} cannot run on this model: {error}") from error
    if beliefs.marginals is None:
        return beliefs
    is_state = np.arange(beliefs.marginals.shape[1]) < model.cardinalities[:, None]
    return replace(beliefs, marginals=beliefs.marginals[is_state])
