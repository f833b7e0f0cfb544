"""XMLBIF 0.3. Each definition becomes a factor on (given…, for), the last varying fastest."""

from collections.abc import Iterator
from html import escape

from messagepassing.formats.declarations import DeclaredNetwork, DeclaredVariable, unsupported_node
from messagepassing.formats.listings import Listing, spelled_rows
from messagepassing.formats.markup import DECLARATION, UNFIT_IN_TEXT, Element, root_of
from messagepassing.model import Model


def parse(content: bytes, _name: str) -> Model:
    body = root_of(content, "bif").one("network")
    network = DeclaredNetwork([_variable(element) for element in body.all("variable")])
    for definition in body.all("definition"):
        parents = [given.text for given in definition.all("given")]
        scope = network.scope(definition.one("for").text, parents, definition.line)
        table = definition.one("table")
        network.add((scope, network.listed_table(scope, table.text, table.line)))
    return network.model("<definition>")


def _variable(element: Element) -> DeclaredVariable:
    name = element.one("name").text
    kind = element.attributes.get("type", "nature").strip().lower()
    if kind not in ("nature", "chance", "discrete"):
        raise unsupported_node(name, kind, element.line)
    return DeclaredVariable(name, [outcome.text for outcome in element.all("outcome")], element.line)


def spell(model: Model) -> Iterator[bytes]:
    listing = Listing.of(model, "XMLBIF").respelled(UNFIT_IN_TEXT, UNFIT_IN_TEXT)
    names = [escape(name) for name in listing.names]
    yield f'{DECLARATION}<BIF VERSION="0.3">\n<NETWORK>\n<NAME>unknown</NAME>\n'.encode()
    for name, states in zip(names, listing.states, strict=True):
        outcomes = "".join(f"  <OUTCOME>{escape(state)}</OUTCOME>\n" for state in states)
        yield f'<VARIABLE TYPE="nature">\n  <NAME>{name}</NAME>\n{outcomes}</VARIABLE>\n'.encode()
    for parents, child, table in listing.tables:
        given = "".join(f"  <GIVEN>{names[parent]}</GIVEN>\n" for parent in parents)
        yield f"<DEFINITION>\n  <FOR>{names[child]}</FOR>\n{given}  <TABLE>\n".encode()
        yield from (f"    {row}\n".encode() for row in spelled_rows(table))
        yield b"  </TABLE>\n</DEFINITION>\n"
    yield b"</NETWORK>\n</BIF>\n"
