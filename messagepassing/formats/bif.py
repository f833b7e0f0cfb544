"""The Bayesian Interchange Format (Cozman 1998). Each table becomes a factor on (parents…, child)."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, offsets_of
from messagepassing.errors import MAX_QUOTED, InputError, quoted
from messagepassing.formats.files import line_at
from messagepassing.formats.networks import directed_cycle, why_not_bayesian
from messagepassing.formats.numbers import number, why_no_entry
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.validation import MAX_ARITY, MAX_ENTRIES

_QUOTED = r'"[^"\n]*+"'
_PLAIN = rf'(?:{_QUOTED}|[^{{}};"]++)'
_COMMENT = re.compile(rf"({_QUOTED})|(?<![^\s{{}};,()\d])(?://.*|/\*(?s:.*?)(?:\*/|\Z))")
_SPACE = re.compile(r"[\s;]*+")
_HEAD = re.compile(rf"(network|variable|probability)\b({_PLAIN}*+)\{{", re.IGNORECASE)
_PROPERTY = re.compile(rf"property\b(?:{_QUOTED}|[^;])*+;", re.IGNORECASE)
_STATEMENT = re.compile(rf"(?:{_PLAIN}|\{{{_PLAIN}*+\}})++(?=[;}}])")
_TYPE = re.compile(r"type\s++discrete\s*+\[\s*+([0-9]{1,9})\s*+\]\s*+\{(.*)\}", re.IGNORECASE | re.DOTALL)
_ROW = re.compile(r"\((.*)\)([^()]*+)|(table|default)(?![a-z_])(.*)", re.IGNORECASE | re.DOTALL)
_NAME_PART = re.compile(rf'{_QUOTED}|[,|]|[^\s,|"]++')
_BARE_NAME = re.compile(r'(?!/[/*])(?:(?!/[/*])[^\s{}(),;|"])+')


class _Text(NamedTuple):
    text: str
    offset: int


class _Block(NamedTuple):
    kind: str
    head: _Text
    statements: list[_Text]


class _Misread(Exception):
    """Its arguments are an offset in the text, and the cause."""


class _Names:
    """Distinct names, found as written or, where that is unambiguous, in any letter case."""

    def __init__(self, names: Sequence[str], kind: str, offsets: Sequence[int]) -> None:
        self.names, self._kind, self._indices = tuple(names), kind, dict[str, int]()
        for index, (name, offset) in enumerate(zip(names, offsets, strict=True)):
            if "\ufffd" in name:
                raise _Misread(offset, f"the name {quoted(name)} is not UTF-8 text")
            if self._indices.setdefault(name, index) != index:
                raise _Misread(offset, f"the {kind} {quoted(name)} is declared twice")
        counts = Counter(name.casefold() for name in names)
        self._folded = {name.casefold(): k for k, name in enumerate(names) if counts[name.casefold()] == 1}

    def find(self, name: str, offset: int) -> int:
        index = self._indices.get(name, self._folded.get(name.casefold()))
        if index is None:
            raise _Misread(offset, f"no {self._kind} is called {quoted(name)}")
        return index


def parse(text: str, name: str) -> Model:
    text = _COMMENT.sub(lambda match: match[1] or " " + "\n" * match[0].count("\n"), text)
    try:
        return _network(list(_blocks(text)))
    except _Misread as error:
        offset, cause = error.args
        raise InputError(f"{line_at(text, offset)}: {cause}") from None


def _blocks(text: str) -> Iterator[_Block]:
    def skip(position: int) -> int:
        space = _SPACE.match(text, position)
        return space.end() if space else position

    position = skip(0)
    while position < len(text):
        head = _HEAD.match(text, position)
        if not head:
            found = quoted(text[position : position + MAX_QUOTED + 1].split()[0])
            raise _Misread(position, f"expected a network, variable or probability block, not {found}")
        block = _Block(head[1].lower(), _Text(head[2].strip(), position), [])
        position = skip(head.end())
        while not text.startswith("}", position):
            statement = _PROPERTY.match(text, position) or _STATEMENT.match(text, position)
            if not statement:
                raise _Misread(min(position, len(text) - 1), "expected a statement that ends in ';', or '}'")
            if statement.re is _STATEMENT:
                block.statements.append(_Text(statement[0].strip(), position))
            position = skip(statement.end())
        yield block
        position = skip(position + 1)


def _network(blocks: list[_Block]) -> Model:
    if not blocks:
        raise _Misread(0, "the file is empty; a BIF file starts with a network block")
    declared = [block for block in blocks if block.kind == "variable"]
    offsets = [block.head.offset for block in declared]
    variables = _Names([block.head.text.strip('"') for block in declared], "variable", offsets)
    states = [_states(block, name) for block, name in zip(declared, variables.names, strict=True)]
    scopes: dict[int, list[int]] = {}
    tables, room = [np.zeros(0)], MAX_ENTRIES
    for block in (block for block in blocks if block.kind == "probability"):
        scope = _scope(block.head, variables)
        if scopes.setdefault(scope[-1], scope) is not scope:
            raise _Misread(block.head.offset, f"{quoted(variables.names[scope[-1]])} has a second table")
        room -= math.prod(len(states[variable].names) for variable in scope)
        if room < 0:
            raise _Misread(block.head.offset, f"the tables pass the limit of {MAX_ENTRIES:,} entries in all")
        tables.append(_table(block, [states[variable] for variable in scope]).ravel())
    for variable in sorted(set(range(len(declared))) - set(scopes))[:1]:
        raise _Misread(offsets[variable], f"{quoted(variables.names[variable])} has no probability block")
    layout = Layout(
        np.array([len(own.names) for own in states], np.int64),
        offsets_of(np.array([len(scope) for scope in scopes.values()], np.int64)),
        np.fromiter(itertools.chain(*scopes.values()), np.int64),
    )
    model = Model(layout, np.concatenate(tables), False, variables.names, tuple(own.names for own in states))
    if cycle := directed_cycle(model):
        raise _Misread(blocks[-1].head.offset, f"the parents form a cycle: {quoted(cycle)}")
    return model


def _names(text: str, count: int | None = None) -> list[str]:
    """Names between commas, bars or spaces. Where only that gives `count` of them, they may hold spaces."""
    parts = _NAME_PART.findall(text)
    names = [part.strip('"') for part in parts if part not in (",", "|")]
    if count is None or len(names) == count:
        return names
    spaced = [" ".join(name.split()).strip('"') for name in text.split(",")]
    return spaced if len(spaced) == count and all(spaced) else names


def _states(block: _Block, variable: str) -> _Names:
    statement = block.statements[-1] if block.statements else block.head
    match = _TYPE.fullmatch(statement.text) if len(block.statements) == 1 else None
    if not match:
        raise _Misread(statement.offset, f"{quoted(variable)} needs one 'type discrete [ n ] {{ states }};'")
    names = _names(match[2], int(match[1]))
    if len(names) != int(match[1]) or not names:
        raise _Misread(
            statement.offset, f"{quoted(variable)} announces {match[1]} states and names {len(names)}"
        )
    return _Names(names, f"state of {quoted(variable)}", [statement.offset] * len(names))


def _scope(head: _Text, variables: _Names) -> list[int]:
    names = _names(head.text[1:-1]) if head.text.startswith("(") and head.text.endswith(")") else []
    if not names:
        raise _Misread(head.offset, "expected 'probability ( child | parent, … )'")
    child, *parents = (variables.find(name, head.offset) for name in names)
    if len({child, *parents}) < len(names):
        raise _Misread(head.offset, f"the table of {quoted(names[0])} lists a variable twice")
    if len(names) > MAX_ARITY:
        raise _Misread(head.offset, f"a table has {len(names)} variables; the limit is {MAX_ARITY}")
    return [*parents, child]


def _table(block: _Block, states: list[_Names]) -> Floats:
    """Keyed rows override a `table`, in which the child varies slowest, and both override a `default`."""
    *parents, child = states
    shape, width = [len(parent.names) for parent in parents], len(child.names)
    given: dict[str | tuple[int, ...], list[float]] = {}
    for text, offset in block.statements:
        match = _ROW.fullmatch(text)
        if not match:
            raise _Misread(offset, f"expected a row, 'table' or 'default', not {quoted(text.split()[0])}")
        key = match[3].lower() if match[3] else _row_key(match[1], parents, offset)
        if key in given:
            raise _Misread(offset, "this row is given twice")
        count = width * math.prod(shape) if key == "table" else width
        given[key] = _weights(match[4] if match[3] else match[2], count, offset)
    default, whole = given.pop("default", None), given.pop("table", None)
    if default is None and whole is None and len(given) < math.prod(shape):
        missing = next(key for key in itertools.product(*map(range, shape)) if key not in given)
        row = ", ".join(parent.names[state] for parent, state in zip(parents, missing, strict=True))
        raise _Misread(block.head.offset, f"the table {quoted(block.head.text)} lacks the row {quoted(row)}")
    table = np.empty((*shape, width))
    table[...] = (default or 0) if whole is None else np.moveaxis(np.reshape(whole, (width, *shape)), 0, -1)
    for states_of_parents, weights in given.items():
        table[tuple(map(int, states_of_parents))] = weights
    return table


def _row_key(text: str, parents: list[_Names], offset: int) -> tuple[int, ...]:
    names = _names(text, len(parents))
    if len(names) != len(parents):
        raise _Misread(offset, f"the row names {len(names)} states for {len(parents)} parents")
    return tuple(parent.find(name, offset) for parent, name in zip(parents, names, strict=True))


def _weights(text: str, count: int, offset: int) -> list[float]:
    words = text.replace(",", " ").split()
    weights = [number(word) for word in words]
    for word, weight in zip(words, weights, strict=True):
        if not 0 <= weight < math.inf:
            raise _Misread(offset, why_no_entry(word))
    if len(weights) != count:
        raise _Misread(offset, f"the row needs {count:,} weights and has {len(weights):,}")
    return weights


def spell(model: Model) -> Iterator[bytes]:
    if reason := why_not_bayesian(model):
        raise InputError(f"a BIF file holds a Bayesian network, and this is none: {reason}")
    counts = model.cardinalities.tolist()
    names = [_spelled_name(name) for name in model.variable_names or (f"x{v}" for v in range(len(counts)))]
    states = [[_spelled_name(model.state_name(v, s)) for s in range(n)] for v, n in enumerate(counts)]
    yield b"network unknown {\n}\n"
    for name, own in zip(names, states, strict=True):
        yield f"variable {name} {{\n  type discrete [ {len(own)} ] {{ {', '.join(own)} }};\n}}\n".encode()
    for factor in range(model.layout.factor_count):
        *parents, child = model.layout.scope(factor).tolist()
        given = " | " + ", ".join(names[parent] for parent in parents) if parents else ""
        yield f"probability ( {names[child]}{given} ) {{\n".encode()
        rows = model.layout.table(model.entries, factor).reshape(-1, counts[child]).tolist()
        for key, row in zip(itertools.product(*(states[parent] for parent in parents)), rows, strict=True):
            label = f"({', '.join(key)})" if parents else "table"
            yield f"  {label} {', '.join(map(repr, row))};\n".encode()
        yield b"}\n"


def _spelled_name(name: str) -> str:
    if '"' in name or not name.isprintable() or "\ufffd" in name:
        raise InputError(f"a BIF file cannot hold the name {quoted(name)}")
    return name if _BARE_NAME.fullmatch(name) else f'"{name}"'
