"""The kernel that passes messages through a plan, and matches its mini-buckets' beliefs on the way.

A mini-bucket with table ψ, weight w and message m has the belief exp((ψ − m) / w) · context, where the
context is the belief of the message's home on the message's scope. At the least bound, the beliefs of a match
agree (Liu and Ihler 2011). A maximised variable's beliefs are max-marginals, as logs, at the temperature w.
"""

import math
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.kernels import kernel, subroutine

INNER_RUN = 64
SUM_DEPTH = 60.0  # a summed variable's log-beliefs count as no lower than this below their largest
SLOWING, SPEEDING, LEAST_RATE = 0.5, 1.2, 0.02
# As NumPy scalars these are not literals to numba, so each subroutine compiles once.
ADD, MULTIPLY, SUM, MAXIMISE = np.arange(4)
BELIEVING, SENDING = np.False_, np.True_


class Scopes(NamedTuple):
    """The plan's layout, and room to line up two of its tables."""

    cardinalities: Ints
    offsets: Ints
    variables: Ints
    starts: Ints
    strides: Ints  # by variable; all 0 between uses
    places: Ints


class Wiring(NamedTuple):
    """As in `Plan`. Mini-bucket c holds the tables inputs[input_offsets[c] : input_offsets[c + 1]]."""

    firsts: Ints
    homes: Ints
    step_matches: Ints
    match_shifts: Ints  # as tables
    input_offsets: Ints
    inputs: Ints
    listening: Bools  # for each table, whether its context matters
    maximised: Bools  # for each mini-bucket
    first_message: int
    depth: float  # as SUM_DEPTH, for maximised variables


class State(NamedTuple):
    values: Floats  # of the factors, messages and shifts
    contexts: Floats  # likewise
    moves: Floats  # likewise, but used for shifts only
    rates: Floats
    weights: Floats
    entropies: Floats  # of each mini-bucket's variable, given the rest of it
    joints: Floats  # room for the mini-buckets of one step


@subroutine
def _transfer(
    scopes: Scopes, clique: int, joint: Floats, table: int, entries: Floats, mode: np.integer
) -> None:
    """Add or multiply a table into a mini-bucket, or sum or maximise the mini-bucket onto the table."""
    cardinalities, offsets, variables, starts, strides, places = scopes
    stride = 1
    for slot in range(offsets[table + 1] - 1, offsets[table] - 1, -1):
        strides[variables[slot]] = stride
        stride *= cardinalities[variables[slot]]
    # An entry's place in the table is one of `inner` places for the last axes, plus one of `outer` others.
    inner, outer, places[0] = 0, 1, 0
    for slot in range(offsets[clique + 1] - 1, offsets[clique] - 1, -1):
        variable = variables[slot]
        for place in range(inner + outer, inner + outer * cardinalities[variable]):
            places[place] = places[place - outer] + strides[variable]
        outer *= cardinalities[variable]
        strides[variable] = 0
        if inner == 0 and (outer >= INNER_RUN or slot == offsets[clique]):
            places[outer] = 0
            inner, outer = outer, 1
    for row in range(outer):
        here = np.uint64(row * inner)
        there = np.uint64(starts[table] + places[inner + row])
        run = np.uint64(inner)
        if mode == ADD:
            for k in range(run):
                joint[here + k] += entries[there + np.uint64(places[k])]
        elif mode == MULTIPLY:
            for k in range(run):
                joint[here + k] *= entries[there + np.uint64(places[k])]
        elif mode == SUM:
            for k in range(run):
                entries[there + np.uint64(places[k])] += joint[here + k]
        else:
            for k in range(run):
                target = there + np.uint64(places[k])
                entries[target] = max(entries[target], joint[here + k])


@subroutine
def _send(joint: Floats, message: Floats, weight: float, maximised: bool) -> None:
    count, scale = len(message), 1.0 if maximised else 1 / weight
    for column in range(count):
        top, total = -np.inf, 0.0
        for place in range(column, len(joint), count):
            top = max(top, joint[np.uint64(place)] * scale)
        if maximised or top == -np.inf:
            message[column] = top
            continue
        for place in range(column, len(joint), count):
            total += math.exp(joint[np.uint64(place)] * scale - top)
        message[column] = weight * (top + math.log(total))


@subroutine
def _believe(joint: Floats, message: Floats, context: Floats, weight: float, maximised: bool) -> float:
    """Turn a mini-bucket's table into its belief, and return the conditional entropy."""
    count, scale, top = len(message), 1 / weight, -np.inf
    for start in range(0, len(joint), count):
        for column in range(count):
            place = np.uint64(start + column)
            sent = message[column] if message[column] > -np.inf else 0.0
            joint[place] = (joint[place] - sent) * scale + context[column]
            top = max(top, joint[place])
    entropy, total = 0.0, 1e-300
    for start in range(0, 0 if maximised else len(joint), count):
        for column in range(count):
            place = np.uint64(start + column)
            log_belief, joint[place] = joint[place], 0.0
            if log_belief > top - 2 * SUM_DEPTH:
                joint[place] = math.exp(log_belief - top)
                entropy -= joint[place] * (log_belief - context[column])
                total += joint[place]
    return entropy / total


@subroutine
def _project(
    scopes: Scopes, clique: int, joint: Floats, table: int, logs: Floats, maximised: bool, depth: float
) -> None:
    """Put the log-belief on a table's scope into `logs`, with a largest value of 0."""
    start, end, top = scopes.starts[table], scopes.starts[table + 1], -np.inf
    for place in range(start, end):
        logs[place] = -np.inf if maximised else 0.0
    _transfer(scopes, clique, joint, table, logs, MAXIMISE if maximised else SUM)
    for place in range(start, end):
        if not maximised:
            logs[place] = math.log(logs[place]) if logs[place] > 0 else -np.inf
        top = max(top, logs[place])
    for place in range(start, end):
        logs[place] = max(logs[place] - top, -depth if maximised else -SUM_DEPTH) if top > -np.inf else 0.0


@subroutine
def _average(starts: Ints, first: int, last: int, homes: Ints, state: State, maximised: bool) -> None:
    """Move the shifts first:last towards their weighted mean log-belief, and leave each belief's change.

    Contexts are stale, so a full move may overshoot. Each entry slows down when it turns back.
    """
    values = state.values
    contexts = state.contexts
    weights = state.weights
    moves = state.moves
    rates = state.rates
    for entry in range(starts[first + 1] - starts[first]):
        mean, total, agreement = 0.0, 0.0, 0.0
        for shift in range(first, last):
            mean += weights[homes[shift]] * contexts[starts[shift] + entry]
            total += weights[homes[shift]]
        for shift in range(first, last):
            place = starts[shift] + entry
            move = mean / total - contexts[place]
            agreement += move * moves[place]
            moves[place] = move
        rate = rates[starts[first] + entry] * (SLOWING if agreement < 0 else SPEEDING)
        rates[starts[first] + entry] = rate = min(max(rate, LEAST_RATE), 1.0)
        for shift in range(first, last):
            place = starts[shift] + entry
            values[place] += weights[homes[shift]] * rate * moves[place]
            contexts[place] = rate * moves[place] if maximised else math.exp(rate * moves[place])


@subroutine
def _room(scopes: Scopes, wiring: Wiring, first: int, member: int) -> int:
    """Where a mini-bucket starts in `joints`, in a step that begins with `first`."""
    return scopes.starts[len(wiring.homes) + member] - scopes.starts[len(wiring.homes) + first]


@subroutine
def _fill(scopes: Scopes, wiring: Wiring, state: State, first: int, member: int, sending: np.bool_) -> None:
    """Add up a mini-bucket's tables, and either send its message or turn the sum into its belief."""
    joint = state.joints[_room(scopes, wiring, first, member) : _room(scopes, wiring, first, member + 1)]
    message = wiring.first_message + member
    for place in range(len(joint)):
        joint[place] = 0.0
    for table in wiring.inputs[wiring.input_offsets[member] : wiring.input_offsets[member + 1]]:
        _transfer(scopes, len(wiring.homes) + member, joint, table, state.values, ADD)
    start, end = scopes.starts[message], scopes.starts[message + 1]
    sent, weight, maximised = state.values[start:end], state.weights[member], wiring.maximised[member]
    if sending:
        _send(joint, sent, weight, maximised)
    else:
        state.entropies[member] = _believe(joint, sent, state.contexts[start:end], weight, maximised)


@subroutine
def _listen(scopes: Scopes, wiring: Wiring, state: State, first: int, table: int) -> None:
    """Make a table's context the belief of its home."""
    home, maximised = wiring.homes[table], wiring.maximised[first]
    joint = state.joints[_room(scopes, wiring, first, home) :]
    _project(scopes, len(wiring.homes) + home, joint, table, state.contexts, maximised, wiring.depth)


@subroutine
def _match(scopes: Scopes, wiring: Wiring, state: State, step: int) -> None:
    """Make the step's beliefs agree on each match in turn."""
    first, end = wiring.firsts[step], wiring.step_matches[step + 1]
    mode = ADD if wiring.maximised[first] else MULTIPLY
    for match in range(wiring.step_matches[step], end):
        start, stop = wiring.match_shifts[match], wiring.match_shifts[match + 1]
        for shift in range(start, stop):
            _listen(scopes, wiring, state, first, shift)
        _average(scopes.starts, start, stop, wiring.homes, state, wiring.maximised[first])
        if match + 1 < end:  # the next match must see this one's changes
            for shift in range(start, stop):
                joint = state.joints[_room(scopes, wiring, first, wiring.homes[shift]) :]
                _transfer(scopes, len(wiring.homes) + wiring.homes[shift], joint, shift, state.contexts, mode)


@kernel
def sweep(scopes: Scopes, wiring: Wiring, state: State, steps: Ints, forwards: bool) -> None:
    """Going forwards, match each step's beliefs and send its messages. Going back, renew their contexts."""
    for step in steps:
        first, last = wiring.firsts[step], wiring.firsts[step + 1]
        if last > first + 1 or not forwards:
            for member in range(first, last):
                _fill(scopes, wiring, state, first, member, BELIEVING)
        if forwards:
            _match(scopes, wiring, state, step)
            for member in range(first, last):
                _fill(scopes, wiring, state, first, member, SENDING)
        else:
            for table in wiring.inputs[wiring.input_offsets[first] : wiring.input_offsets[last]]:
                if wiring.listening[table]:
                    _listen(scopes, wiring, state, first, table)
