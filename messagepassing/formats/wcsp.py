"""toulbar2's weighted constraint satisfaction problems, with their cost functions given as tables."""

import re
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Ints, flattened, offsets_of
from messagepassing.errors import InputError, quoted
from messagepassing.formats.costs import HASH_COMMENT, bounded_model, costs_at, step_of, without_hopeless
from messagepassing.formats.numbers import Numbers
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.objectives import Objective
from messagepassing.validation import MAX_ARITY, MAX_ENTRIES, MAX_LOG_MAGNITUDE


class _Function(NamedTuple):
    start: int  # the word of its arity
    scope: Ints
    default: int  # the word of its default cost
    tuples: Ints  # the word at which each starts
    source: int | None  # the function whose table it reuses


def parse(text: str, name: str) -> Model:
    text = HASH_COMMENT.sub("", text)
    title = re.search(r"\S+", text)
    if not title:
        raise InputError("line 1: the file is empty")
    numbers = Numbers(text, title.end(), log=True)
    variable_count = numbers.count("the number of variables")
    numbers.count("the largest domain size")
    function_count = numbers.count("the number of cost functions")
    top = _top(numbers)
    sizes = numbers.skip(variable_count, "the domain sizes") + np.arange(variable_count)
    cardinalities = numbers.whole(sizes, lambda v: f"the domain size of variable {v}", 1, MAX_ENTRIES)
    shared: list[int] = []
    functions = [_function(numbers, k, variable_count, shared) for k in range(function_count)]
    numbers.require_end(f"the {function_count:,} cost functions that it announces")

    arities = np.array([len(function.scope) for function in functions], np.int64)
    layout = Layout(cardinalities, offsets_of(arities), flattened((f.scope for f in functions), np.int64))
    numbers.check_scopes(layout, np.array([function.start for function in functions], np.int64))
    step, floor = step_of(text[title.end() :]), -Fraction(top)
    entries = without_hopeless(layout, -_costs(numbers, layout, functions, top), floor, step)
    return bounded_model(Model(layout, entries, True), Objective("cost", -1, step), floor, name)


def _top(numbers: Numbers) -> Decimal:
    index = numbers.skip(1, "the bound on the total cost")
    if not 0 < numbers.values[index] <= MAX_LOG_MAGNITUDE:
        cause = f"the bound on the total cost must be positive and at most {MAX_LOG_MAGNITUDE:g}"
        raise numbers.error(index, f"{cause}, not {quoted(numbers.word(index))}")
    return Decimal(numbers.word(index))


def _function(numbers: Numbers, number: int, variable_count: int, shared: list[int]) -> _Function:
    """Pass over one function. `shared` lists those that are marked for reuse, and may gain this one."""
    what, start = f"function {number}", numbers.position
    signed_arity = numbers.integer(f"the arity of {what}", -MAX_ENTRIES, MAX_ENTRIES)
    arity = abs(signed_arity)
    members = numbers.skip(arity, f"the scope of {what}") + np.arange(arity)
    scope = numbers.whole(members, lambda _: f"a variable of {what}", 0, variable_count - 1)
    default = numbers.skip(1, f"the default cost of {what}")
    if numbers.values[default] == -1 and numbers.left and np.isnan(numbers.values[default + 1]):
        keyword = quoted(numbers.word(default + 1))
        raise numbers.error(default, f"{what} is the keyword function {keyword}, and only tables are read")
    if arity > MAX_ARITY:
        raise numbers.error(start, f"{what} has {arity:,} variables; the limit is {MAX_ARITY}")
    count = numbers.integer(f"the number of tuples of {what}", -len(shared), MAX_ENTRIES)
    first = numbers.skip(max(count, 0) * (arity + 1), f"the tuples of {what}")
    source = shared[-count - 1] if count < 0 else None
    if signed_arity < 0:
        shared.append(number)
    return _Function(start, scope, default, np.arange(first, numbers.position, arity + 1), source)


def _costs(numbers: Numbers, layout: Layout, functions: list[_Function], top: Decimal) -> Floats:
    """All tables, end to end. Of a tuple that is listed twice, the last counts."""
    defaults = np.array([function.default for function in functions], np.int64)
    costs = np.repeat(costs_at(numbers, defaults, top), layout.sizes)
    listed = costs_at(numbers, flattened((f.tuples + len(f.scope) for f in functions), np.int64), top)
    used = 0
    for number, function in enumerate(functions):
        table = layout.table(costs, number)
        if function.source is None:
            count = len(function.tuples)
            places = _places(numbers, function, table.shape, f"a value in a tuple of function {number}")
            table.flat[places] = listed[used : used + count]
            used += count
        elif (source := layout.table(costs, function.source)).shape == table.shape:
            table[...] = source
        else:
            cause = f"function {number} has the shape {table.shape}, but reuses a table of {source.shape}"
            raise numbers.error(function.start, cause)
    return costs


def _places(numbers: Numbers, function: _Function, shape: tuple[int, ...], what: str) -> Ints:
    places = np.zeros(len(function.tuples), np.int64)
    for axis, count in enumerate(shape):
        places = places * count + numbers.whole(function.tuples + axis, lambda _: what, 0, count - 1)
    return places
