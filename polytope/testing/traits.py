"""Properties of small models, by which markers filter the zoo."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from messagepassing.connectivity import components
from messagepassing.model import Model

MODERATE_LOG = math.log(1e6)


def acyclic_scopes(scopes: Iterable[Sequence[int]], variables: int) -> list[bool]:
    """Whether each scope closes no cycle with the earlier ones that close none."""
    labels = np.arange(variables)
    kept = []
    for scope in scopes:
        own = labels[list(scope)]
        kept.append(len(set(own)) == len(own))
        if kept[-1]:
            labels[np.isin(labels, own)] = own.min(initial=variables)
    return kept


def trees(model: Model) -> bool:
    return all(acyclic_scopes((factor.scope for factor in model.factors), model.layout.variable_count))


def pairwise(model: Model) -> bool:
    return bool((model.layout.arities <= 2).all())


def binary(model: Model) -> bool:
    return bool((model.cardinalities == 2).all())


def no_zeros(model: Model) -> bool:
    return bool(np.isfinite(model.log_entries).all())


def moderate(model: Model) -> bool:
    return bool(((np.abs(model.log_entries) <= MODERATE_LOG) | np.isinf(model.log_entries)).all())


def connected(model: Model) -> bool:
    layout = model.layout
    count = layout.variable_count
    labels = components(layout.scope_variables, count + layout.slot_factors, count + layout.factor_count)
    return bool(labels.max() == 0 and model.cardinalities.min() > 1)
