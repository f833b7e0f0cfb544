"""toulbar2's cost function networks: JSON in which quotes, commas, colons and the keys are optional."""

import math
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Ints, offsets_of
from messagepassing.errors import InputError, notices, quoted
from messagepassing.formats import costs
from messagepassing.formats.files import line_at
from messagepassing.formats.numbers import Numbers, number
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.objectives import Objective
from messagepassing.validation import MAX_ENTRIES, MAX_LOG_MAGNITUDE, are_entries, first_where, layout_fault

MAX_DEPTH = 20  # of brackets
MAX_NUMBERED = 2**22  # states that get their number as a name, because others have names
_PIECE = re.compile(r'"[^"\n]*"|[][{}"]|[^][{}"]+')
_BOUND = re.compile(r"([<>]) *([-+]?[0-9]{1,99}(?:\.([0-9]{0,30}))?)")
_INDEX = re.compile(r"[0-9]{1,18}")


class _Quoted(str):
    """A word that stood between quotes."""

    __slots__ = ()


class _Group(list["str | _Group"]):
    """What stands between two brackets."""

    def __init__(self, text: str, offset: int) -> None:
        self._text, self._offset = text, offset

    def error(self, cause: str) -> InputError:
        return InputError(f"{line_at(self._text, self._offset)}: {cause}")

    def words(self, what: str) -> list[str]:
        words = [item for item in self if isinstance(item, str)]
        if len(words) < len(self):
            raise self.error(f"{what} must be a flat list")
        return words

    def keyed(self, *keys: str) -> "dict[str, str | _Group] | None":
        """Its items by key, or None if it does not start with a key."""
        if not (self and isinstance(self[0], str) and self[0].lower() in keys):
            return None
        given = [key.lower() if isinstance(key, str) else "[" for key in self[::2]]
        if len(self) % 2 or len(set(given)) < len(given) or not set(given) <= set(keys):
            raise self.error(f"the keys here are {', '.join(keys)}, each at most once and with one value")
        return dict(zip(given, self[1::2], strict=True))


class _Names(NamedTuple):
    """The variables, or the states of one. A word means a name or an index."""

    size: int
    positions: dict[str, int]

    @staticmethod
    def of(names: list[str], place: _Group, what: str) -> "_Names":
        positions = {str(name): position for position, name in enumerate(names)}
        if len(positions) < len(names):
            twice = next(name for position, name in enumerate(names) if positions[name] != position)
            raise place.error(f"two {what} are named {quoted(twice)}")
        return _Names(len(names), positions)

    def find(self, word: str, place: _Group, what: str) -> int:
        index = int(word) if _INDEX.fullmatch(word) and int(word) < self.size else None
        position = self.positions.get(word, index)
        if position is None:
            raise place.error(f"there is no {what} {quoted(word)}")
        if index not in (None, position):
            raise place.error(f"{quoted(word)} is the name of one {what}, and the index of another")
        return position


class _CostFunction(NamedTuple):
    name: str
    place: _Group
    scope: list[int]
    default: str | None
    table: str | _Group  # a word names the function whose table it shares


def parse(text: str, name: str) -> Model:
    problem, variable_list, function_list = _sections(_nested(costs.HASH_COMMENT.sub("", text)))
    sign, bound, bound_step = _bound(problem)
    variables, domains = _variables(variable_list)
    functions = [_function(title, item, function_list, variables) for title, item in _named(function_list)]
    layout = _layout(domains, functions, variable_list)
    entries, step = _entries(layout, functions, domains, sign)
    if step < bound_step:
        notices.warning("%s: costs are read as written; toulbar2 rounds them to the bound's decimals", name)
    step = min(step, bound_step)
    entries = costs.without_hopeless(layout, entries, sign * bound, step)
    if (entry := first_where(np.isfinite(entries) & (np.abs(entries) >= costs.MAX_COST))) is not None:
        raise functions[layout.entry_factors[entry]].place.error(f"a cost here {costs.TOO_LARGE}")
    state_names = None
    if any(domain.positions for domain in domains):
        state_names = tuple(tuple(domain.positions or map(str, range(domain.size))) for domain in domains)
    model = Model(layout, entries, True, tuple(variables.positions), state_names)
    objective = Objective("cost" if sign < 0 else "objective", sign, step)
    return costs.bounded_model(model, objective, sign * bound, name)


def _nested(text: str) -> _Group:
    stack = [_Group(text, 0)]
    for piece in _PIECE.finditer(text):
        if piece[0] in "[{":
            group = _Group(text, piece.start())
            if len(stack) > MAX_DEPTH:
                raise group.error(f"brackets nest more than {MAX_DEPTH} deep")
            stack[-1].append(group)
            stack.append(group)
        elif piece[0] == '"' or (piece[0] in "]}" and len(stack) == 1):
            raise InputError(f"{line_at(text, piece.start())}: this {piece[0]} has no partner")
        elif piece[0] in "]}":
            stack.pop()
        elif piece[0].startswith('"'):
            stack[-1].append(_Quoted(piece[0][1:-1]))
        else:
            stack[-1].extend(piece[0].replace(",", " ").replace(":", " ").split())
    if len(stack) > 1:
        raise stack[-1].error("this bracket is never closed")
    if len(stack[0]) != 1 or not isinstance(stack[0][0], _Group):
        raise stack[0].error("a CFN file is one object, between { and }")
    return stack[0][0]


def _sections(whole: _Group) -> list[_Group]:
    keys = "problem", "variables", "functions"
    fields = whole.keyed(*keys)
    items = list(whole) if fields is None else [fields.get(key) for key in keys]
    sections = [item for item in items if isinstance(item, _Group)]
    if not len(sections) == len(items) == len(keys):
        raise whole.error("it needs a problem, variables and functions, each between brackets")
    return sections


def _bound(problem: _Group) -> tuple[int, Fraction, Fraction]:
    """The sign that turns costs into θ, the bound on their total, and its last decimal place."""
    fields = problem.keyed("name", "mustbe") or dict(zip(("name", "mustbe"), problem, strict=False))
    word = fields.get("mustbe")
    bound = _BOUND.fullmatch(word) if isinstance(word, str) else None
    if not bound:
        raise problem.error("`mustbe` must be < or > and then a decimal, such as <10.0")
    return 1 if bound[1] == ">" else -1, Fraction(bound[2]), Fraction(1, 10 ** len(bound[3] or ""))


def _named(listed: _Group) -> Iterator[tuple[str, str | _Group]]:
    """Its items, each with its name or else its number. A whole number is an item, unless it is quoted."""
    position = count = 0
    while position < len(listed):
        first = listed[position]
        is_name = isinstance(first, str) and (isinstance(first, _Quoted) or not _INDEX.fullmatch(first))
        if is_name and position + 1 < len(listed):
            yield str(first), listed[position + 1]
            position += 2
        else:
            yield str(count), first
            position += 1
        count += 1


def _variables(listed: _Group) -> tuple[_Names, list[_Names]]:
    names, domains = [], []
    for name, domain in _named(listed):
        names.append(name)
        if isinstance(domain, _Group):
            domains.append(_Names.of(domain.words("a domain"), domain, "states"))
        elif _INDEX.fullmatch(domain) and int(domain) <= MAX_ENTRIES:
            domains.append(_Names(int(domain), {}))
        else:
            cause = f"variable {quoted(name)} needs a list of states or their number, not {quoted(domain)}"
            raise listed.error(cause)
    is_named = any(domain.positions for domain in domains)
    if is_named and sum(domain.size for domain in domains if not domain.positions) > MAX_NUMBERED:
        raise listed.error(f"where some states are named, at most {MAX_NUMBERED:,} may be only counted")
    return _Names.of(names, listed, "variables"), domains


def _function(name: str, item: str | _Group, listed: _Group, variables: _Names) -> _CostFunction:
    what = f"function {quoted(name)}"
    if isinstance(item, str):
        raise listed.error(f"{what} must stand between brackets")
    fields = item.keyed("scope", "defaultcost", "costs", "type", "params")
    if fields is None:
        keys = ("scope", "defaultcost", "costs") if len(item) > 2 else ("scope", "costs")
        if len(item) > 2 and isinstance(item[1], str) and math.isnan(number(item[1], log=True)):
            keys = "scope", "type", "params"
        fields = dict(zip(keys, item, strict=True)) if len(item) == len(keys) else {}
    if isinstance(keyword := fields.get("type"), str):
        raise item.error(f"{what} is the keyword function {quoted(keyword)}, and only tables are read")
    scope, default, table = (fields.pop(key, None) for key in ("scope", "defaultcost", "costs"))
    if fields or not isinstance(scope, _Group) or isinstance(default, _Group) or table is None:
        raise item.error(f"{what} needs a scope and costs, and may have a default cost")
    members = [variables.find(word, scope, "variable") for word in scope.words("a scope")]
    return _CostFunction(name, item, members, default, table)


def _layout(domains: list[_Names], functions: list[_CostFunction], place: _Group) -> Layout:
    layout = Layout(
        np.array([domain.size for domain in domains], np.int64),
        offsets_of(np.array([len(function.scope) for function in functions], np.int64)),
        np.array([variable for function in functions for variable in function.scope], np.int64),
    )
    if fault := layout_fault(layout):
        factor, cause = fault
        raise (place if factor is None else functions[factor].place).error(cause)
    return layout


def _entries(
    layout: Layout, functions: list[_CostFunction], domains: list[_Names], sign: int
) -> tuple[Floats, Fraction]:
    """The log-tables end to end, and a step that divides every cost."""
    entries, step = np.empty(layout.entry_count), Fraction(1)
    later: dict[str, Floats] = {}
    for index, (name, place, scope, default, given) in reversed(list(enumerate(functions))):
        table = layout.table(entries, index)
        if isinstance(given, str):
            if given not in later or later[given].shape != table.shape:
                raise place.error(f"no later function of the shape {table.shape} is named {quoted(given)}")
            table[...] = later[given]
        else:
            words = given.words("the costs")
            if default is not None:
                places = _places(words, [domains[variable] for variable in scope], given)
                words = [default, *words[len(scope) :: len(scope) + 1]]
            elif len(words) != table.size:
                raise given.error(f"function {quoted(name)} needs {table.size:,} costs, not {len(words):,}")
            values = _log_potentials(words, sign, given)
            step = min(step, costs.step_of(" ".join(words)))
            if default is None:
                table[...] = values.reshape(table.shape)
            else:
                table[...] = values[0]
                table.flat[places] = values[1:]
        later[name] = table
    return entries, step


def _places(words: list[str], domains: list[_Names], place: _Group) -> Ints:
    """Where in its table each tuple lies."""
    width = len(domains) + 1
    if len(words) % width:
        raise place.error(f"each tuple needs {len(domains)} states and a cost")
    places = np.zeros(len(words) // width, np.int64)
    for axis, domain in enumerate(domains):
        column = words[axis::width]
        states = {word: domain.find(word, place, "state") for word in dict.fromkeys(column)}
        places = places * domain.size + np.array([states[word] for word in column], np.int64)
    if len(np.unique(places)) < len(places):
        raise place.error("a tuple is listed twice")
    return places


def _log_potentials(words: list[str], sign: int, place: _Group) -> Floats:
    """`inf` forbids a tuple in either sense."""
    values = Numbers(" ".join(words), log=True).values
    if len(values) != len(words) or not all(map(str.strip, words)):
        raise place.error("a cost is empty, or holds a space")
    logs = np.where(values == math.inf, -math.inf, sign * values)
    if (k := first_where(~are_entries(logs, log=True))) is not None:
        raise place.error(f"{quoted(words[k])} is not a cost within ±{MAX_LOG_MAGNITUDE:g}, or inf")
    return logs
