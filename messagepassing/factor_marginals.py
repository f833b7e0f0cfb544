"""Probabilities of the entries of a normal form, as tables like the user's own."""

import numpy as np

from messagepassing.arrays import Floats, frozen
from messagepassing.layout import Layout
from messagepassing.likelihoods import prior_of
from messagepassing.model import Model
from messagepassing.restriction import Restriction
from messagepassing.structured import tables_of


def own_tables(model: Model) -> Layout:
    """The layout of the user's tables, which come before any likelihoods and structured factors."""
    return tables_of(prior_of(model)).layout


def factor_tables(model: Model, way_back: Restriction, beliefs: Floats) -> tuple[Floats, ...]:
    """An entry has the probability of the one that it was added to, and 0 if the evidence excludes it."""
    layout, entries = own_tables(model), np.zeros(way_back.old.entry_count)
    entries[way_back.sources] = np.append(beliefs[: way_back.new.entry_count], 1.0)[way_back.targets]
    return tuple(layout.table(frozen(entries), factor) for factor in range(layout.factor_count))
