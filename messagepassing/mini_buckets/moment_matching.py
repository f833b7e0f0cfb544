"""The kernel that passes messages through a plan, and matches its mini-buckets' beliefs on the way.

A mini-bucket with table ψ, weight w and message m has the belief exp((ψ − m) / w) · context, where the
context is the belief of the message's home on the message's scope. At the least bound, the beliefs of a match
agree (Liu and Ihler 2011). A maximised variable's beliefs are max-marginals, as logs, at the temperature w.
"""

import math
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.kernels import Structure, kernel, subroutine

INNER_RUN = 64
SUM_DEPTH = 60.0  # a summed variable's log-beliefs count as no lower than this below their largest
SLOWING, SPEEDING, LEAST_RATE = 0.5, 1.2, 0.02
# As NumPy scalars these are not literals to numba, so each subroutine compiles once.
ADD, MULTIPLY, SUM, MAXIMISE = np.arange(4)
CLEAR, GATHER, BELIEVE, SEND, LISTEN, AVERAGE, ABSORB = range(7)  # the operations of `perform`


class Matching(NamedTuple):
    """What `perform` works on. Mini-bucket b is table len(homes) + b of the plan's layout."""

    homes: Ints
    match_shifts: Ints
    maximised: Bools  # for each mini-bucket
    depth: float  # as SUM_DEPTH, for maximised variables
    values: Floats  # of the factors, messages and shifts
    contexts: Floats  # likewise
    moves: Floats  # likewise, but used for shifts only
    rates: Floats
    shares: Floats  # of its home's log-belief that each table takes as its context
    weights: Floats
    entropies: Floats  # of each mini-bucket's variable, given the rest of it
    joints: Floats  # room for the mini-buckets of one step
    rooms: Ints  # where each mini-bucket starts in `joints`
    sizes: Ints
    strides: Ints  # by variable; all 0 between uses
    places: Ints  # room to line up two tables


@subroutine
def _largest(values: Floats) -> float:
    """Four at a time, so that most comparisons need not wait for the one before."""
    top, fours = -np.inf, len(values) // 4
    for four in range(fours):
        k = 4 * four
        top = max(top, max(max(values[k], values[k + 1]), max(values[k + 2], values[k + 3])))
    for k in range(4 * fours, len(values)):
        top = max(top, values[k])
    return top


@subroutine
def _transfer(structure: Structure, state: Matching, table: int, entries: Floats, mode: np.integer) -> None:
    """Add or multiply a table into its mini-bucket, or sum or maximise the mini-bucket onto the table."""
    offsets, variables = structure.scope_offsets, structure.scope_variables
    strides, places = state.strides, state.places
    clique = len(state.homes) + state.homes[table]
    joint = state.joints[state.rooms[state.homes[table]] :]
    for slot in range(offsets[table], offsets[table + 1]):
        strides[variables[slot]] = structure.strides[slot]
    # An entry's place in the table is one of `inner` places for the last axes, plus one of `outer` others.
    inner, outer = 0, 1
    places[0] = 0
    for slot in range(offsets[clique + 1] - 1, offsets[clique] - 1, -1):
        variable = variables[slot]
        for place in range(inner + outer, inner + outer * structure.cardinalities[variable]):
            places[place] = places[place - outer] + strides[variable]
        outer *= structure.cardinalities[variable]
        strides[variable] = 0
        if inner == 0 and (outer >= INNER_RUN or slot == offsets[clique]):
            places[outer] = 0
            inner, outer = outer, 1
    # Most runs meet one entry of the table, or consecutive ones. Those loops need no `places`, and vectorise.
    is_constant, is_contiguous = places[inner - 1] == 0, True
    for k in range(inner):
        is_contiguous &= places[k] == k
    for row in range(outer):
        here = np.uint64(row * inner)
        there = np.uint64(structure.table_offsets[table] + places[inner + row])
        run = np.uint64(inner)
        if mode == ADD and is_constant:
            entry = entries[there]
            for k in range(run):
                joint[here + k] += entry
        elif mode == ADD and is_contiguous:
            for k in range(run):
                joint[here + k] += entries[there + k]
        elif mode == ADD:
            for k in range(run):
                joint[here + k] += entries[there + np.uint64(places[k])]
        elif mode == MULTIPLY:
            for k in range(run):
                joint[here + k] *= entries[there + np.uint64(places[k])]
        elif mode == SUM:
            for k in range(run):
                entries[there + np.uint64(places[k])] += joint[here + k]
        elif is_constant:
            entries[there] = max(entries[there], _largest(joint[here : here + run]))
        elif is_contiguous:
            for k in range(run):
                entries[there + k] = max(entries[there + k], joint[here + k])
        else:
            for k in range(run):
                target = there + np.uint64(places[k])
                entries[target] = max(entries[target], joint[here + k])


@subroutine
def _send(joint: Floats, message: Floats, weight: float, maximised: bool) -> None:
    count, scale = len(message), 1.0 if maximised else 1 / weight
    for column in range(count):
        message[column] = -np.inf
    for start in range(0, len(joint), count):
        for column in range(count):
            message[column] = max(message[column], joint[np.uint64(start + column)] * scale)
    if maximised:
        return
    for column in range(count):
        top, total = message[column], 0.0
        if top > -np.inf:
            for place in range(column, len(joint), count):
                total += math.exp(joint[np.uint64(place)] * scale - top)
            message[column] = weight * (top + math.log(total))


@subroutine
def _believe(joint: Floats, message: Floats, context: Floats, weight: float, maximised: bool) -> float:
    """Turn a mini-bucket's table into its belief, and return the conditional entropy."""
    count, scale = len(message), 1 / weight
    for start in range(0, len(joint), count):
        for column in range(count):
            place = np.uint64(start + column)
            sent = message[column] if message[column] > -np.inf else 0.0
            joint[place] = (joint[place] - sent) * scale + context[column]
    if maximised:
        return 0.0
    top, entropy, total = _largest(joint), 0.0, 1e-300
    for start in range(0, len(joint), count):
        for column in range(count):
            place = np.uint64(start + column)
            log_belief = joint[place]
            joint[place] = 0.0
            if log_belief > top - 2 * SUM_DEPTH:
                joint[place] = math.exp(log_belief - top)
                entropy -= joint[place] * (log_belief - context[column])
                total += joint[place]
    return entropy / total


@subroutine
def _listen(structure: Structure, state: Matching, table: int, logs: Floats, maximised: bool) -> None:
    """Make `logs`, the table's context, its share of its home's log-belief on its scope. The top is 0."""
    for place in range(len(logs)):
        logs[place] = -np.inf if maximised else 0.0
    _transfer(structure, state, table, state.contexts, MAXIMISE if maximised else SUM)
    if not maximised:
        for place in range(len(logs)):
            logs[place] = math.log(logs[place]) if logs[place] > 0 else -np.inf
    top = _largest(logs)
    depth = state.depth if maximised else SUM_DEPTH
    for place in range(len(logs)):
        logs[place] = state.shares[table] * max(logs[place] - top, -depth) if top > -np.inf else 0.0


@subroutine
def _average(starts: Ints, state: Matching, match: int, maximised: bool) -> None:
    """Move a match's shifts towards their weighted mean log-belief, and leave each belief's change.

    Contexts are stale, so a full move may overshoot. Each entry slows down when it turns back.
    """
    first, last = state.match_shifts[match], state.match_shifts[match + 1]
    for entry in range(starts[first + 1] - starts[first]):
        mean = total = agreement = 0.0
        for shift in range(first, last):
            mean += state.weights[state.homes[shift]] * state.contexts[starts[shift] + entry]
            total += state.weights[state.homes[shift]]
        for shift in range(first, last):
            place = starts[shift] + entry
            move = mean / total - state.contexts[place]
            agreement += move * state.moves[place]
            state.moves[place] = move
        rate = state.rates[starts[first] + entry] * (SLOWING if agreement < 0 else SPEEDING)
        state.rates[starts[first] + entry] = rate = min(max(rate, LEAST_RATE), 1.0)
        for shift in range(first, last):
            place = starts[shift] + entry
            move = rate * state.moves[place]
            state.values[place] += state.weights[state.homes[shift]] * move
            state.contexts[place] = move if maximised else math.exp(move)


@subroutine
def _perform(structure: Structure, state: Matching, kind: int, bucket: int, table: int) -> None:
    joint = state.joints[state.rooms[bucket] : state.rooms[bucket] + state.sizes[bucket]]
    weight, maximised = state.weights[bucket], state.maximised[bucket]
    start, end = structure.table_offsets[table], structure.table_offsets[table + 1]
    if kind == CLEAR:
        for place in range(len(joint)):
            joint[place] = 0.0
    elif kind == GATHER:
        _transfer(structure, state, table, state.values, ADD)
    elif kind == SEND:
        _send(joint, state.values[start:end], weight, maximised)
    elif kind == BELIEVE:
        message, context = state.values[start:end], state.contexts[start:end]
        state.entropies[bucket] = _believe(joint, message, context, weight, maximised)
    elif kind == LISTEN:
        _listen(structure, state, table, state.contexts[start:end], maximised)
    elif kind == AVERAGE:
        _average(structure.table_offsets, state, table, maximised)
    else:
        _transfer(structure, state, table, state.contexts, ADD if maximised else MULTIPLY)


@kernel
def perform(structure: Structure, state: Matching, operations: Ints) -> None:
    """A row is a kind, a mini-bucket, and a table (for AVERAGE, a match). It reads the bucket about once."""
    for row in range(len(operations)):
        _perform(structure, state, operations[row, 0], operations[row, 1], operations[row, 2])
