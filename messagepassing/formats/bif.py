"""The Bayesian Interchange Format (Cozman 1998). Each table becomes a factor on (parents…, child)."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.errors import MAX_QUOTED, InputError, notices, quoted
from messagepassing.formats.files import error_at, line_at
from messagepassing.formats.networks import directed_cycle, why_not_bayesian
from messagepassing.formats.numbers import number, why_no_entry
from messagepassing.labels import Labels
from messagepassing.model import Model
from messagepassing.validation import MAX_ARITY, MAX_ENTRIES

_QUOTED = r'"[^"\n]*+"'
_PLAIN = rf'(?:{_QUOTED}|[^{{}};"]++)'
_COMMENT = re.compile(rf"({_QUOTED})|(?<![^\s{{}};,()\d])(?://.*|/\*(?s:.*?)(?:\*/|\Z))")
_GAP = r"[\s;]*+"
_WORD = re.compile(rf"[^\s;]\S{{0,{MAX_QUOTED}}}")
_ONE_LINE = rf'(?:{_QUOTED}|[^{{}};"\n]++)*+'  # only the list of a table's variables may run over several
_KIND = rf"probability(?=\s*+\()|(?:network|variable|probability)\b(?=\s*+{_ONE_LINE}\s*+\{{)"
_HEAD = re.compile(rf"(?P<kind>{_KIND})(?P<text>{_PLAIN}*+)\{{{_GAP}", re.IGNORECASE)
_PROSE = re.compile(rf"[^{{}}\n]++$(?!{_GAP}\{{)", re.MULTILINE)
_PROPERTY = rf"(?i:property)\b(?:{_QUOTED}|[^;])*+;"
_STATEMENT = re.compile(rf"(?:{_PROPERTY}|(?P<text>(?:{_PLAIN}|\{{{_PLAIN}*+\}})++)(?=[;}}])){_GAP}")
_TYPE = re.compile(r"type\s++discrete\s*+\[\s*+([0-9]{1,9})\s*+\]\s*+\{(.*)\}", re.IGNORECASE | re.DOTALL)
_ROW = re.compile(r"\((.*)\)([^()]*+)|(table|default)(?![a-z_])(.*)", re.IGNORECASE | re.DOTALL)
_NAME_PART = re.compile(rf'{_QUOTED}|[,|]|[^\s,|"]++')
_SPACED_NAME = re.compile(rf"(?:{_QUOTED}|[(\[][^,()\[\]]*+,[^,()\[\]]*+[)\]]|[^,|])++")  # may hold (0, 1]
_BARE_NAME = re.compile(r'(?!/[/*])(?:(?!/[/*])[^\s{}(),;|"])+')

_Piece = re.Match[str]  # a block's head or a statement, which knows its place in the file


class _Block(NamedTuple):
    head: _Piece
    statements: list[_Piece]


class _Names(Labels):
    """The distinct names that a file declares."""

    def __init__(self, names: Sequence[str], kind: str, places: Sequence[_Piece]) -> None:
        super().__init__(names, len(names))
        self._kind = kind
        seen = set()
        for name, place in zip(names, places, strict=True):
            if "\ufffd" in name:
                raise error_at(place, f"the name {quoted(name)} is not UTF-8 text")
            if name in seen:
                raise error_at(place, f"the {kind} {quoted(name)} is declared twice")
            seen.add(name)

    def declared(self, name: str, place: _Piece) -> int:
        index = self.named(name)
        if index is None:
            raise error_at(place, f"no {self._kind} is called {quoted(name)}")
        return index


def parse(text: str, name: str) -> Model:
    text = _COMMENT.sub(lambda match: match[1] or " " + "\n" * match[0].count("\n"), text)
    blocks, prose = _blocks(text)
    model = _network(blocks)
    if prose:
        place = line_at(text, prose[0].start())
        notices.warning("%s: %s: ignored text outside the blocks, from %s", name, place, quoted(prose[0][0]))
    return model


def _blocks(text: str) -> tuple[list[_Block], list[_Piece]]:
    """The blocks, and the lines of other text between them."""
    blocks, prose = [], []
    position = 0
    while word := _WORD.search(text, position):
        if head := _HEAD.match(text, word.start()):
            statements = []
            position = head.end()
            while statement := _STATEMENT.match(text, position):
                if statement["text"]:  # and not a property
                    statements.append(statement)
                position = statement.end()
            if not text.startswith("}", position):
                place = _WORD.match(text, position) or head
                raise error_at(place, "expected a statement that ends in ';', or '}'")
            blocks.append(_Block(head, statements))
            position += 1
        elif line := _PROSE.match(text, word.start()):
            prose.append(line)
            position = line.end()
        else:
            raise error_at(word, f"expected a network, variable or probability block, not {quoted(word[0])}")
    return blocks, prose


def _network(blocks: list[_Block]) -> Model:
    if not blocks:
        raise InputError("line 1: the file is empty, or holds no block; BIF starts with a network block")
    declared = [block for block in blocks if block.head["kind"].lower() == "variable"]
    heads = [block.head for block in declared]
    variables = _Names([_trimmed(head["text"]) for head in heads], "variable", heads)
    states = [_states(block, name) for block, name in zip(declared, variables.names, strict=True)]
    factors: dict[int, tuple[list[int], Floats]] = {}  # by child
    room = MAX_ENTRIES
    for block in blocks:
        if block.head["kind"].lower() != "probability":
            continue
        scope = _scope(block.head, variables)
        if scope[-1] in factors:
            raise error_at(block.head, f"{quoted(variables.names[scope[-1]])} has a second table")
        room -= math.prod(states[variable].count for variable in scope)
        if room < 0:
            raise error_at(block.head, f"the tables pass the limit of {MAX_ENTRIES:,} entries in all")
        factors[scope[-1]] = scope, _table(block, [states[variable] for variable in scope])
    for variable, name in enumerate(variables.names):
        if variable not in factors:
            raise error_at(heads[variable], f"{quoted(name)} has no probability block")
    counts, names = [own.count for own in states], [own.names for own in states]
    model = Model.from_tables(counts, factors.values(), variable_names=variables.names, state_names=names)
    if cycle := directed_cycle(model):
        raise error_at(blocks[-1].head, f"the parents form a cycle: {quoted(cycle)}")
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
    match = _TYPE.fullmatch(statement["text"].strip()) if len(block.statements) == 1 else None
    if not match:
        raise error_at(statement, f"{quoted(variable)} needs one 'type discrete [ n ] {{ states }};'")
    count = int(match[1])
    names = _names(match[2], lambda names: len(names) == count)
    if len(names) != count or not names:
        raise error_at(statement, f"{quoted(variable)} announces {count} states and names {len(names)}")
    return _Names(names, f"state of {quoted(variable)}", [statement] * len(names))


def _scope(head: _Piece, variables: _Names) -> list[int]:
    text = head["text"].strip()
    listed = text[1:-1] if text.startswith("(") and text.endswith(")") else ""
    names = _names(listed, lambda names: None not in map(variables.named, names))
    if not names:
        raise error_at(head, "expected 'probability ( child | parent, … )'")
    child, *parents = (variables.declared(name, head) for name in names)
    if len({child, *parents}) < len(names):
        raise error_at(head, f"the table of {quoted(names[0])} lists a variable twice")
    if len(names) > MAX_ARITY:
        raise error_at(head, f"a table has {len(names)} variables; the limit is {MAX_ARITY}")
    return [*parents, child]


def _table(block: _Block, states: list[_Names]) -> Floats:
    """Keyed rows override a `table`, in which the child varies slowest, and both override a `default`."""
    *parents, child = states
    shape = [parent.count for parent in parents]
    width = child.count
    given: dict[str | tuple[int, ...], list[float]] = {}
    for statement in block.statements:
        text = statement["text"].strip()
        match = _ROW.fullmatch(text)
        if not match:
            raise error_at(statement, f"expected a row, 'table' or 'default', not {quoted(text.split()[0])}")
        key = match[3].lower() if match[3] else _row_key(match[1], parents, statement)
        if key in given:
            raise error_at(statement, "this row is given twice")
        count = width * math.prod(shape) if key == "table" else width
        given[key] = _weights(match[4] if match[3] else match[2], count, statement)
    default, whole = given.pop("default", None), given.pop("table", None)
    if default is None and whole is None and len(given) < math.prod(shape):
        missing = next(key for key in itertools.product(*map(range, shape)) if key not in given)
        row = ", ".join(parent.names[state] for parent, state in zip(parents, missing, strict=True))
        title = quoted(block.head["text"].strip())
        raise error_at(block.head, f"the table {title} lacks the row {quoted(row)}")
    if whole is None:
        table = np.full((*shape, width), default or 0.0)
    else:
        table = np.moveaxis(np.reshape(whole, (width, *shape)), 0, -1)
    for states_of_parents, weights in given.items():
        table[tuple(map(int, states_of_parents))] = weights
    return table


def _row_key(text: str, parents: list[_Names], place: _Piece) -> tuple[int, ...]:
    names = _names(text, lambda names: len(names) == len(parents))
    if len(names) != len(parents):
        raise error_at(place, f"the row names {len(names)} states for {len(parents)} parents")
    return tuple(parent.declared(name, place) for parent, name in zip(parents, names, strict=True))


def _weights(text: str, count: int, place: _Piece) -> list[float]:
    words = text.replace(",", " ").split()
    weights = [number(word) for word in words]
    for word, weight in zip(words, weights, strict=True):
        if not 0 <= weight < math.inf:
            raise error_at(place, why_no_entry(word))
    if len(weights) != count:
        raise error_at(place, f"the row needs {count:,} weights and has {len(weights):,}")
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
