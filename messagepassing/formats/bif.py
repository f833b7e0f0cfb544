"""The Bayesian Interchange Format (Cozman 1998). Each table becomes a factor on (parents…, child)."""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.errors import MAX_QUOTED, InputError, notices, quoted
from messagepassing.formats.declarations import DeclaredNames, DeclaredNetwork, DeclaredVariable, weights
from messagepassing.formats.files import error_at, line_at
from messagepassing.formats.listings import Listing, spelled_rows
from messagepassing.model import Model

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

    @property
    def kind(self) -> str:
        return self.head["kind"].lower()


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
    network = DeclaredNetwork([_variable(block) for block in blocks if block.kind == "variable"])
    for block in blocks:
        if block.kind == "probability":
            scope = _scope(block.head, network)
            network.reserve(scope, block.head)
            network.add((scope, _table(block, [network.states[variable] for variable in scope])))
    return network.model("probability block")


def _names(text: str, fits: Callable[[list[str]], bool]) -> list[str]:
    """Names between commas and bars, which may hold spaces or be intervals. Unless that `fits`, words."""
    spaced = [_trimmed(part) for part in _SPACED_NAME.findall(text)]
    if all(spaced) and fits(spaced):
        return spaced
    return [part.strip('"') for part in _NAME_PART.findall(text) if part not in (",", "|")]


def _trimmed(name: str) -> str:
    return name.strip().strip('"') if '"' in name else " ".join(name.split())


def _variable(block: _Block) -> DeclaredVariable:
    variable = _trimmed(block.head["text"])
    statement = block.statements[-1] if block.statements else block.head
    match = _TYPE.fullmatch(statement["text"].strip()) if len(block.statements) == 1 else None
    if not match:
        raise error_at(statement, f"{quoted(variable)} needs one 'type discrete [ n ] {{ states }};'")
    count = int(match[1])
    names = _names(match[2], lambda names: len(names) == count)
    if len(names) != count or not names:
        raise error_at(statement, f"{quoted(variable)} announces {count} states and names {len(names)}")
    return DeclaredVariable(variable, names, block.head)


def _scope(head: _Piece, network: DeclaredNetwork) -> list[int]:
    text = head["text"].strip()
    listed = text[1:-1] if text.startswith("(") and text.endswith(")") else ""
    names = _names(listed, lambda names: None not in map(network.variables.named, names))
    if not names:
        raise error_at(head, "expected 'probability ( child | parent, … )'")
    return network.scope(names[0], names[1:], head)


def _table(block: _Block, states: list[DeclaredNames]) -> Floats:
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
        given[key] = weights(match[4] if match[3] else match[2], count, "the row", statement)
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
    for states_of_parents, entries in given.items():
        table[tuple(map(int, states_of_parents))] = entries
    return table


def _row_key(text: str, parents: list[DeclaredNames], place: _Piece) -> tuple[int, ...]:
    names = _names(text, lambda names: len(names) == len(parents))
    if len(names) != len(parents):
        raise error_at(place, f"the row names {len(names)} states for {len(parents)} parents")
    return tuple(parent.declared(name, place) for parent, name in zip(parents, names, strict=True))


def spell(model: Model) -> Iterator[bytes]:
    listing = Listing.of(model, "BIF")
    names = [_spelled_name(name) for name in listing.names]
    states = [[_spelled_name(name) for name in own] for own in listing.states]
    yield b"network unknown {\n}\n"
    for name, own in zip(names, states, strict=True):
        yield f"variable {name} {{\n  type discrete [ {len(own)} ] {{ {', '.join(own)} }};\n}}\n".encode()
    for parents, child, table in listing.tables:
        given = " | " + ", ".join(names[parent] for parent in parents) if parents else ""
        yield f"probability ( {names[child]}{given} ) {{\n".encode()
        keys = itertools.product(*(states[parent] for parent in parents))
        for key, row in zip(keys, spelled_rows(table, ", "), strict=True):
            label = f"({', '.join(key)})" if parents else "table"
            yield f"  {label} {row};\n".encode()
        yield b"}\n"


def _spelled_name(name: str) -> str:
    if '"' in name or not name.isprintable() or "\ufffd" in name:
        raise InputError(f"a BIF file cannot hold the name {quoted(name)}")
    return name if _BARE_NAME.fullmatch(name) else f'"{name}"'
