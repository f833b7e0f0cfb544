"""The kernel of an exhaustive search with components and a cache, which records a decision-DNNF.

As in D4 (Lagniez and Marquis 2017), a branch is entered only with a model in hand, so every node has one.
A node is a component: a set of free Booleans and live tracked cubes, which are the bits of its key.
An edge is a branch of a node: the literals of one level of the trail, and the components that remain.
The effort of a search is its steps and children, and what the driver adds for the leaves that it makes.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from messagepassing.arrays import Floats, Ints
from messagepassing.counting.cdcl import (
    NONE,
    PAUSED,
    REFUTED,
    Solver,
    assign,
    backtrack,
    is_free,
    must_pause,
    open_level,
    satisfy,
)
from messagepassing.kernels import kernel, subroutine

# What a frame does next. The first three call the solver.
SOLVE, PROPAGATE, PROBE, CHOOSE_PROBE, SPLIT, DESCEND, FINISHED, INFEASIBLE = range(8)

NODE = np.dtype(
    [
        ("hash", np.int64),
        ("chained", np.int32),  # the next node in its chain of the cache
        ("height", np.int32),  # 1 more than its highest child's, or 0
    ]
)
EDGE = np.dtype([("node", np.int32), ("steps", np.int32), ("children", np.int32)])  # the last two are counts
FRAME_NAMES = [
    "node",
    "phase",
    "other_branch",  # the literal that is still to be tried, or NONE
    "first_child",  # where its edge's children start in `pending`
    "next_child",  # the place there of the next one to visit
    "first_fresh",  # children with lower numbers came from the cache, and need no visit
    "size",  # the node's Booleans
    "effort_before",  # of the search, when it entered the node
]
FRAME = np.dtype([(name, np.int64) for name in FRAME_NAMES])
TALLY_NAMES = [
    "depth",  # the place of the top frame
    "nodes",  # this and the next four count the rows in use of the array of that name in `Search`
    "edges",
    "steps",
    "children",
    "pending",
    "probed",  # the Booleans that the search for the backbone has passed
    "leaf_effort",  # what the leaves cost, counted in steps and children
    "proposals_from",  # the effort before which no leaf is proposed; each refusal raises it
    "refused",  # the node that was last refused as a leaf, which the search is to enter
]
TALLY = np.dtype([(name, np.int64) for name in TALLY_NAMES])
REMEMBERED_NODES = 16  # in a moving mean that starts at 0, since the first nodes meet an empty cache


class Rows(NamedTuple):
    """Sparse rows of bits: row r has the words `bits[k]` at `places[k]`, for k from `offsets[r]`."""

    offsets: Ints
    places: Ints
    bits: Ints


class Guide(NamedTuple):
    """What the search only reads."""

    neighbours: Rows  # for each bit of a key
    kills: Rows  # for each literal: its Boolean, and the cubes that hold its negation
    priorities: Floats  # a Boolean's score is this, plus its live neighbours, plus its weighted activity
    activity_weight: float
    backbone: bool  # whether to find the literals of every model, and no graph
    least_leaf_effort: float


class Search(NamedTuple):
    keys: Ints  # a row for each node
    nodes: np.ndarray
    chains: np.ndarray  # the first node with each hash. The root is in none, so 0 ends a chain.
    edges: np.ndarray  # in the order in which they were finished
    steps: np.ndarray  # their literals with reasons, less those that an original pair implies
    children: np.ndarray
    frames: np.ndarray  # one for each level of the trail
    models: np.ndarray  # for each frame, a model of its other branch
    pending: np.ndarray  # the children of the frames' edges
    efforts: Floats  # for each number of Booleans, the mean effort of searching a node with so many
    live: Ints  # scratch
    queue: Ints  # scratch
    tally: np.ndarray  # one record


@subroutine
def _bit_count(word: int) -> int:
    """The usual idiom, which LLVM turns into one instruction."""
    bits = np.uint64(word)
    bits -= bits >> np.uint64(1) & np.uint64(0x5555555555555555)
    bits = (bits & np.uint64(0x3333333333333333)) + (bits >> np.uint64(2) & np.uint64(0x3333333333333333))
    bits = bits + (bits >> np.uint64(4)) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64(bits * np.uint64(0x0101010101010101) >> np.uint64(56))  # type: ignore[return-value]


@subroutine
def _size(key: Ints, boolean_count: int) -> int:
    """How many Booleans the key has."""
    size = _bit_count(key[boolean_count >> 6] & ~(-1 << (boolean_count & 63)))
    for place in range(boolean_count >> 6):
        size += _bit_count(key[place])
    return size


@subroutine
def _effort(search: Search) -> int:
    tally = search.tally[0]
    return tally.steps + tally.children + tally.leaf_effort


@subroutine
def _may_be_leaf(solver: Solver, guide: Guide, search: Search, node: int) -> bool:
    """Whether nodes of its size have been costly to search, and the driver is ready for another proposal."""
    tally, size = search.tally[0], _size(search.keys[node], len(solver.booleans))
    is_costly = search.efforts[size] >= guide.least_leaf_effort
    return is_costly and node != tally.refused and _effort(search) >= tally.proposals_from


@subroutine
def _choose(solver: Solver, guide: Guide, key: Ints) -> int:
    """The Boolean to branch on: VSADS (Sang, Beame and Kautz 2005), with a priority."""
    rows, count = guide.neighbours, len(solver.booleans)
    scale = guide.activity_weight / solver.counts[0].increment
    best, most = NONE, -np.inf
    for place in range((count + 63) >> 6):
        word = key[place]
        while word:
            number = 64 * place + trailing_zeros(word)
            word &= word - 1
            if number >= count:
                break
            degree = 0
            for entry in range(rows.offsets[number], rows.offsets[number + 1]):
                degree += _bit_count(rows.bits[entry] & key[rows.places[entry]])
            score = guide.priorities[number] + degree + scale * solver.booleans[number].activity
            if score > most:
                best, most = number, score
    return best


@subroutine
def _take_component(search: Search, rows: Rows, seed: int, key: Ints) -> int:
    """Move the seed's component from the live bits to the key, and return the work that it took."""
    live, queue = search.live, search.queue
    for place in range(len(key)):
        key[place] = live[place]
    live[seed >> 6] ^= 1 << (seed & 63)
    queue[0] = seed
    head, tail, work = 0, 1, 2 * len(key)
    while head < tail:
        start, end = rows.offsets[queue[head]], rows.offsets[queue[head] + 1]
        head += 1
        work += 4 + 2 * (end - start)
        for entry in range(start, end):
            place = rows.places[entry]
            word = rows.bits[entry] & live[place]
            live[place] ^= word
            while word:
                queue[tail] = 64 * place + trailing_zeros(word)
                tail += 1
                word &= word - 1
    for place in range(len(key)):
        key[place] ^= live[place]
    return work


@subroutine
def _cached(search: Search) -> int:
    """The node with the key in the first unused row, which becomes a new node if there is none."""
    tally = search.tally[0]
    key, mixed = search.keys[tally.nodes], 0
    for place in range(len(key)):
        mixed = (mixed ^ key[place]) * 0x2545F4914F6CDD1D + place
        mixed ^= mixed >> 29 & 0x7FFFFFFFF
    chain = mixed & (len(search.chains) - 1)
    node = search.chains[chain] + 0
    while node:
        if search.nodes[node].hash == mixed:
            differences = 0
            for place in range(len(key)):
                differences |= key[place] ^ search.keys[node, place]
            if not differences:
                return node
        node = search.nodes[node].chained + 0
    search.nodes[tally.nodes].hash = mixed
    search.nodes[tally.nodes].chained = search.chains[chain]
    search.chains[chain] = tally.nodes
    tally.nodes += 1
    return tally.nodes - 1


@subroutine
def _split(solver: Solver, guide: Guide, search: Search) -> None:
    """List the components that the top frame's edge leaves."""
    counts, tally, live, kills = solver.counts[0], search.tally[0], search.live, guide.kills
    frame = search.frames[tally.depth]
    for place in range(len(live)):
        live[place] = search.keys[frame.node, place]
    for literal in solver.trail[solver.level_starts[tally.depth] : counts.trail]:
        for entry in range(kills.offsets[literal], kills.offsets[literal + 1]):
            live[kills.places[entry]] &= ~kills.bits[entry]
    frame.first_child = frame.next_child = tally.pending
    frame.first_fresh = tally.nodes
    for place in range((len(solver.booleans) + 63) >> 6):
        while live[place] and 64 * place + trailing_zeros(live[place]) < len(solver.booleans):
            seed = 64 * place + trailing_zeros(live[place])
            counts.work += _take_component(search, guide.neighbours, seed, search.keys[tally.nodes])
            search.pending[tally.pending] = _cached(search)
            tally.pending += 1
    frame.phase = DESCEND


@subroutine
def _begin_edge(solver: Solver, search: Search, literal: int, reason: int, phase: int) -> None:
    open_level(solver, literal, reason)
    search.frames[search.tally[0].depth].phase = phase


@subroutine
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for place in range(len(source)):
        target[place] = source[place]


@subroutine
def _enter(solver: Solver, guide: Guide, search: Search, node: int) -> None:
    """Start on a new node with the branch against the model, which may be refuted."""
    tally = search.tally[0]
    tally.depth += 1
    frame, boolean = search.frames[tally.depth], _choose(solver, guide, search.keys[node])
    frame.node = node
    frame.size = _size(search.keys[node], len(solver.booleans))
    frame.effort_before = _effort(search)
    frame.other_branch = 2 * boolean + solver.model[boolean]
    _copy(solver.model, search.models[tally.depth])
    _begin_edge(solver, search, frame.other_branch ^ 1, NONE, SOLVE)


@subroutine
def _finish_edge(solver: Solver, search: Search) -> None:
    """Record the top frame's edge, and go on to its other branch or else back to its parent."""
    tally = search.tally[0]
    frame, edge = search.frames[tally.depth], search.edges[tally.edges]
    node = search.nodes[frame.node]
    tally.edges += 1
    edge.node = frame.node
    edge.steps = 0
    edge.children = tally.pending - frame.first_child
    for literal in solver.trail[solver.level_starts[tally.depth] : solver.counts[0].trail]:
        reason = solver.booleans[literal >> 1].reason
        nogood = solver.nogoods[reason]
        if not (0 <= reason < solver.counts[0].originals and nogood.end - nogood.start == 2):
            search.steps[tally.steps, 0] = literal
            search.steps[tally.steps, 1] = reason
            tally.steps += 1
            edge.steps += 1
    for child in search.pending[frame.first_child : tally.pending]:
        node.height = max(node.height, search.nodes[child].height + 1)
        search.children[tally.children] = child
        tally.children += 1
    tally.pending = frame.first_child

    if tally.depth == 0:
        frame.phase = FINISHED
        return
    backtrack(solver, tally.depth - 1)
    if frame.other_branch == NONE:
        tally.depth -= 1
        effort = _effort(search) - frame.effort_before
        search.efforts[frame.size] += (effort - search.efforts[frame.size]) / REMEMBERED_NODES
    else:
        _copy(search.models[tally.depth], solver.model)
        _begin_edge(solver, search, frame.other_branch, NONE, PROPAGATE)
        frame.other_branch = NONE


@subroutine
def _begin_probe(solver: Solver, search: Search) -> None:
    """Assume a literal that no model has had so far. If there is none, the backbone is complete."""
    tally = search.tally[0]
    while tally.probed < len(solver.booleans):
        if is_free(solver, 2 * tally.probed) and not solver.booleans[tally.probed].varies:
            _begin_edge(solver, search, 2 * tally.probed + 1 - solver.model[tally.probed], NONE, PROBE)
            return
        tally.probed += 1
    search.frames[0].phase = FINISHED


@subroutine
def _call_solver(solver: Solver, guide: Guide, search: Search) -> None:
    counts, tally = solver.counts[0], search.tally[0]
    frame = search.frames[tally.depth]
    is_probe = frame.phase == PROBE
    outcome = satisfy(solver, tally.depth + is_probe, search.keys[frame.node], frame.phase != PROPAGATE)
    if outcome == PAUSED:
        return
    if outcome != REFUTED:
        backtrack(solver, tally.depth)
        frame.phase = CHOOSE_PROBE if guide.backbone else SPLIT
        return
    lemma = counts.nogoods - 1
    implied = solver.nogoods[lemma].watched[0] ^ 1
    if is_probe:
        assign(solver, implied, lemma)
        frame.phase = PROPAGATE
    elif tally.depth:
        frame.other_branch = NONE
        _begin_edge(solver, search, implied, lemma, PROPAGATE)
    else:
        frame.phase = INFEASIBLE


@kernel
def advance(solver: Solver, guide: Guide, search: Search) -> int:
    """Search until the root is finished, the work is done, or an array might have no room for an edge.

    It also stops to propose the top frame's next child as a leaf. It returns that node, or else NONE.
    """
    tally, room = search.tally[0], len(solver.booleans) + 1
    while search.frames[0].phase < FINISHED and not must_pause(solver):
        if tally.nodes + room > len(search.nodes) or tally.edges == len(search.edges):
            break
        if tally.steps + room > len(search.steps) or tally.children + room > len(search.children):
            break
        if tally.pending + room > len(search.pending) or tally.depth + 2 > len(search.models):
            break
        frame = search.frames[tally.depth]
        solver.counts[0].work += 10
        if frame.phase < CHOOSE_PROBE:
            _call_solver(solver, guide, search)
        elif frame.phase == CHOOSE_PROBE:
            _begin_probe(solver, search)
        elif frame.phase == SPLIT:
            _split(solver, guide, search)
        elif frame.next_child < tally.pending:
            child = search.pending[frame.next_child] + 0
            if child >= frame.first_fresh and _may_be_leaf(solver, guide, search, child):
                return child
            frame.next_child += 1
            if child >= frame.first_fresh:
                _enter(solver, guide, search, child)
        else:
            _finish_edge(solver, search)
    return NONE


@kernel
def remove_children(own: Ints, keys: Ints, parents: Ints, children: Ints) -> None:
    """Take each child's bits out of its parent's row."""
    for arc in range(len(children)):
        for place in range(own.shape[1]):
            own[parents[arc], place] &= ~keys[children[arc], place]
