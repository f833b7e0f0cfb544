"""Plain graphs, given as the two ends of each edge. `scipy.sparse` is slow, and loads on first use."""

import numpy as np
import scipy

from messagepassing.arrays import Ints


def relation(rows: Ints, columns: Ints, count: int, width: int | None = None) -> "scipy.sparse.csr_array":
    """The matrix of `count` rows that is true at these places. By default it is square."""
    shape = count, count if width is None else width
    return scipy.sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)


def components(firsts: Ints, seconds: Ints, count: int) -> Ints:
    """The connected component of each of `count` nodes, numbered from 0."""
    return scipy.sparse.csgraph.connected_components(relation(firsts, seconds, count), directed=False)[1]


def breadth_first(firsts: Ints, seconds: Ints, count: int, candidates: Ints) -> tuple[Ints, Ints]:
    """Search each component from the first of the candidates in it: (nodes reached, each node's parent).

    The roots come first, and their parent is `count`.
    """
    labels = components(firsts, seconds, count)
    roots = candidates[np.unique(labels[candidates], return_index=True)[1]]
    rooted = relation(np.append(firsts, np.full(len(roots), count)), np.append(seconds, roots), count + 1)
    order, parents = scipy.sparse.csgraph.breadth_first_order(rooted, count, directed=False)
    return order[1:].astype(np.int64), parents[:count]
