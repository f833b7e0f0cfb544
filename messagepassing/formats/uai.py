"""The UAI model format, with weights or with natural logs (.LG) as entries."""

import re
from collections.abc import Iterator

import numpy as np

from messagepassing.arrays import Floats, Ints, offsets_of, ranges
from messagepassing.errors import InputError, notices, quoted
from messagepassing.formats.files import line_at
from messagepassing.formats.networks import why_not_bayesian
from messagepassing.formats.numbers import Numbers, spelled, without_comments
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.validation import (
    MAX_ARITY,
    MAX_ENTRIES,
    FactorError,
    are_entries,
    check_layout,
    first_where,
)

SCOPE_BLOCK = 1024
_STEPS = {float(arity): arity + 1 for arity in range(MAX_ARITY + 1)}  # words in a scope


def parse(text: str, name: str, *, log: bool = False) -> Model:
    text = without_comments(text)
    header = re.search(r"\S+", text)
    if not header:
        raise InputError("line 1: the file is empty; a UAI model starts with MARKOV or BAYES")
    if header.group().upper() not in ("MARKOV", "BAYES"):
        place = line_at(text, header.start())
        raise InputError(f"{place}: a UAI model starts with MARKOV or BAYES, not {quoted(header.group())}")
    numbers = Numbers(text, header.end(), log=log)
    layout = _layout(numbers)
    entries = _entries(numbers, layout)
    if _table_follows(numbers):
        cause = f"a whole table follows the {layout.factor_count} that the file announces"
        raise numbers.error(numbers.position, f"{cause}: is a scope missing?")
    if numbers.left:
        place = numbers.line(numbers.position)
        notices.warning("%s: %s: ignored %d tokens after the last table", name, place, numbers.left)
    del numbers
    return Model(layout, entries, log)


def check_scopes(layout: Layout, numbers: Numbers, starts: Ints) -> None:
    """`check_layout` with a line in its errors, given the word at which each factor starts."""
    try:
        check_layout(layout)
    except InputError as error:
        word = starts[error.factor] if isinstance(error, FactorError) else numbers.position - 1
        raise numbers.error(word, str(error)) from None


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
    variables = numbers.whole(
        ranges(starts + 1, arities),
        lambda slot: f"factor {np.searchsorted(offsets, slot, 'right') - 1}: a variable of its scope",
        0,
        count - 1,
    )
    layout = Layout(cardinalities, offsets, variables)
    check_scopes(layout, numbers, starts)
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
        if position <= len(values):
            numbers.position = position
            numbers.count(f"factor {factors[len(starts) - 1]}'s number of variables", MAX_ARITY)
    numbers.skip(position - numbers.position, "the list of scopes")
    return np.array(starts, np.int64)


def _entries(numbers: Numbers, layout: Layout) -> Floats:
    first, values = numbers.position, numbers.values
    bounds = first + offsets_of(layout.sizes + 1)
    heads = bounds[: min(layout.factor_count, np.searchsorted(bounds, len(values)))]
    if (factor := first_where(values[heads] != layout.sizes[: len(heads)])) is not None:
        stated = quoted(numbers.word(heads[factor]))
        cause = f"its scope needs a table of {layout.sizes[factor]:,} entries, but the size given is {stated}"
        raise numbers.error(heads[factor], f"factor {factor}: {cause}")
    if bounds[-1] > len(values):
        factor = int(np.searchsorted(bounds, len(values), "right")) - 1
        numbers.position = min(int(bounds[factor]) + 1, len(values))
        numbers.skip(layout.sizes[factor], f"the table of factor {factor}")
    numbers.position = int(bounds[-1])
    tables = values[first : bounds[-1]]
    if (wrong := first_where(~are_entries(tables, log=numbers.log))) is not None:
        word = first + wrong
        factor = int(np.searchsorted(bounds, word, "right")) - 1
        raise numbers.no_entry(word, f"factor {factor}, entry {word - bounds[factor] - 1}")
    return np.delete(tables, heads - first)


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
