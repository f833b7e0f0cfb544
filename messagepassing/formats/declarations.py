"""What BIF, Hugin, XMLBIF and GeNIe files share: named variables, each with a table on (parents…, child)."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.errors import InputError, quoted
from messagepassing.factors import NoisyOr
from messagepassing.formats.files import Place, error_at
from messagepassing.formats.networks import directed_cycle
from messagepassing.formats.numbers import number, why_no_entry
from messagepassing.labels import Labels
from messagepassing.model import Model
from messagepassing.validation import MAX_ARITY, MAX_ENTRIES


class DeclaredVariable(NamedTuple):
    name: str
    states: Sequence[str]
    place: Place


class DeclaredNames(Labels):
    """The distinct names that a file declares."""

    def __init__(self, names: Sequence[str], kind: str, places: Sequence[Place]) -> None:
        super().__init__(names, len(names))
        self._kind = kind
        seen = set()
        for name, place in zip(names, places, strict=True):
            if "\ufffd" in name:
                raise error_at(place, f"the name {quoted(name)} is not UTF-8 text")
            if name in seen:
                raise error_at(place, f"the {kind} {quoted(name)} is declared twice")
            seen.add(name)

    def declared(self, name: str, place: Place) -> int:
        index = self.named(name)
        if index is None:
            raise error_at(place, f"no {self._kind} is called {quoted(name)}")
        return index


class DeclaredNetwork:
    """A network as it is read: first all its variables, then a factor for each."""

    def __init__(self, variables: Sequence[DeclaredVariable]) -> None:
        self._places = [variable.place for variable in variables]
        self.variables = DeclaredNames([variable.name for variable in variables], "variable", self._places)
        self.states = []
        for name, states, place in variables:
            if not states:
                raise error_at(place, f"{quoted(name)} has no states")
            self.states.append(DeclaredNames(states, f"state of {quoted(name)}", [place] * len(states)))
        self._scopes: dict[int, list[int]] = {}  # by child
        self._factors: list[tuple[list[int], Floats] | NoisyOr] = []
        self._room = MAX_ENTRIES

    def scope(self, child: str, parents: Sequence[str], place: Place) -> list[int]:
        """Declare a variable's parents, which may be done once."""
        scope = [self.variables.declared(name, place) for name in (*parents, child)]
        if len(set(scope)) < len(scope):
            raise error_at(place, f"the table of {quoted(child)} lists a variable twice")
        if scope[-1] in self._scopes:
            raise error_at(place, f"{quoted(child)} has a second table")
        self._scopes[scope[-1]] = scope
        return scope

    def shape(self, scope: Sequence[int]) -> list[int]:
        return [self.states[variable].count for variable in scope]

    def reserve(self, scope: Sequence[int], place: Place) -> int:
        """Count a table against the limits, before it is allocated, and give its number of entries."""
        if len(scope) > MAX_ARITY:
            raise error_at(place, f"a table has {len(scope)} variables; the limit is {MAX_ARITY}")
        size = math.prod(self.shape(scope))
        self._room -= size
        if self._room < 0:
            raise error_at(place, f"the tables pass the limit of {MAX_ENTRIES:,} entries in all")
        return size

    def add(self, factor: tuple[list[int], Floats] | NoisyOr) -> None:
        self._factors.append(factor)

    def listed_table(self, scope: Sequence[int], text: str, place: Place) -> Floats:
        """The table whose entries the text lists, with the scope's last variable varying fastest."""
        what = f"the table of {quoted(self.variables.names[scope[-1]])}"
        return np.reshape(weights(text, self.reserve(scope, place), what, place), self.shape(scope))

    def model(self, table_word: str) -> Model:
        """`table_word` is what the format calls the part that gives a table."""
        names = self.variables.names
        for variable, name in enumerate(names):
            if variable not in self._scopes:
                raise error_at(self._places[variable], f"{quoted(name)} has no {table_word}")
        if cycle := directed_cycle(self._scopes.values()):
            spelled = " → ".join(names[variable] for variable in cycle)
            raise error_at(self._places[cycle[0]], f"the parents form a cycle: {quoted(spelled)}")
        counts, states = [own.count for own in self.states], [own.names for own in self.states]
        return Model.from_tables(counts, self._factors, variable_names=names, state_names=states)


def unsupported_node(name: str, kind: str, place: Place) -> InputError:
    return error_at(place, f"{quoted(name)} is a node of the kind {quoted(kind)}, which a model cannot hold")


def weights(text: str, count: int, what: str, place: Place) -> list[float]:
    words = text.replace(",", " ").split()
    values = [number(word) for word in words]
    for word, value in zip(words, values, strict=True):
        if not 0 <= value < math.inf:
            raise error_at(place, why_no_entry(word))
    if len(values) != count:
        hint = " (write decimals with a point)" if re.search(r"(?<![\d.])\d,\d", text) else ""
        raise error_at(place, f"{what} needs {count:,} weights and has {len(values):,}{hint}")
    return values
