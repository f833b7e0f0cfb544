"""Plain graphs, given as the two ends of each edge. SciPy is slow to load, so it is imported on use."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from messagepassing.arrays import Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def relation(rows: Ints, columns: Ints, count: int, width: int | None = None) -> csr_array:
    """The matrix of `count` rows that is true at these places. By default it is square."""
    from scipy.sparse import csr_array

    shape = count, count if width is None else width
    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)


def components(firsts: Ints, seconds: Ints, count: int) -> Ints:
    """The connected component of each of `count` nodes, numbered from 0."""
    from scipy.sparse.csgraph import connected_components

    return connected_components(relation(firsts, seconds, count), directed=False)[1]


def breadth_first(firsts: Ints, seconds: Ints, count: int, candidates: Ints) -> tuple[Ints, Ints]:
    """Search each component from the first of the candidates in it: (nodes reached, each node's parent).

    The roots come first, and their parent is `count`.
    """
    from scipy.sparse.csgraph import breadth_first_order

    labels = components(firsts, seconds, count)
    roots = candidates[np.unique(labels[candidates], return_index=True)[1]]
    rooted = relation(np.append(firsts, np.full(len(roots), count)), np.append(seconds, roots), count + 1)
    order, parents = breadth_first_order(rooted, count, directed=False)
    return order[1:].astype(np.int64), parents[:count]
