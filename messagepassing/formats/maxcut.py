"""Max-cut edge lists. Each vertex is a binary variable, and an edge scores its weight when it is cut."""

from collections.abc import Iterator

import numpy as np

from messagepassing.errors import InputError
from messagepassing.formats.numbers import Numbers, spelled, without_comments
from messagepassing.model import Model
from messagepassing.validation import MAX_ENTRIES, first_where

MAX_VERTICES = MAX_ENTRIES // 16


def parse(text: str, name: str) -> Model:
    numbers = Numbers(without_comments(text), log=True)
    vertices = numbers.count("the number of vertices", MAX_VERTICES)
    count = numbers.count("the number of edges")
    starts = numbers.skip(3 * count, f"the list of {count:,} edges") + 3 * np.arange(count)
    words = np.stack([starts, starts + 1], axis=1).ravel()
    ends = numbers.whole(words, lambda end: f"a vertex of edge {end // 2 + 1}", 1, vertices).reshape(-1, 2)
    weights = numbers.entries(starts + 2, lambda edge: f"edge {edge + 1}")
    numbers.require_end(f"the {count:,} edges that it announces")
    proper = ends[:, 0] != ends[:, 1]  # a loop is never cut
    tables = np.where(np.eye(2, dtype=bool), 0.0, weights[proper, None, None])
    return Model.from_tables(np.full(vertices, 2), [(ends[proper] - 1, tables)], log=True)


def spell(model: Model) -> Iterator[bytes]:
    layout = model.layout
    if (layout.cardinalities != 2).any() or (layout.arities != 2).any():
        raise InputError("a max-cut file holds only binary variables and factors on two of them")
    tables = model.entries.reshape(-1, 4)
    if (factor := first_where(tables[:, [0, 3]].any(axis=1) | (tables[:, 1] != tables[:, 2]))) is not None:
        raise InputError(f"factor {factor} is not a cut weight, whose log-table is 0, w, w, 0")
    yield f"{layout.variable_count} {layout.factor_count}\n".encode()
    edges = np.column_stack([layout.scope_variables.reshape(-1, 2) + 1, tables[:, 1]])
    yield from spelled(edges.ravel(), np.full(len(edges), 3))
