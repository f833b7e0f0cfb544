"""Hugin's NET language. Each potential becomes a factor on (parents…, child), the last varying fastest."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from messagepassing.arrays import Floats
from messagepassing.errors import MAX_QUOTED, InputError, notices, quoted
from messagepassing.formats.declarations import DeclaredNetwork, DeclaredVariable, unsupported_node
from messagepassing.formats.files import error_at, line_at
from messagepassing.formats.listings import Listing, spelled_rows
from messagepassing.model import Model

_QUOTED = r'"(?:[^"\\\n]++|\\.)*+"'
_COMMENT = re.compile(rf'({_QUOTED}|".*+)|%.*+')
_WORD = re.compile(rf"[\s;]*+(\S{{1,{MAX_QUOTED}}})")
_CLASS = re.compile(r"\s*+class\s++\w++\s*+\{(?P<body>.*)\}\s*+", re.IGNORECASE | re.DOTALL)
_KIND = r"(?:(?:discrete|continuous)\s++)?(?:node|decision|utility|function)|net|potential|instance"
_HEAD = re.compile(rf'(?P<kind>{_KIND})\b(?P<text>(?:[^{{}};"()=]++|\([^{{}}()]*+\))*+)\{{', re.IGNORECASE)
# pyAgrum leaves states unquoted, as in ([0;1[ [1;2]), and pgmpy copies any property, as in a{x|y}.
_VALUE = rf'(?:{_QUOTED}|\([^"(){{}}]*+\)|\{{[^"{{}};]*+\}}|[^"(){{}};]++|[()])*+'
_ATTRIBUTE = re.compile(rf"(?P<key>\w++)\s*+=(?P<value>{_VALUE})(?:;|(?=\}}))")
_FAMILY = re.compile(r"\(\s*+(?P<child>[^\s|(),]++)\s*+(?:\|(?P<parents>[^|()]*+))?\)")
_ITEM = re.compile(rf'{_QUOTED}|[^\s,"]++')
_ESCAPE = re.compile(r'\\(["\\])')
_KEYWORDS = (
    "net|node|potential|data|experience|states|name|"
    "class|instance|discrete|continuous|decision|utility|function"
)
_UNFIT_IN_NAME = re.compile(rf"\W|^(?=\d|$|(?:{_KEYWORDS})$)", re.ASCII)
_UNFIT_IN_STATE = re.compile(r'["\\]|^$')

_Piece = re.Match[str]  # a block's head or an attribute, which knows its place in the file


class _Section(NamedTuple):
    head: _Piece
    attributes: dict[str, _Piece]

    @property
    def kind(self) -> str:
        return " ".join(self.head["kind"].lower().split()).removeprefix("discrete ")

    @property
    def title(self) -> str:
        return " ".join(self.head["text"].split())


def parse(text: str, name: str) -> Model:
    sections = _sections(_COMMENT.sub(lambda match: match[1] or "", text))
    if not sections:
        raise InputError("line 1: the file is empty; a Hugin file starts with 'net { }'")
    nodes = [section for section in sections if section.kind not in ("net", "potential")]
    network = DeclaredNetwork([_variable(node) for node in nodes])
    potentials = [section for section in sections if section.kind == "potential"]
    for potential in potentials:
        network.add(_factor(potential, network))
    model = network.model("potential")
    if any("model_data" in potential.attributes for potential in potentials):
        notices.warning("%s: expressions in model_data are ignored, and the saved tables are read", name)
    return model


def _sections(text: str) -> list[_Section]:
    """The blocks of a net, or of one class, whose own attributes stand between them."""
    wrapper = _CLASS.fullmatch(text)
    position, end = wrapper.span("body") if wrapper else (0, len(text))
    sections = []
    while word := _WORD.match(text, position, end):
        if head := _HEAD.match(text, word.start(1), end):
            attributes, position = _attributes(text, head.end())
            sections.append(_Section(head, attributes))
        elif wrapper and (attribute := _ATTRIBUTE.match(text, word.start(1), end)):
            position = attribute.end()
        else:
            raise _unexpected(word, "a net, node or potential block")
    return sections


def _attributes(text: str, start: int) -> tuple[dict[str, _Piece], int]:
    """Those of the block whose body starts here, and the position after its closing brace."""
    attributes: dict[str, _Piece] = {}
    position = start
    while word := _WORD.match(text, position):
        if word[1].startswith("}"):
            return attributes, word.start(1) + 1
        attribute = _ATTRIBUTE.match(text, word.start(1))
        if not attribute:
            raise _unexpected(word, "'name = value;' or '}'")
        key = attribute["key"].lower()
        if key in attributes and key in ("states", "data"):
            raise error_at(attribute, f"'{key}' is given twice")
        attributes[key] = attribute
        position = attribute.end()
    raise InputError(f"{line_at(text, start)}: the file ends before this block's '}}'")


def _unexpected(word: _Piece, expected: str) -> InputError:
    return InputError(f"{line_at(word.string, word.start(1))}: expected {expected}, not {quoted(word[1])}")


def _variable(node: _Section) -> DeclaredVariable:
    if node.kind != "node":
        raise unsupported_node(node.title, node.kind.removesuffix(" node"), node.head)
    if len(node.title.split()) != 1:
        raise error_at(node.head, f"a node needs a name of one word, not {quoted(node.title)}")
    states = _items(node, "states")
    if not any(states):  # Hugin leaves numbers and intervals without labels
        values = _items(node, "state_values")
        if len(values) == len(states):
            states = values
        elif len(values) == len(states) + 1:
            states = [f"{low} - {high}" for low, high in itertools.pairwise(values)]
        else:
            states = [str(state) for state in range(len(states))]
    return DeclaredVariable(node.title, states, node.head)


def _items(node: _Section, key: str) -> list[str]:
    if key not in node.attributes:
        return []
    value = node.attributes[key]["value"].strip()
    items = _ITEM.findall(value[1:-1])
    if value[:1] + value[-1:] != "()" or any(item[0] != '"' and "(" in item for item in items):
        raise error_at(node.attributes[key], f"expected '{key} = ( … );'")
    return [_ESCAPE.sub(r"\1", item[1:-1]) if item[0] == '"' else item for item in items]


def _factor(potential: _Section, network: DeclaredNetwork) -> tuple[list[int], Floats]:
    family = _FAMILY.fullmatch(potential.title)
    if not family:
        raise error_at(potential.head, "expected 'potential ( child | parent … )', with one child")
    parents = (family["parents"] or "").replace(",", " ").split()
    scope = network.scope(family["child"], parents, potential.head)
    data = potential.attributes.get("data")
    if not data:
        cause = f"the potential of {quoted(family['child'])} has no data: save the network with its tables"
        raise error_at(potential.head, cause)
    return scope, network.listed_table(scope, data["value"].replace("(", " ").replace(")", " "), data)


def spell(model: Model) -> Iterator[bytes]:
    listing = Listing.of(model, "Hugin").respelled(_UNFIT_IN_NAME, _UNFIT_IN_STATE)
    names = listing.names
    yield b"net\n{\n}\n"
    for name, states in zip(names, listing.states, strict=True):
        labels = " ".join(f'"{state}"' for state in states)
        yield f"node {name}\n{{\n  states = ({labels});\n}}\n".encode()
    for parents, child, table in listing.tables:
        given = " | " + " ".join(names[parent] for parent in parents) if parents else ""
        given = given.replace("node ", "node\n")  # pgmpy takes 'lymph_node x' to declare x
        yield f"potential ({names[child]}{given})\n{{\n  data =".encode()
        yield from _nested_rows(table)
        yield b";\n}\n"


def _nested_rows(table: Floats) -> Iterator[bytes]:
    """A line for each row, within a pair of brackets for each axis."""
    spans = [math.prod(table.shape[axis:-1]) for axis in range(table.ndim)]  # the rows that a pair holds
    for index, row in enumerate(spelled_rows(table)):
        opening = "(" * sum(index % span == 0 for span in spans)
        closing = ")" * sum((index + 1) % span == 0 for span in spans)
        yield f"\n    {opening:>{table.ndim}}{row}{closing}".encode()
