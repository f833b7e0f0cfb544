"""The UAI model format, with weights or with natural logs (.LG) as entries."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from messagepassing.arrays import Ints, offsets_of, ranges
from messagepassing.errors import notices
from messagepassing.formats.networks import why_not_bayesian
from messagepassing.formats.numbers import Numbers, opening_word, spelled, without_comments
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.validation import MAX_ARITY, MAX_ENTRIES, entry_name

SCOPE_BLOCK = 1024
_STEPS = {float(arity): arity + 1 for arity in range(MAX_ARITY + 1)}  # words in a scope
_WRONG_SIZE = "factor {}: its scope needs a table of {:,} entries, but the size given is {}"


def parse(text: str, name: str, *, log: bool = False) -> Model:
    text = without_comments(text)
    header = opening_word(text, "a UAI model", ["MARKOV", "BAYES"])
    numbers = Numbers(text, header.end(), log=log)
    layout = _layout(numbers)
    words = numbers.tables(layout.sizes, "factor", _WRONG_SIZE)
    entries = numbers.entries(words, partial(entry_name, layout))
    if _table_follows(numbers):
        cause = f"a whole table follows the {layout.factor_count} that the file announces"
        raise numbers.error(numbers.position, f"{cause}: is a scope missing?")
    if numbers.left:
        place = numbers.line(numbers.position)
        notices.warning("%s: %s: ignored %d tokens after the last table", name, place, numbers.left)
    del numbers, words  # or they would add to the peak memory of the checks in `Model`
    return Model(layout, entries, log)


def _table_follows(numbers: Numbers) -> bool:
    """Whether a size and that many entries come next. One entry counts only if the file ends with it."""
    rest = numbers.values[numbers.position :]
    if len(rest) < 2 or not rest[0].is_integer():
        return False
    size = int(rest[0])
    is_whole = 1 < size < len(rest) or (size == 1 and len(rest) == 2)
    return is_whole and not np.isnan(rest[1 : size + 1]).any()


def _layout(numbers: Numbers) -> Layout:
    count = numbers.count("the number of variables")
    words = numbers.skip(count, "the list of cardinalities") + np.arange(count)
    cardinalities = numbers.whole(words, "the cardinality of variable {}".format, 1, MAX_ENTRIES)
    starts = _scope_starts(numbers, numbers.count("the number of factors"))
    arities = numbers.values[starts].astype(np.int64)
    offsets = offsets_of(arities)

    def describe(slot: int) -> str:
        return f"factor {np.searchsorted(offsets, slot, 'right') - 1}: a variable of its scope"

    variables = numbers.whole(ranges(starts + 1, arities), describe, 0, count - 1)
    layout = Layout(cardinalities, offsets, variables)
    numbers.check_scopes(layout, starts)
    return layout


def _scope_starts(numbers: Numbers, count: int) -> Ints:
    """The word that holds each scope's length. Each depends on the last, but most come in equal runs."""
    blocks = [np.zeros(0, np.int64)]
    for first in range(0, count, SCOPE_BLOCK):
        factors = range(first, min(first + SCOPE_BLOCK, count))
        step = _STEPS.get(numbers.values[numbers.position], 0) if numbers.left else 0
        guess = numbers.position + step * np.arange(len(factors))
        if 0 < step * len(factors) <= numbers.left and (numbers.values[guess] == step - 1).all():
            numbers.position += step * len(factors)
            blocks.append(guess)
        else:
            blocks.append(_walk_scopes(numbers, factors))
    return np.concatenate(blocks)


def _walk_scopes(numbers: Numbers, factors: range) -> Ints:
    values = numbers.values.data  # a memoryview, whose items are Python's floats
    position = numbers.position
    starts = []
    try:
        for _ in factors:
            starts.append(position)
            position += _STEPS[values[position]]
    except (IndexError, KeyError):
        if position <= len(values):  # a length is missing or wrong, and `count` raises the error
            numbers.position = position
            numbers.count(f"factor {factors[len(starts) - 1]}'s number of variables", MAX_ARITY)
    numbers.skip(position - numbers.position, "the list of scopes")
    return np.array(starts, np.int64)


def spell(model: Model) -> Iterator[bytes]:
    layout = model.layout
    yield f"{'MARKOV' if why_not_bayesian(model) else 'BAYES'}\n{layout.variable_count}\n".encode()
    yield from spelled(layout.cardinalities, [layout.variable_count])
    yield f"{layout.factor_count}\n".encode()
    scopes = np.insert(layout.scope_variables, layout.scope_offsets[:-1], layout.arities)
    yield from spelled(scopes, layout.arities + 1)
    yield b"\n"
    lines = np.stack([np.ones_like(layout.sizes), layout.sizes], axis=1).ravel()
    yield from spelled(np.insert(model.entries, layout.table_offsets[:-1], layout.sizes), lines)
