"""Searches for violated cycle inequalities.

Give a link the length `cut` where it is not odd and `1 − cut` where it is. A violated inequality is then
a cycle shorter than 1 with an odd number of odd links. Grow a tree of shortest paths from one of its
nodes: each of its links closes a walk through the root that is no longer than the cycle, and one of those
walks is odd. So one tree for each root, of radius ½, separates exactly.
"""

from typing import NamedTuple

import numpy as np

from messagepassing import Budget
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.cycles.inequalities import Adjacency, Cycles, Network
from messagepassing.kernels import kernel, subroutine

NEARBY = 60  # arcs that a cheap search scans, enough for a grid's triangles and squares
ARCS_PER_CALL = 2_000_000
ITEMS_PER_LINK = 16  # a search ends once it has found so much
WEAKEST = 1 / 16  # the search for frustrated cycles ends at this share of the strongest
TOLL = 1e-3  # the most that a path is charged for each link, so that short cycles win ties
UNLIMITED = 2**62
UNSEEN, QUEUED, SETTLED, RETIRED = range(4)


class Reach(NamedTuple):
    arcs: int  # that the search from a root may scan
    tolerance: float
    toll: float


class PathTree(NamedTuple):
    """The shortest paths from one root, with an item for each node."""

    status: Ints
    covered: Bools  # whether the node is on a cycle that was found
    distances: Floats
    parents: Ints
    steps: Ints  # 2 · link + odd, for the link to the parent
    parities: Ints  # of the number of odd links on the path
    depths: Ints
    seen: Ints  # a list of the nodes that are not UNSEEN


class Heap(NamedTuple):
    keys: Floats
    nodes: Ints


class FoundCycles(NamedTuple):
    """Cycle c has `items[offsets[c] : offsets[c + 1]]`, each 2 · link + odd."""

    offsets: Ints
    items: Ints
    closed: Bools  # whether each link has closed a cycle, which it does once at most


def violated_cycles(
    network: Network, cut: Floats, tolerance: float = 1e-6, *, budget: Budget | None = None
) -> Cycles:
    """Inequalities that `cut` violates by more than half the tolerance, short ones if there are any.

    Exact: if it finds none in time, then none is violated by more than the tolerance.
    """
    found = nearby_cycles(network, cut, tolerance, NEARBY, budget=budget)
    return found if len(found) else nearby_cycles(network, cut, tolerance, UNLIMITED, budget=budget)


def nearby_cycles(
    network: Network, cut: Floats, tolerance: float, reach: int, *, budget: Budget | None = None
) -> Cycles:
    """Distinct violated inequalities, found by scanning about `reach` arcs from each node."""
    nodes, links = network.node_count, network.link_count
    limits = Reach(reach, tolerance, TOLL if reach < UNLIMITED else tolerance / (8 * nodes + 8))
    arc_cut = np.clip(cut, 0.0, 1.0)[network.adjacency.links]
    scratch = np.empty((5, nodes), np.int64)
    tree = PathTree(np.full(nodes, UNSEEN), np.zeros(nodes, bool), np.empty(nodes), *scratch)
    heap = Heap(np.empty(2 * links + 1), np.empty(2 * links + 1, np.int64))
    closed = np.zeros(links, bool)
    roots = network.by_degree
    room = ITEMS_PER_LINK * links
    batches = []
    while len(roots) and room > 0 and not (budget and budget.spent):
        found = FoundCycles(np.zeros(links + 1, np.int64), np.empty(room + 2 * nodes, np.int64), closed)
        done, count = _search(network.adjacency, arc_cut, limits, tree, heap, found, roots)
        items = found.items[: found.offsets[count]]
        batches.append(Cycles(np.diff(found.offsets[: count + 1]), items >> 1, items & 1 == 1))
        roots = roots[done:]
        room -= len(items)
    return Cycles.joined(*batches).without(Cycles.joined())


def frustrated_cycles(
    network: Network, preferences: Floats, limit: int, least: float = 1e-9, *, budget: Budget | None = None
) -> tuple[Cycles, Floats]:
    """At most `limit` cycles whose links cannot all have their way, and their strengths, strongest first.

    A link prefers to be cut where its preference is negative, and is then odd. A cycle's strength is its
    least |preference|. If its links have distinct factors, that multiplier lowers the dual bound by as much
    (Sontag, Choe and Li 2012). The first is at least half as strong as any; none is weaker than `least`.
    """
    sizes = np.abs(preferences)
    found = Cycles.joined()
    weaker = sizes[sizes >= least]
    while len(found) < limit and len(weaker):
        threshold = max(weaker.max() / 2, least)
        weaker = weaker[weaker < threshold]
        cut = np.where(sizes >= threshold, preferences < 0, 0.5)  # a tolerance of 1 bars the links at ½
        if len(anywhere := nearby_cycles(network, cut, 1.0, UNLIMITED, budget=budget)):
            short = nearby_cycles(network, cut, 1.0, 4 * NEARBY, budget=budget)
            found = Cycles.joined(found, (short if len(short) else anywhere).without(found))
        if len(found) and threshold < WEAKEST * sizes[found[:1].links].min():
            break
    strengths = np.minimum.reduceat(sizes[found.links], found.offsets[:-1])
    best = np.lexsort((found.lengths, -strengths))[:limit]
    return found[best], strengths[best]


@kernel
def _search(
    graph: Adjacency, cut: Floats, reach: Reach, tree: PathTree, heap: Heap, found: FoundCycles, roots: Ints
) -> tuple[int, int]:
    """Dijkstra's search from each root in turn, with a `cut` for each arc: (roots done, cycles found).

    A search that is cut short stops at its first cycle, and skips roots that some cycle has covered.
    A full search retires its root. With unlimited reach it also retires the nodes at no distance from
    it, which amounts to contracting the integral links.
    """
    offsets, neighbours, links = graph
    status, covered, distances, parents, steps, parities, depths, seen = tree
    longest = 1.0 - reach.tolerance / 2
    count = work = 0
    for done in range(len(roots)):
        root = roots[done]
        if work > ARCS_PER_CALL or found.offsets[count] + 2 * len(status) > len(found.items):
            return done, count
        full = reach.arcs == UNLIMITED or offsets[root + 1] - offsets[root] > reach.arcs
        if status[root] == RETIRED or (covered[root] and not full):
            continue
        distances[root] = heap.keys[0] = 0.0
        parities[root] = depths[root] = 0
        heap.nodes[0] = seen[0] = root
        queued = seen_count = 1
        work_limit = UNLIMITED if full else work + reach.arcs
        while queued and work < work_limit:
            node = heap.nodes[0]
            queued -= 1
            _sift(heap, queued, np.int64(0), heap.keys[queued], heap.nodes[queued])
            if status[node] == SETTLED:
                continue
            status[node] = SETTLED
            work += offsets[node + 1] - offsets[node]
            best, closing = longest, -1
            for arc in range(offsets[node], offsets[node + 1]):
                other = neighbours[arc]
                if status[other] == SETTLED:
                    step = 1.0 - cut[arc] if parities[node] == parities[other] else cut[arc]
                    length = distances[node] + distances[other] + step
                    if length < best and not found.closed[links[arc]]:
                        best, closing = length, arc
                elif status[other] != RETIRED:
                    distance = distances[node] + min(cut[arc], 1.0 - cut[arc]) + reach.toll
                    if 2 * distance >= longest or (status[other] == QUEUED and distance >= distances[other]):
                        continue
                    if status[other] == UNSEEN:
                        status[other] = QUEUED
                        seen[seen_count] = other
                        seen_count += 1
                    odd = cut[arc] > 0.5
                    distances[other] = distance
                    parents[other] = node
                    steps[other] = 2 * links[arc] + odd
                    parities[other] = parities[node] ^ odd
                    depths[other] = depths[node] + 1
                    _sift(heap, queued + 1, queued, distance, other)
                    queued += 1
            if closing >= 0 and _close_cycle(tree, found, count, node, neighbours[closing], links[closing]):
                count += 1
                if not full:
                    break
        for index in range(seen_count):
            node = seen[index]
            merged = reach.arcs == UNLIMITED and distances[node] <= reach.tolerance / 8
            status[node] = RETIRED if merged or (full and node == root) else UNSEEN
    return len(roots), count


@subroutine
def _sift(heap: Heap, size: int, hole: np.int64 | int, key: float, node: int) -> None:
    """Fill a hole in a binary heap of the given size with (key, node)."""
    keys, nodes = heap
    while hole > 0 and keys[(hole - 1) >> 1] > key:
        keys[hole], nodes[hole] = keys[(hole - 1) >> 1], nodes[(hole - 1) >> 1]
        hole = (hole - 1) >> 1
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        child += child + 1 < size and keys[child + 1] < keys[child]
        if keys[child] >= key:
            break
        keys[hole], nodes[hole] = keys[child], nodes[child]
        hole = child
    keys[hole], nodes[hole] = key, node


@subroutine
def _close_cycle(tree: PathTree, found: FoundCycles, cycle: int, first: int, last: int, link: int) -> bool:
    """Write a link and the tree's path from its first end to its last, and say whether there was room."""
    start = found.offsets[cycle]
    if start + tree.depths[first] + tree.depths[last] >= len(found.items):
        return False
    up, down = first, last
    while up != down:
        if tree.depths[up] > tree.depths[down]:
            up = tree.parents[up]
        else:
            down = tree.parents[down]
    tree.covered[up] = found.closed[link] = True
    found.items[start] = 2 * link + (tree.parities[first] == tree.parities[last])
    turn = start + 1 + tree.depths[first] - tree.depths[up]
    end = found.offsets[cycle + 1] = turn + tree.depths[last] - tree.depths[up]
    for node, places in ((first, range(start + 1, turn, 1)), (last, range(end - 1, turn - 1, -1))):
        for place in places:
            found.items[place] = tree.steps[node]
            tree.covered[node] = True
            node = tree.parents[node]
    return True
