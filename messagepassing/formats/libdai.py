"""libDAI's factor graphs (.fg).

There the first variable of a scope varies fastest, so each scope is reversed and no table moves.
Variables are numbered in the order of their labels, which become their names unless they are 0, 1, 2, …
"""

from array import array
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from messagepassing.arrays import Floats, Ints, offsets_of, owners_of, ranges
from messagepassing.errors import notices
from messagepassing.formats.numbers import Numbers, without_comments
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.validation import MAX_ARITY, MAX_ENTRIES, first_where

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
    numbers.check_scopes(layout, starts)
    entries = _entries(numbers, layout, starts + 2 * arities + 1)
    numbers.require_end(f"the {len(starts)} factors it announces")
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
    weights = numbers.entries(words + 1, lambda k: f"factor {owners[k]}, entry {indices[k]}")
    places = layout.table_offsets[owners] + indices
    order = np.argsort(places, kind="stable")
    if (repeat := first_where(np.diff(places[order]) == 0)) is not None:
        k = int(order[repeat + 1])
        raise numbers.error(words[k], f"factor {owners[k]}: entry {indices[k]} is given twice")
    entries = np.zeros(layout.entry_count)
    entries[places] = weights
    return entries


def labels_of(model: Model) -> list[int] | None:
    """The variables' names as labels, if they are whole numbers in ascending order."""
    names = model.variable_names or ()
    if names and all(len(name) < 16 and name.removeprefix("-").isdecimal() for name in names):
        labels = [int(name) for name in names]
        return labels if (np.diff(labels) > 0).all() else None
    return None


def spell(model: Model) -> Iterator[bytes]:
    layout, entries = model.layout, model.entries
    lonely = np.setdiff1d(np.arange(layout.variable_count), layout.scope_variables)
    if len(lonely):
        notices.warning("added a table of ones for each of %d variables that were in no factor", len(lonely))
        layout = layout.extended(np.ones_like(lonely), lonely)
        entries = np.concatenate([entries, np.ones(layout.entry_count - len(entries))])
    labels = [str(label) for label in labels_of(model) or range(layout.variable_count)]
    counts = [str(count) for count in layout.cardinalities.tolist()]
    weights = entries.data  # a memoryview, whose items are Python's floats
    yield f"{layout.factor_count}\n\n".encode()
    for scope, (start, end) in zip(layout.scopes(), pairwise(layout.table_offsets.tolist()), strict=True):
        pairs = [f"{index} {weight!r}\n" for index, weight in enumerate(weights[start:end]) if weight]
        fastest_first = scope[::-1]
        yield f"{len(scope)}\n{' '.join([labels[v] for v in fastest_first])}\n".encode()
        yield f"{' '.join([counts[v] for v in fastest_first])}\n{len(pairs)}\n".encode()
        yield "".join([*pairs, "\n"]).replace(".0\n", "\n").encode()
