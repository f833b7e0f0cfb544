"""libDAI's factor graphs (.fg).

There the first variable of a scope varies fastest, so each scope is reversed and no table moves.
Variables are numbered in the order of their labels, which become their names unless they are 0, 1, 2, …
"""

from array import array
from collections.abc import Iterator

import numpy as np

from messagepassing.arrays import Floats, Ints, offsets_of, owners_of, ranges
from messagepassing.errors import notices
from messagepassing.formats.numbers import Numbers, spelled, without_comments
from messagepassing.formats.uai import check_scopes
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.validation import MAX_ARITY, MAX_ENTRIES, are_entries, first_where

MAX_LABEL = 2**53 - 1  # beyond it, two labels may be the same double


def parse(text: str, name: str) -> Model:
    numbers = Numbers(without_comments(text))
    starts = _factor_starts(numbers)
    arities = numbers.values[starts].astype(np.int64)
    owners = owners_of(arities)
    words = np.repeat(starts + arities, arities) - ranges(0, arities)
    labels = numbers.whole(words, lambda slot: f"factor {owners[slot]}: a label", -MAX_LABEL, MAX_LABEL)
    words += arities[owners]
    states = numbers.whole(words, lambda slot: f"factor {owners[slot]}: a cardinality", 1, MAX_ENTRIES)
    distinct, first_slots, variables = np.unique(labels, return_index=True, return_inverse=True)
    layout = Layout(states[first_slots], offsets_of(arities), variables)
    if (slot := first_where(layout.cardinalities[variables] != states)) is not None:
        earlier = layout.cardinalities[variables[slot]]
        cause = f"variable {labels[slot]} has {states[slot]} states here, and {earlier} in an earlier factor"
        raise numbers.error(words[slot], f"factor {owners[slot]}: {cause}")
    check_scopes(layout, numbers, starts)
    entries = _entries(numbers, layout, starts + 2 * arities + 1)
    if numbers.left:
        raise numbers.error(
            numbers.position, f"the file goes on after the {len(starts)} factors it announces"
        )
    plain = np.array_equal(distinct, np.arange(len(distinct)))
    return Model(layout, entries, False, None if plain else tuple(map(str, distinct.tolist())))


def _factor_starts(numbers: Numbers) -> Ints:
    starts = array("q")
    for factor in range(numbers.count("the number of factors")):
        starts.append(numbers.position)
        arity = numbers.count(f"factor {factor}'s number of variables", MAX_ARITY)
        numbers.skip(2 * arity, f"factor {factor}'s labels and cardinalities")
        numbers.skip(2 * numbers.count(f"factor {factor}'s number of entries"), f"factor {factor}'s entries")
    return np.array(starts, np.int64)


def _entries(numbers: Numbers, layout: Layout, count_words: Ints) -> Floats:
    counts = numbers.values[count_words].astype(np.int64)
    owners = owners_of(counts)
    words = count_words[owners] + 1 + 2 * ranges(0, counts)
    indices = numbers.whole(words, lambda k: f"factor {owners[k]}: an index", 0, layout.sizes[owners] - 1)
    weights = numbers.values[words + 1]
    if (k := first_where(~are_entries(weights))) is not None:
        raise numbers.no_entry(words[k] + 1, f"factor {owners[k]}, entry {indices[k]}")
    places = layout.table_offsets[owners] + indices
    order = np.argsort(places, kind="stable")
    if (repeat := first_where(np.diff(places[order]) == 0)) is not None:
        k = int(order[repeat + 1])
        raise numbers.error(words[k], f"factor {owners[k]}: entry {indices[k]} is given twice")
    entries = np.zeros(layout.entry_count)
    entries[places] = weights
    return entries


def labels_of(model: Model) -> Ints | None:
    """The variables' names as labels, if they are whole numbers in ascending order."""
    names = model.variable_names or ()
    if names and all(len(name) < 16 and name.removeprefix("-").isdecimal() for name in names):
        labels = np.array([int(name) for name in names])
        return labels if (np.diff(labels) > 0).all() else None
    return None


def spell(model: Model) -> Iterator[bytes]:
    layout, entries, labels = model.layout, model.entries, labels_of(model)
    lonely = np.setdiff1d(np.arange(layout.variable_count), layout.scope_variables)
    if len(lonely):
        notices.warning("added a table of ones for each of %d variables that were in no factor", len(lonely))
        layout = layout.extended(np.ones_like(lonely), lonely)
        entries = np.concatenate([entries, np.ones(layout.entry_count - len(entries))])
    given = np.flatnonzero(entries)
    owners, arities = layout.entry_factors[given], layout.arities
    counts = np.bincount(owners, minlength=layout.factor_count)
    offsets = offsets_of(2 * arities + 2 * counts + 2)
    starts, values = offsets[:-1], np.empty(offsets[-1])
    slots = np.repeat(starts + arities, arities) - ranges(0, arities)
    pairs = (starts + 2 * arities + 2)[owners] + 2 * ranges(0, counts)
    values[starts], values[starts + 2 * arities + 1] = arities, counts
    values[slots] = layout.scope_variables if labels is None else labels[layout.scope_variables]
    values[slots + np.repeat(arities, arities)] = layout.cardinalities[layout.scope_variables]
    values[pairs], values[pairs + 1] = given - layout.table_offsets[owners], entries[given]
    heads = np.stack([np.ones_like(arities), arities, arities, np.ones_like(arities)], axis=1).ravel()
    lines = np.insert(np.full(len(given), 2), np.repeat(offsets_of(counts)[:-1], 4), heads)
    yield f"{layout.factor_count}\n\n".encode()
    yield from spelled(values, lines, blank_after=offsets[1:] - 1)
