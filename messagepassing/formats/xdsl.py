"""GeNIe's XDSL. Each node becomes a factor on (parents…, child), the last varying fastest.

pyAgrum 3.3.1 reads and writes tables in another order: the child varies fastest, then the first parent.
"""

import math
import re
from collections.abc import Iterator
from graphlib import TopologicalSorter
from html import escape

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.errors import notices, quoted
from messagepassing.formats import noisy_max
from messagepassing.formats.declarations import DeclaredNetwork, DeclaredVariable, unsupported_node
from messagepassing.formats.files import error_at
from messagepassing.formats.listings import Listing, spelled_rows
from messagepassing.formats.markup import DECLARATION, UNFIT_IN_TEXT, Element, root_of
from messagepassing.model import Model

_PYAGRUM = "aGrUM 3.3.1"  # as it signs its files; the order of other versions is not known
_FOR_PYAGRUM = f"Polytope, for {_PYAGRUM}"
# Parents must come before children, so two properties of the network keep the model's own order.
_VARIABLE_ORDER, _TABLE_ORDER = "polytope_variables", "polytope_tables"
_UNFIT_IN_NAME = re.compile(r" |^$")


def parse(content: bytes, name: str, pyagrum: bool | None = None) -> Model:
    """`pyagrum` says whether the tables are in that library's order. By default the signature tells."""
    root = root_of(content, "smile")
    if dynamic := root.all("dynamic"):
        raise error_at(dynamic[0].line, "this is a dynamic network: unroll it in GeNIe first")
    network = DeclaredNetwork([_variable(node) for node in _nodes(root, _VARIABLE_ORDER)])
    is_detected = pyagrum is None and _is_signed_by_pyagrum(root)
    for node in _nodes(root, _TABLE_ORDER):
        scope = network.scope(node.attribute("id"), node.words("parents"), node.line)
        if node.tag == "noisymax":
            network.add(noisy_max.factor(node, scope, network))
        elif node.tag == "deterministic":
            network.add((scope, _deterministic_table(node, scope, network)))
        else:
            network.add((scope, _listed_table(node, scope, network, pyagrum or is_detected)))
    model = network.model("table")
    if is_detected:
        notices.warning("%s: read in pyAgrum's order of parents, which is not GeNIe's", name)
    return model


def _nodes(root: Element, order: str) -> list[Element]:
    """In the order that this property gives, if it still lists just these nodes."""
    nodes = root.one("nodes").children
    names = sorted(node.attribute("id") for node in nodes)
    for stored in root.within("properties", "property"):
        if stored.attributes.get("id") == order and sorted(stored.text.split()) == names:
            positions = {name: position for position, name in enumerate(stored.text.split())}
            return sorted(nodes, key=lambda node: positions[node.attribute("id")])
    return nodes


def _variable(node: Element) -> DeclaredVariable:
    name = node.attribute("id")
    if node.tag not in ("cpt", "deterministic", "noisymax"):
        raise unsupported_node(name, "utility" if node.tag == "mau" else node.tag, node.line)
    return DeclaredVariable(name, [state.attribute("id") for state in node.all("state")], node.line)


def _is_signed_by_pyagrum(root: Element) -> bool:
    """Only where some node has two parents, since otherwise the orders agree."""
    if all(len(node.words("parents")) < 2 for node in root.one("nodes").children):
        return False
    for genie in root.within("extensions", "genie"):
        writer = genie.attributes.get("app", "")
        if writer.lower() in (_PYAGRUM.lower(), _FOR_PYAGRUM.lower()):
            return True
        if "agrum" in writer.lower():
            cause = f"{quoted(writer)} wrote it, and may order parents in a way of its own"
            raise error_at(genie.line, f"{cause}: give --format xdsl-pyagrum or xdsl-genie")
    return False


def _listed_table(node: Element, scope: list[int], network: DeclaredNetwork, pyagrum: bool) -> Floats:
    listed = node.one("probabilities")
    if pyagrum:
        return _parents_reversed(network.listed_table([*scope[-2::-1], scope[-1]], listed.text, listed.line))
    return network.listed_table(scope, listed.text, listed.line)


def _parents_reversed(table: Floats) -> Floats:
    return np.moveaxis(table.T, 0, -1)


def _deterministic_table(node: Element, scope: list[int], network: DeclaredNetwork) -> Floats:
    network.reserve(scope, node.line)
    *counts, width = network.shape(scope)
    listed = node.one("resultingstates")
    states = [network.states[scope[-1]].declared(word, listed.line) for word in listed.text.split()]
    if len(states) != math.prod(counts):
        cause = f"needs {math.prod(counts):,} resulting states and has {len(states):,}"
        raise error_at(listed.line, f"{quoted(node.attribute('id'))} {cause}")
    return (np.reshape(states, (*counts, 1)) == np.arange(width)).astype(np.float64)


def spell(model: Model, pyagrum: bool = False) -> Iterator[bytes]:
    listing = Listing.of(model, "GeNIe").respelled(_UNFIT_IN_NAME, UNFIT_IN_TEXT)
    names = [escape(name) for name in listing.names]
    tables = {table.child: table for table in listing.tables}
    yield f'{DECLARATION}<smile version="1.0" id="unknown">\n<properties>\n'.encode()
    for key, order in ((_VARIABLE_ORDER, names), (_TABLE_ORDER, [names[child] for child in tables])):
        yield f'  <property id="{key}">{" ".join(order)}</property>\n'.encode()
    yield b"</properties>\n<nodes>\n"
    for variable in TopologicalSorter({child: tables[child].parents for child in tables}).static_order():
        parents, child, table = tables[variable]
        yield f'  <cpt id="{names[child]}">\n'.encode()
        yield "".join(f'    <state id="{escape(state)}" />\n' for state in listing.states[child]).encode()
        if parents:
            yield f"    <parents>{' '.join(names[parent] for parent in parents)}</parents>\n".encode()
        rows = spelled_rows(_parents_reversed(table) if pyagrum else table)
        yield f"    <probabilities>{' '.join(rows)}</probabilities>\n  </cpt>\n".encode()  # as pgmpy needs
    writer = _FOR_PYAGRUM if pyagrum else "Polytope"
    yield f'</nodes>\n<extensions>\n  <genie version="1.0" app="{writer}" name="unknown" />\n'.encode()
    yield b"</extensions>\n</smile>\n"
