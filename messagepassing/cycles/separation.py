"""Searches for violated cycle inequalities.

Give a link the length `cut` where it is not odd and `1 − cut` where it is. A violated inequality is then
a cycle shorter than 1 with an odd number of odd links. Grow a tree of shortest paths from one of its
nodes: each of its links closes a walk through the root that is no longer than the cycle, and one of those
walks is odd. So one tree for each root, of radius ½, separates exactly.
"""

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.budget import Budget
from messagepassing.cycles.inequalities import Cycles, Network
from messagepassing.kernels import kernel, subroutine

NEARBY = 60  # arcs that a cheap search scans, enough for a grid's triangles and squares
ARCS_PER_CALL = 2_000_000
ITEMS_PER_LINK = 16  # a search ends once it has found so much
WEAKEST = 1 / 16  # the search for frustrated cycles ends at this share of the strongest
TOLL = 1e-3  # the most that a path is charged for each link, so that short cycles win ties
UNLIMITED = 2**62
UNSEEN, QUEUED, SETTLED, RETIRED = range(4)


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
    count, (offsets, neighbours, links) = network.node_count, network.adjacency
    toll = TOLL if reach < UNLIMITED else tolerance / (8 * count + 8)
    graph = offsets, neighbours, links, np.clip(cut, 0.0, 1.0)[links]
    marks = np.zeros(count, np.int64), np.zeros(count, bool), np.zeros(network.link_count, bool)
    tree = np.empty(count), np.empty((5, count), np.int64)
    heap = np.empty(len(links) + 1), np.empty(len(links) + 1, np.int64)
    roots, parts, room = network.by_degree, [], ITEMS_PER_LINK * network.link_count
    while len(roots) and room > 0 and not (budget and budget.spent):
        lengths = np.empty(network.link_count, np.int64)
        items = np.empty(room + 2 * count, np.int64)
        done, found, used = _search(
            roots, reach, tolerance, toll, *graph, *marks, *tree, *heap, lengths, items
        )
        parts.append(Cycles(lengths[:found], items[:used] >> 1, items[:used] & 1 == 1))
        roots, room = roots[done:], room - used
    return Cycles.joined(*parts).without(Cycles.joined())


def frustrated_cycles(
    network: Network, preferences: Floats, limit: int, least: float = 1e-9, *, budget: Budget | None = None
) -> tuple[Cycles, Floats]:
    """At most `limit` cycles whose links cannot all have their way, and their strengths, strongest first.

    A link prefers to be cut where its preference is negative, and is then odd. A cycle's strength is its
    least |preference|. If its links have distinct factors, that multiplier lowers the dual bound by as much
    (Sontag, Choe and Li 2012). The first is at least half as strong as any; none is weaker than `least`.
    """
    sizes, found = np.abs(preferences), Cycles.joined()
    threshold = np.inf
    while len(found) < limit and (weaker := sizes[(sizes < threshold) & (sizes >= least)]).size:
        threshold = max(weaker.max() / 2, least)
        cut = np.where(sizes >= threshold, preferences < 0, 0.5)
        if len(anywhere := _wholly_violated(network, cut, UNLIMITED, budget)):
            short = _wholly_violated(network, cut, 4 * NEARBY, budget)
            found = Cycles.joined(found, (short if len(short) else anywhere).without(found))
        if len(found) and threshold < WEAKEST * sizes[found[:1].links].min():
            break
    strengths = np.minimum.reduceat(sizes[found.links], found.offsets[:-1])
    best = np.lexsort((found.lengths, -strengths))[:limit]
    return found[best], strengths[best]


def _wholly_violated(network: Network, cut: Floats, reach: int, budget: Budget | None) -> Cycles:
    """With this tolerance no cycle can use a link whose `cut` is ½."""
    return nearby_cycles(network, cut, 1.0, reach, budget=budget)


@kernel
def _search(
    roots: Ints,
    reach: int,
    tolerance: float,
    toll: float,
    offsets: Ints,
    neighbours: Ints,
    links: Ints,
    cut: Floats,
    status: Ints,
    covered: Bools,
    closed: Bools,
    distances: Floats,
    tree: Ints,
    keys: Floats,
    heap: Ints,
    lengths: Ints,
    items: Ints,
) -> tuple[int, int, int]:
    """Dijkstra's search from each root in turn. Returns the roots done, cycles found and items written.

    A search that is cut short stops at its first cycle, and skips roots that some cycle has `covered`.
    A full search retires its root. With unlimited reach it also retires the nodes at no distance from
    it, which amounts to contracting the integral links. A link closes one cycle at most.
    """
    parents, steps, parities, depths, seen = tree[0], tree[1], tree[2], tree[3], tree[4]
    longest = 1.0 - tolerance / 2
    found = used = work = 0
    for done in range(len(roots)):
        root = roots[done]
        if work > ARCS_PER_CALL or used + 2 * len(status) > len(items):
            return done, found, used
        full = reach == UNLIMITED or offsets[root + 1] - offsets[root] > reach
        if status[root] == RETIRED or (covered[root] and not full):
            continue
        distances[root] = keys[0] = 0.0
        parities[root] = depths[root] = 0
        heap[0] = seen[0] = root
        queued = seen_count = 1
        work_limit = UNLIMITED if full else work + reach
        while queued and work < work_limit:
            node = heap[0]
            queued -= 1
            _sift(keys, heap, queued, np.int64(0), keys[queued], heap[queued])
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
                    if length < best and not closed[links[arc]]:
                        best, closing = length, arc
                elif status[other] != RETIRED:
                    distance = distances[node] + min(cut[arc], 1.0 - cut[arc]) + toll
                    if 2 * distance >= longest or (status[other] == QUEUED and distance >= distances[other]):
                        continue
                    if status[other] == UNSEEN:
                        status[other], seen[seen_count] = QUEUED, other
                        seen_count += 1
                    odd = cut[arc] > 0.5
                    distances[other], parents[other], steps[other] = distance, node, 2 * links[arc] + odd
                    parities[other], depths[other] = parities[node] ^ odd, depths[node] + 1
                    _sift(keys, heap, queued + 1, queued, distance, other)
                    queued += 1
            if closing >= 0 and used + depths[node] + depths[neighbours[closing]] < len(items):
                other = neighbours[closing]
                closed[links[closing]] = True
                items[used] = 2 * links[closing] + (parities[node] == parities[other])
                lengths[found] = 1 + _trace(node, other, parents, steps, depths, covered, items, used + 1)
                used += lengths[found]
                found += 1
                if not full:
                    break
        for index in range(seen_count):
            node = seen[index]
            merged = reach == UNLIMITED and distances[node] <= tolerance / 8
            status[node] = RETIRED if merged or (full and node == root) else UNSEEN
    return len(roots), found, used


@subroutine
def _sift(keys: Floats, heap: Ints, size: int, hole: np.int64 | int, key: float, node: int) -> None:
    """Fill a hole in a binary heap of the given size with (key, node)."""
    while hole > 0 and keys[(hole - 1) >> 1] > key:
        keys[hole], heap[hole] = keys[(hole - 1) >> 1], heap[(hole - 1) >> 1]
        hole = (hole - 1) >> 1
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        child += child + 1 < size and keys[child + 1] < keys[child]
        if keys[child] >= key:
            break
        keys[hole], heap[hole] = keys[child], heap[child]
        hole = child
    keys[hole], heap[hole] = key, node


@subroutine
def _trace(
    first: int, last: int, parents: Ints, steps: Ints, depths: Ints, covered: Bools, items: Ints, start: int
) -> int:
    """Write the tree's path from one node to another at `items[start:]`, and return its length."""
    up, down, length = first, last, 0
    while up != down:
        if depths[up] > depths[down]:
            up = parents[up]
        else:
            down = parents[down]
        length += 1
    covered[up] = True
    for index in range(depths[first] - depths[up]):
        items[start + index], covered[first], first = steps[first], True, parents[first]
    for index in range(depths[last] - depths[up]):
        items[start + length - 1 - index], covered[last], last = steps[last], True, parents[last]
    return length
