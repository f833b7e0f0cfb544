"""A Bayesian network as its writers list it, under names that their format can hold."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from messagepassing.arrays import Floats
from messagepassing.errors import InputError, notices, quoted
from messagepassing.formats.networks import why_not_bayesian
from messagepassing.model import Model


class ConditionalTable(NamedTuple):
    parents: list[int]
    child: int
    table: Floats  # on (parents…, child)


class Listing(NamedTuple):
    format: str
    names: list[str]
    states: list[list[str]]
    tables: list[ConditionalTable]

    @staticmethod
    def of(model: Model, format: str) -> "Listing":
        if reason := why_not_bayesian(model):
            raise InputError(f"the {format} format holds a Bayesian network, and this is none: {reason}")
        counts = model.cardinalities.tolist()
        names = list(model.variable_names or (f"x{v}" for v in range(len(counts))))
        states = [[model.state_name(v, s) for s in range(n)] for v, n in enumerate(counts)]
        tables = []
        for factor in range(model.layout.factor_count):
            *parents, child = model.layout.scope(factor).tolist()
            tables.append(ConditionalTable(parents, child, model.layout.table(model.entries, factor)))
        return Listing(format, names, states, tables)

    def respelled(self, unfit_in_name: re.Pattern[str], unfit_in_state: re.Pattern[str]) -> "Listing":
        """With _ for whatever is unprintable or matches, and a notice if that changes any name."""
        names = _respelled(self.names, unfit_in_name)
        states = [_respelled(own, unfit_in_state) for own in self.states]
        changes = [
            (quoted(old), quoted(new))
            for before, after in zip([self.names, *self.states], [names, *states], strict=True)
            for old, new in zip(before, after, strict=True)
            if old != new
        ]
        if changes:
            notice = "the %s format cannot hold %d of the names: %s is written as %s"
            if len(changes) > 1:
                notice += ", and so on"
            notices.warning(notice, self.format, len(changes), *changes[0])
        return self._replace(names=names, states=states)


def _respelled(names: Sequence[str], unfit: re.Pattern[str]) -> list[str]:
    """A name that fits is kept. Any other is numbered by its position, if it would repeat a name."""
    taken = set(names)
    result = []
    for position, name in enumerate(names):
        shown = "".join(letter if letter.isprintable() and letter != "\ufffd" else "_" for letter in name)
        new = unfit.sub("_", shown)
        while new != name and new in taken:
            new += f"_{position}"
        taken.add(new)
        result.append(new)
    return result


def spelled_rows(table: Floats, separator: str = " ") -> Iterator[str]:
    """The child's distribution for each state of the parents, in digits that read back exactly."""
    for row in table.reshape(-1, table.shape[-1]):
        yield separator.join(map(repr, row.tolist()))
