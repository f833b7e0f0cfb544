"""The Bayesian Interchange Format (Cozman 1998). Each table becomes a factor on (parents…, child)."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, offsets_of
from messagepassing.errors import MAX_QUOTED, InputError, notices, quoted
from messagepassing.formats.files import line_at
from messagepassing.formats.networks import directed_cycle, why_not_bayesian
from messagepassing.formats.numbers import number, why_no_entry
from messagepassing.labels import Labels
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.validation import MAX_ARITY, MAX_ENTRIES

_QUOTED = r'"[^"\n]*+"'
_PLAIN = rf'(?:{_QUOTED}|[^{{}};"]++)'
_COMMENT = re.compile(rf"({_QUOTED})|(?<![^\s{{}};,()\d])(?://.*|/\*(?s:.*?)(?:\*/|\Z))")
_SPACE = re.compile(r"[\s;]*+")
_ONE_LINE = rf'(?:{_QUOTED}|[^{{}};"\n]++)*+'
_HEAD = re.compile(  # only the list of a table's variables may run over several lines
    rf"(probability(?=\s*+\()|(?:network|variable|probability)\b(?=\s*+{_ONE_LINE}\s*+\{{))({_PLAIN}*+)\{{",
    re.IGNORECASE,
)
_PROSE = re.compile(r"[^{}\n]++$", re.MULTILINE)
_PROPERTY = re.compile(rf"property\b(?:{_QUOTED}|[^;])*+;", re.IGNORECASE)
_STATEMENT = re.compile(rf"(?:{_PLAIN}|\{{{_PLAIN}*+\}})++(?=[;}}])")
_TYPE = re.compile(r"type\s++discrete\s*+\[\s*+([0-9]{1,9})\s*+\]\s*+\{(.*)\}", re.IGNORECASE | re.DOTALL)
_ROW = re.compile(r"\((.*)\)([^()]*+)|(table|default)(?![a-z_])(.*)", re.IGNORECASE | re.DOTALL)
_NAME_PART = re.compile(rf'{_QUOTED}|[,|]|[^\s,|"]++')
_SPACED_NAME = re.compile(rf"(?:{_QUOTED}|[(\[][^,()\[\]]*+,[^,()\[\]]*+[)\]]|[^,|])++")  # may hold (0, 1]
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


class _Names(Labels):
    """The distinct names that a file declares."""

    def __init__(self, names: Sequence[str], kind: str, offsets: Sequence[int]) -> None:
        super().__init__(names, len(names))
        self._kind = kind
        seen = set()
        for name, offset in zip(names, offsets, strict=True):
            if "\ufffd" in name:
                raise _Misread(offset, f"the name {quoted(name)} is not UTF-8 text")
            if name in seen:
                raise _Misread(offset, f"the {kind} {quoted(name)} is declared twice")
            seen.add(name)

    def declared(self, name: str, offset: int) -> int:
        index = self.named(name)
        if index is None:
            raise _Misread(offset, f"no {self._kind} is called {quoted(name)}")
        return index


def parse(text: str, name: str) -> Model:
    text = _COMMENT.sub(lambda match: match[1] or " " + "\n" * match[0].count("\n"), text)
    try:
        blocks, prose = _blocks(text)
        model = _network(blocks)
    except _Misread as error:
        offset, cause = error.args
        raise InputError(f"{line_at(text, offset)}: {cause}") from None
    if prose:
        place = line_at(text, prose[0].offset)
        notices.warning(
            "%s: %s: ignored text outside the blocks, from %s", name, place, quoted(prose[0].text)
        )
    return model


def _blocks(text: str) -> tuple[list[_Block], list[_Text]]:
    """The blocks, and the lines of other text between them."""

    def skip(position: int) -> int:
        space = _SPACE.match(text, position)
        return space.end() if space else position

    blocks, prose = [], []
    position = skip(0)
    while position < len(text):
        head = _HEAD.match(text, position)
        if not head:
            line = _PROSE.match(text, position)
            if not line or text.startswith("{", skip(line.end())):
                found = quoted(text[position : position + MAX_QUOTED + 1].split()[0])
                raise _Misread(position, f"expected a network, variable or probability block, not {found}")
            prose.append(_Text(line[0], position))
            position = skip(line.end())
            continue
        block = _Block(head[1].lower(), _Text(head[2].strip(), position), [])
        position = skip(head.end())
        while not text.startswith("}", position):
            statement = _PROPERTY.match(text, position) or _STATEMENT.match(text, position)
            if not statement:
                raise _Misread(min(position, len(text) - 1), "expected a statement that ends in ';', or '}'")
            if statement.re is _STATEMENT:
                block.statements.append(_Text(statement[0].strip(), position))
            position = skip(statement.end())
        blocks.append(block)
        position = skip(position + 1)
    return blocks, prose


def _network(blocks: list[_Block]) -> Model:
    if not blocks:
        raise _Misread(0, "the file is empty, or holds no block; a BIF file starts with a network block")
    declared = [block for block in blocks if block.kind == "variable"]
    offsets = [block.head.offset for block in declared]
    variables = _Names([_trimmed(block.head.text) for block in declared], "variable", offsets)
    states = [_states(block, name) for block, name in zip(declared, variables.names, strict=True)]
    scopes: dict[int, list[int]] = {}
    tables = [np.zeros(0)]
    room = MAX_ENTRIES
    for block in blocks:
        if block.kind != "probability":
            continue
        scope = _scope(block.head, variables)
        if scopes.setdefault(scope[-1], scope) is not scope:
            raise _Misread(block.head.offset, f"{quoted(variables.names[scope[-1]])} has a second table")
        room -= math.prod(len(states[variable].names) for variable in scope)
        if room < 0:
            raise _Misread(block.head.offset, f"the tables pass the limit of {MAX_ENTRIES:,} entries in all")
        tables.append(_table(block, [states[variable] for variable in scope]).ravel())
    for variable, name in enumerate(variables.names):
        if variable not in scopes:
            raise _Misread(offsets[variable], f"{quoted(name)} has no probability block")
    layout = Layout(
        np.array([len(own.names) for own in states], np.int64),
        offsets_of(np.array([len(scope) for scope in scopes.values()], np.int64)),
        np.fromiter(itertools.chain(*scopes.values()), np.int64),
    )
    state_names = tuple(tuple(own.names) for own in states)
    model = Model(layout, np.concatenate(tables), False, tuple(variables.names), state_names)
    if cycle := directed_cycle(model):
        raise _Misread(blocks[-1].head.offset, f"the parents form a cycle: {quoted(cycle)}")
    return model


def _names(text: str, fits: Callable[[list[str]], bool]) -> list[str]:
    """Names between commas and bars, which may hold spaces or be intervals. Unless that `fits`, words."""
    spaced = [_trimmed(part) for part in _SPACED_NAME.findall(text)]
    if all(spaced) and fits(spaced):
        return spaced
    return [part.strip('"') for part in _NAME_PART.findall(text) if part not in (",", "|")]


def _trimmed(name: str) -> str:
    return name.strip().strip('"') if '"' in name else " ".join(name.split())


def _states(block: _Block, variable: str) -> _Names:
    statement = block.statements[-1] if block.statements else block.head
    match = _TYPE.fullmatch(statement.text) if len(block.statements) == 1 else None
    if not match:
        raise _Misread(statement.offset, f"{quoted(variable)} needs one 'type discrete [ n ] {{ states }};'")
    count = int(match[1])
    names = _names(match[2], lambda names: len(names) == count)
    if len(names) != count or not names:
        raise _Misread(
            statement.offset, f"{quoted(variable)} announces {count} states and names {len(names)}"
        )
    return _Names(names, f"state of {quoted(variable)}", [statement.offset] * len(names))


def _scope(head: _Text, variables: _Names) -> list[int]:
    listed = head.text[1:-1] if head.text.startswith("(") and head.text.endswith(")") else ""
    names = _names(listed, lambda names: None not in map(variables.named, names))
    if not names:
        raise _Misread(head.offset, "expected 'probability ( child | parent, … )'")
    child, *parents = (variables.declared(name, head.offset) for name in names)
    if len({child, *parents}) < len(names):
        raise _Misread(head.offset, f"the table of {quoted(names[0])} lists a variable twice")
    if len(names) > MAX_ARITY:
        raise _Misread(head.offset, f"a table has {len(names)} variables; the limit is {MAX_ARITY}")
    return [*parents, child]


def _table(block: _Block, states: list[_Names]) -> Floats:
    """Keyed rows override a `table`, in which the child varies slowest, and both override a `default`."""
    *parents, child = states
    shape = [parent.count for parent in parents]
    width = child.count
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
    if whole is None:
        table = np.full((*shape, width), default or 0.0)
    else:
        table = np.moveaxis(np.reshape(whole, (width, *shape)), 0, -1)
    for states_of_parents, weights in given.items():
        table[tuple(map(int, states_of_parents))] = weights
    return table


def _row_key(text: str, parents: list[_Names], offset: int) -> tuple[int, ...]:
    names = _names(text, lambda names: len(names) == len(parents))
    if len(names) != len(parents):
        raise _Misread(offset, f"the row names {len(names)} states for {len(parents)} parents")
    return tuple(parent.declared(name, offset) for parent, name in zip(parents, names, strict=True))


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
