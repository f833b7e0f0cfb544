"""The UAI model format, with weights or with natural logs (.LG) as entries.

pgmpy and pyAgrum save dialects of it: the scopes are standard, but the tables' axes are not.

pgmpy, BAYES      the first variable of the scope varies fastest, and the child slowest
pyAgrum, BAYES    the child varies fastest, then the first parent; each scope ends in `# name`
pyAgrum, MARKOV   each table starts with `size # {i, j, …}`, and i varies fastest
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from messagepassing.arrays import Ints, flattened, offsets_of, ranges
from messagepassing.errors import InputError, notices
from messagepassing.formats.networks import ROW_SUM_TOLERANCE, row_sums, why_not_bayesian
from messagepassing.formats.numbers import Numbers, opening_word, spelled, without_comments
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.validation import MAX_ARITY, MAX_ENTRIES, entry_name

SCOPE_BLOCK = 1024
_STEPS = {float(arity): arity + 1 for arity in range(MAX_ARITY + 1)}  # words in a scope
_WRONG_SIZE = "factor {}: its scope needs a table of {:,} entries, but the size given is {}"
ROUNDING = 1e-9  # in the sum of a row
_BAYES = re.compile(r"(?:\s++|[c#].*+)*+BAYES", re.IGNORECASE)  # after any comments
_NAMED_SCOPE = re.compile(r"^[ \t]*+\d++(?:[ \t]++\d++)++[ \t]*+#", re.MULTILINE)
_LISTED_AXES = re.compile(r"#[ \t]*+\{(\d{1,9}(?:, *\d{1,9})*+)\}")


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
    values = numbers.values.data  # a memoryview, whose items are Python's floats
    blocks = []
    for first in range(0, count, SCOPE_BLOCK):
        factors = range(first, min(first + SCOPE_BLOCK, count))
        step = _STEPS.get(numbers.values[numbers.position], 0) if numbers.left else 0
        starts = numbers.position + step * np.arange(len(factors))
        if 0 < step * len(factors) <= numbers.left and (numbers.values[starts] == step - 1).all():
            numbers.position += step * len(factors)
        else:
            for factor in factors:
                starts[factor - first] = start = numbers.position
                if start < len(values) and 0 < _STEPS.get(values[start], 0) <= len(values) - start:
                    numbers.position += _STEPS[values[start]]
                else:  # one of these names the fault
                    arity = numbers.count(f"factor {factor}'s number of variables", MAX_ARITY)
                    numbers.skip(arity, "the list of scopes")
        blocks.append(starts)
    return flattened(blocks, np.int64)


def parse_unless_dialect(text: str, name: str) -> Model:
    """The standard reading, unless the file shows a writer that meant another model by it."""
    model = parse(text, name)
    if _is_pyagrums(model, text):
        writer, sign = "pyAgrum", "its comments are pyAgrum's"
    elif _BAYES.match(text) and _is_pgmpys(model, text):
        writer, sign = "pgmpy", "its rows sum to 1 in pgmpy's order"
    else:
        return model
    raise InputError(
        f"line 1: {writer} seems to have saved this file ({sign}), and its tables are not in the standard "
        f"order: give --format uai-{writer.lower()} if it did, or --format uai if the file is standard"
    )


def parse_pgmpy(text: str, name: str) -> Model:
    model = parse(text, name)
    return _as_pgmpy_meant(model) if _BAYES.match(text) else model


def parse_pyagrum(text: str, name: str) -> Model:
    model = parse(text, name)
    axes = _pyagrums_axes(model, text)
    if axes is None:
        raise InputError("line 1: the tables lack pyAgrum's lists of their variables, such as '# {0, 1}'")
    return _transposed(model, axes)


def _is_pyagrums(model: Model, text: str) -> bool:
    if "#" not in text:
        return False
    if _BAYES.match(text) and len(_NAMED_SCOPE.findall(text)) < model.layout.factor_count:
        return False
    axes = _pyagrums_axes(model, text)
    return axes is not None and not np.array_equal(_transposed(model, axes).entries, model.entries)


def _is_pgmpys(model: Model, text: str) -> bool:
    """Rows must sum to 1 clearly better in its order or, in a file laid out as its own, no worse."""
    layout = model.layout
    if not layout.arities.all():
        return False
    has_its_lines = not text.endswith("\n") and text.count("\n") == 3 * layout.factor_count + 4
    standard_error = _row_error(model)
    if standard_error < ROUNDING and not has_its_lines:
        return False
    meant = _as_pgmpy_meant(model)
    error = _row_error(meant)
    if has_its_lines and error <= standard_error + ROUNDING:
        return not np.array_equal(meant.entries, model.entries)
    return error <= ROW_SUM_TOLERANCE and 2 * error + ROUNDING < standard_error


def _row_error(model: Model) -> float:
    _, sums = row_sums(model)
    return float(np.abs(sums - 1).max(initial=0))


def _as_pgmpy_meant(model: Model) -> Model:
    layout = model.layout
    last_slots = np.repeat(layout.scope_offsets[1:] - 1, layout.arities)
    return _transposed(model, layout.scope_variables[last_slots - ranges(0, layout.arities)])


def _pyagrums_axes(model: Model, text: str) -> Ints | None:
    scopes = model.layout.scopes()
    if _BAYES.match(text):
        orders = [scope[:-1][::-1] + scope[-1:] for scope in scopes]
    else:
        orders = [[int(word) for word in listed.split(",")][::-1] for listed in _LISTED_AXES.findall(text)]
    if list(map(sorted, orders)) != list(map(sorted, scopes)):
        return None
    return np.array([variable for order in orders for variable in order], np.int64)


def _transposed(model: Model, axes: Ints) -> Model:
    """The model whose tables were stored with each scope in the order of `axes`, slowest first."""
    layout = model.layout
    factors = np.arange(layout.factor_count)
    places = layout.extended(layout.arities, axes).projection(factors, factors + layout.factor_count)
    return replace(model, entries=model.entries[places])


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
