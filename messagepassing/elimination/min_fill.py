"""Greedy weighted min-fill (Kjærulff 1990), with every variable's fill kept up to date edge by edge.

A variable weighs log2 of its cardinality. Its mass is the weight of its neighbours, and its fill is
Σ w_a · w_b over the pairs of them that no edge joins. Edges sit in a hash table and in a linked list at
each end, so a hub costs nothing until its own turn comes.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from messagepassing import Budget
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.kernels import kernel, subroutine

TOO_WIDE, LAST = 1e6, 1e7  # added to a key; any fill within the limit is smaller
MASS_SHARE = 0.02  # among equal fills, the smaller table goes first
WORK_PER_CALL = 2_000_000

VARIABLE_FIELDS = [
    ("weight", float),
    ("mass", float),
    ("fill", float),
    ("scale", float),  # its key is scale · fill + offset, which perturbs ties and puts `last` last
    ("offset", float),
    ("head", np.int32),  # 2 · edge + side for the first end in its list, or −1
    ("degree", np.int32),
    ("stale", bool),  # whether its key is out of date
    ("gone", bool),
]
VARIABLE = np.dtype(VARIABLE_FIELDS, align=True)
EDGE = np.dtype([("ends", np.int32, 2), ("following", np.int32, 2), ("chained", np.int32)])
COUNTS = np.dtype([("listed", np.int64), ("linked", np.int64), ("stale", np.int64), ("gone", np.int64)])


class _Graph(NamedTuple):
    variables: np.ndarray
    edges: np.ndarray  # those listed but not yet linked are the fill that is still to be added
    chains: np.ndarray  # the first edge with each hash
    keys: Floats  # a tournament: place p holds the least of places 2p and 2p + 1, and the leaves come last
    stale: Ints
    order: Ints
    counts: np.ndarray  # one record


def min_fill(
    weights: Floats, pairs: Ints, last: Bools, limit: float, noise: float, rng: Generator, budget: Budget
) -> Ints:
    """The start of an order: it ends when each next table would pass 2^limit entries, or time runs out."""
    count = len(weights)
    room = int(limit + 1) ** 2  # for the fill of one step
    variables = np.zeros(count, VARIABLE)
    variables["weight"] = weights
    variables["scale"] = 1 + noise * rng.random(count)
    variables["offset"] = LAST * last + (0.01 + noise) * rng.random(count)
    variables["head"] = -1
    variables["stale"] = True
    graph = _Graph(
        variables,
        edges=np.empty(2 * len(pairs) + room, EDGE),
        chains=np.full(1 << (8 * (len(pairs) + count)).bit_length(), -1, np.int32),
        keys=np.full(2 * count, np.inf),
        stale=np.arange(count),
        order=np.empty(count, np.int64),
        counts=np.array([(len(pairs), 0, count, 0)], COUNTS),
    )
    graph.edges["ends"][: len(pairs)] = pairs
    while not (_advance(graph, float(limit), room) or budget.spent):
        if graph.counts[0]["listed"] + room > len(graph.edges):
            graph = graph._replace(edges=np.tile(graph.edges, 2))
    return graph.order[: graph.counts[0]["gone"]]


@subroutine
def _chain_of(graph: _Graph, a: int, b: int) -> int:
    return ((min(a, b) * 2654435761 + max(a, b) * 40503) >> 3) & (len(graph.chains) - 1)


@subroutine
def _joined(graph: _Graph, a: int, b: int) -> bool:
    edge = graph.chains[_chain_of(graph, a, b)]
    while edge >= 0:
        ends = graph.edges[edge].ends
        if ends[0] + ends[1] == a + b and ends[0] in (a, b):
            return True
        edge = graph.edges[edge].chained
    return False


@subroutine
def _neighbours(graph: _Graph, variable: int, found: Ints) -> int:
    """List the live neighbours in `found`, unlink the others, and return how many there are."""
    count, kept = 0, -1
    half = graph.variables[variable].head
    while half >= 0:
        other = graph.edges[half >> 1].ends[1 - (half & 1)]
        following = graph.edges[half >> 1].following[half & 1]
        if not graph.variables[other].gone:
            found[count] = other
            count += 1
            kept = half
        elif kept < 0:
            graph.variables[variable].head = following
        else:
            graph.edges[kept >> 1].following[kept & 1] = following
        half = following
    return count


@subroutine
def _touch(graph: _Graph, variable: int) -> None:
    if not graph.variables[variable].stale:
        graph.variables[variable].stale = True
        graph.stale[graph.counts[0].stale] = variable
        graph.counts[0].stale += 1


@subroutine
def _set_key(keys: Floats, variable: int, key: float) -> None:
    place = len(keys) // 2 + variable
    keys[place] = key
    while place > 1:
        key = min(key, keys[place ^ 1])
        place >>= 1
        if keys[place] == key:
            break
        keys[place] = key


@subroutine
def _link(graph: _Graph, number: int, found: Ints) -> int:
    """Add a listed edge to the graph, and return the work that it took."""
    edge, variables = graph.edges[number], graph.variables
    a, b = edge.ends[0] + 0, edge.ends[1] + 0  # widened, so that each subroutine has one type
    few, many = (a, b) if variables[a].degree < variables[b].degree else (b, a)
    shared = 0.0
    for c in found[: _neighbours(graph, few, found)]:
        if _joined(graph, c, many):
            shared += variables[c].weight
            variables[c].fill -= variables[a].weight * variables[b].weight
            _touch(graph, c)
    for side in range(2):
        end, other = variables[edge.ends[side]], variables[edge.ends[1 - side]]
        end.fill += other.weight * (end.mass - shared)
        end.mass += other.weight
        end.degree += 1
        edge.following[side] = end.head
        end.head = 2 * number + side
    edge.chained = graph.chains[_chain_of(graph, a, b)]
    graph.chains[_chain_of(graph, a, b)] = number
    return variables[few].degree


@subroutine
def _best(graph: _Graph, limit: float) -> int:
    """Bring the stale keys up to date, and return the variable with the least."""
    for number in graph.stale[: graph.counts[0].stale]:
        variable = graph.variables[number]
        key = variable.fill * variable.scale + MASS_SHARE * variable.mass
        wide = variable.mass + variable.weight > limit
        _set_key(graph.keys, number, variable.offset + (TOO_WIDE if wide else key))
        variable.stale = False
    graph.counts[0].stale = 0
    place = 1
    while place < len(graph.variables):
        place = 2 * place + (graph.keys[2 * place] != graph.keys[place])
    return place - len(graph.variables)


@subroutine
def _eliminate(graph: _Graph, best: int, found: Ints) -> None:
    """Take the variable out, and list the edges that its neighbours lack."""
    variables, counts = graph.variables, graph.counts[0]
    weight = variables[best].weight
    neighbours = found[: _neighbours(graph, best, found)]
    for index, a in enumerate(neighbours):
        variables[a].mass -= weight
        variables[a].fill -= weight * variables[a].mass
        variables[a].degree -= 1
        _touch(graph, a)
        for b in neighbours[:index]:
            if _joined(graph, a, b):
                variables[a].fill += weight * variables[b].weight
                variables[b].fill += weight * variables[a].weight
            else:
                graph.edges[counts.listed].ends[0] = a
                graph.edges[counts.listed].ends[1] = b
                counts.listed += 1
    _set_key(graph.keys, best, np.inf)
    variables[best].gone = True
    graph.order[counts.gone] = best
    counts.gone += 1


@kernel
def _advance(graph: _Graph, limit: float, room: int) -> bool:
    """Link the listed edges, eliminate the best variable, and repeat for a while. True when finished."""
    counts = graph.counts[0]
    work = 0
    while work < WORK_PER_CALL and counts.listed + room <= len(graph.edges):
        found = graph.order[counts.gone :]  # the unwritten part has room for any neighbourhood
        if counts.linked < counts.listed:
            work += _link(graph, counts.linked, found)
            counts.linked += 1
            continue
        best = _best(graph, limit)
        variable = graph.variables[best]
        if counts.gone == len(graph.order) or variable.mass + variable.weight > limit:
            return True
        _eliminate(graph, best, found)
        work += 20 + variable.degree**2
    return False
