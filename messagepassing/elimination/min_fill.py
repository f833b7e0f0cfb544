"""Greedy weighted min-fill (Kjærulff 1990), with every variable's fill kept up to date edge by edge.

A variable weighs log2 of its cardinality. Its mass is the weight of its neighbours, and its fill is
Σ w_a · w_b over the pairs of them that no edge joins. Edges sit in a hash table and in a linked list at
each end, so a hub costs nothing until its own turn comes.
"""

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.budget import Budget
from messagepassing.kernels import kernel, subroutine

NEXT, CHAIN = 2, 4  # an edge is a row: its two ends, the next edge at each end, the next in its hash chain
HEAD, DEGREE, STATE = 0, 1, 2  # the columns of `nodes`
FRESH, STALE, GONE = 0, 1, 2
WEIGHT, MASS, FILL, SCALE, OFFSET = 0, 1, 2, 3, 4  # the columns of `scores`
LINKED, LISTED, ELIMINATED, STALE_COUNT = 0, 1, 2, 3  # the places in `counts`
TOO_WIDE, LAST = 1e6, 1e7  # added to a key; any fill within the limit is smaller
MASS_SHARE = 0.02  # among equal fills, the smaller table goes first
WORK_PER_CALL = 2_000_000


def min_fill(
    weights: Floats,
    pairs: Ints,
    last: Bools,
    limit: float,
    noise: float,
    rng: np.random.Generator,
    budget: Budget,
) -> Ints:
    """The start of an order: it ends when each next table would pass 2^limit entries, or time runs out."""
    count, room = len(weights), int(limit + 1) ** 2
    edges = np.empty((2 * len(pairs) + room, 5), np.int32)
    edges[: len(pairs), :2] = pairs
    chains = np.full(1 << (8 * (len(pairs) + count)).bit_length(), -1, np.int32)
    nodes = np.tile(np.array([-1, 0, STALE], np.int32), (count, 1))
    scores = np.zeros((count, 5))
    scores[:, WEIGHT] = weights
    scores[:, SCALE] = 1 + noise * rng.random(count)
    scores[:, OFFSET] = LAST * last + (0.01 + noise) * rng.random(count)
    keys = np.full(2 * count, np.inf)
    stale = np.arange(count)
    order = np.empty(count, np.int64)
    counts = np.array([0, len(pairs), 0, count])
    while not _advance(edges, chains, nodes, scores, keys, stale, order, counts, float(limit), room):
        if budget.spent:
            break
        if counts[LISTED] + room > len(edges):
            edges = np.concatenate([edges, np.empty_like(edges)])
    return order[: counts[ELIMINATED]]


@subroutine
def _chain_of(chains: np.ndarray, a: int, b: int) -> int:
    return ((min(a, b) * 2654435761 + max(a, b) * 40503) >> 3) & (len(chains) - 1)


@subroutine
def _joined(edges: np.ndarray, chains: np.ndarray, a: int, b: int) -> bool:
    edge = chains[_chain_of(chains, a, b)]
    while edge >= 0 and not (edges[edge, 0] + edges[edge, 1] == a + b and edges[edge, 0] in (a, b)):
        edge = edges[edge, CHAIN]
    return edge >= 0


@subroutine
def _neighbours(edges: np.ndarray, nodes: np.ndarray, variable: int, found: Ints) -> int:
    """List the live neighbours in `found`, unlink the others, and return how many there are."""
    count, half, kept = 0, nodes[variable, HEAD], -1
    while half >= 0:
        other, following = edges[half >> 1, 1 - (half & 1)], edges[half >> 1, NEXT + (half & 1)]
        if nodes[other, STATE] != GONE:
            found[count], kept = other, half
            count += 1
        elif kept < 0:
            nodes[variable, HEAD] = following
        else:
            edges[kept >> 1, NEXT + (kept & 1)] = following
        half = following
    return count


@subroutine
def _touch(nodes: np.ndarray, stale: Ints, counts: Ints, variable: int) -> None:
    if nodes[variable, STATE] == FRESH:
        nodes[variable, STATE] = STALE
        stale[counts[STALE_COUNT]] = variable
        counts[STALE_COUNT] += 1


@subroutine
def _set_key(keys: Floats, variable: int, key: float) -> None:
    """`keys` is a tournament: place p holds the least of places 2p and 2p + 1, and the leaves come last."""
    place = len(keys) // 2 + variable
    keys[place] = key
    while place > 1:
        key = min(key, keys[place ^ 1])
        place >>= 1
        if keys[place] == key:
            break
        keys[place] = key


@kernel
def _advance(
    edges: np.ndarray,
    chains: np.ndarray,
    nodes: np.ndarray,
    scores: Floats,
    keys: Floats,
    stale: Ints,
    order: Ints,
    counts: Ints,
    limit: float,
    room: int,
) -> bool:
    """Link the listed edges, eliminate the best variable, list its fill, and repeat. True when finished."""
    count, work = len(nodes), 0
    while work < WORK_PER_CALL and counts[LISTED] + room <= len(edges):
        found = order[counts[ELIMINATED] :]  # the unwritten part of the order has room for any neighbourhood
        if counts[LINKED] < counts[LISTED]:
            edge = counts[LINKED]
            a, b = edges[edge, 0] + 0, edges[edge, 1] + 0  # widened, so that each subroutine has one type
            few, many = (a, b) if nodes[a, DEGREE] < nodes[b, DEGREE] else (b, a)
            shared = 0.0
            for index in range(_neighbours(edges, nodes, few, found)):
                c = found[index]
                if _joined(edges, chains, c, many):
                    shared += scores[c, WEIGHT]
                    scores[c, FILL] -= scores[a, WEIGHT] * scores[b, WEIGHT]
                    _touch(nodes, stale, counts, c)
            for side in range(2):
                end, weight = edges[edge, side], scores[edges[edge, 1 - side], WEIGHT]
                scores[end, FILL] += weight * (scores[end, MASS] - shared)
                scores[end, MASS] += weight
                edges[edge, NEXT + side], nodes[end, HEAD] = nodes[end, HEAD], 2 * edge + side
                nodes[end, DEGREE] += 1
            chain = _chain_of(chains, a, b)
            edges[edge, CHAIN], chains[chain] = chains[chain], edge
            counts[LINKED] += 1
            work += nodes[few, DEGREE]
            continue

        for index in range(counts[STALE_COUNT]):
            a = stale[index]
            key = scores[a, FILL] * scores[a, SCALE] + MASS_SHARE * scores[a, MASS]
            wide = scores[a, MASS] + scores[a, WEIGHT] > limit
            _set_key(keys, a, scores[a, OFFSET] + (TOO_WIDE if wide else key))
            nodes[a, STATE] = FRESH
        counts[STALE_COUNT] = 0
        if len(found) == 0:
            return True
        place = 1
        while place < count:
            place = 2 * place + (keys[2 * place] != keys[place])
        best = place - count
        if scores[best, MASS] + scores[best, WEIGHT] > limit:
            return True

        degree, weight = _neighbours(edges, nodes, best, found), scores[best, WEIGHT]
        for index in range(degree):
            a = found[index]
            scores[a, MASS] -= weight
            scores[a, FILL] -= weight * scores[a, MASS]
            nodes[a, DEGREE] -= 1
            _touch(nodes, stale, counts, a)
            for earlier in range(index):
                b = found[earlier]
                if _joined(edges, chains, a, b):
                    scores[a, FILL] += weight * scores[b, WEIGHT]
                    scores[b, FILL] += weight * scores[a, WEIGHT]
                else:
                    edges[counts[LISTED], 0], edges[counts[LISTED], 1] = a, b
                    counts[LISTED] += 1
        _set_key(keys, best, np.inf)
        found[0], nodes[best, STATE] = best, GONE
        counts[ELIMINATED] += 1
        work += 20 + degree * degree
    return False
