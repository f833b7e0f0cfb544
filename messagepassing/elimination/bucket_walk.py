"""The symbolic side of all elimination: which tables meet in each bucket, and the scope of its message."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from messagepassing import Budget, Layout
from messagepassing.arrays import Bools, Floats, Ints, offsets_of, owners_of
from messagepassing.kernels import kernel, subroutine

Scope = frozenset[int]  # of steps
Groups = list[tuple[list[int], Scope]]  # some tables, and a scope that covers theirs
Divide = Callable[[int, dict[int, Scope]], Groups]  # takes a step and its tables


@dataclass(frozen=True, eq=False)
class Buckets:
    """Step k eliminates order[k] from the buckets firsts[k] : firsts[k + 1]. Each sends one message."""

    layout: Layout  # the factors, then the messages, whose variables go from the first eliminated to the last
    order: Ints
    firsts: Ints
    messages: Ints  # the table that each bucket sends
    homes: Ints  # the bucket of each table; one past the last holds those with no variable to eliminate

    @property
    def count(self) -> int:
        return int(self.firsts[-1])

    @cached_property
    def steps(self) -> Ints:
        """The step of each bucket."""
        return owners_of(np.diff(self.firsts))

    @cached_property
    def inputs(self) -> tuple[Ints, Ints]:
        """(offsets, tables): bucket b holds tables[offsets[b] : offsets[b + 1]]."""
        counts = np.bincount(self.homes, minlength=self.count + 1)
        total = len(self.homes)
        keys = self.homes * total + np.arange(total)  # sorting these is faster than a stable argsort
        return offsets_of(counts), np.sort(keys) % total


class _BucketWalk(NamedTuple):
    """Each variable goes by the number of its step."""

    states: Floats
    absent: Bools
    seen: Bools  # all false between merges
    firsts: Ints
    heads: Ints  # the tables that wait for step k are heads[k], links[heads[k]], … until −1
    links: Ints
    receivers: Ints  # the message that each table went into, or −1
    offsets: Ints
    scopes: Ints  # at least half empty when a step begins, which is room for its message


def walk_buckets(
    layout: Layout,
    order: Ints,
    budget: Budget,
    absent: Bools | None = None,
    limit: float = math.inf,
    divide: Divide | None = None,
) -> Buckets:
    """Put each table in the bucket of its first variable, and send each bucket's message on in the same way.

    A bucket of more than `limit` entries becomes one for each group that `divide` returns. The steps marked
    `absent` count as being in no table, and `divide` may mark later ones.
    """
    count, factors = len(order), layout.factor_count
    most = factors + count + 1  # until a bucket is divided
    walk = _BucketWalk(
        states=layout.cardinalities[order].astype(float),
        absent=np.zeros(count, bool) if absent is None else absent,
        seen=np.zeros(count, bool),
        firsts=np.full(count + 1, factors),
        heads=np.full(count + 1, -1),
        links=np.empty(most, np.int64),
        receivers=np.full(most, -1),
        offsets=np.append(layout.scope_offsets, np.empty(most - factors, np.int64)),
        scopes=np.argsort(order)[layout.scope_variables],
    )
    _file_factors(walk, factors)
    step, message = 0, factors
    while step < count:
        budget.require()
        if 2 * walk.offsets[message] > len(walk.scopes):
            walk = walk._replace(scopes=np.resize(walk.scopes, 4 * walk.offsets[message]))
        step, message, too_large = _advance(walk, step, count, message, float(limit))
        if too_large and divide:
            for group, scope in divide(step, _waiting(walk, step)):
                later = sorted(other for other in scope if other > step and not walk.absent[other])
                walk = _sent(walk, group, message, later)
                message += 1
            step += 1
            walk.firsts[step] = message
    offsets = walk.offsets[: message + 1].copy()
    tables = Layout(layout.cardinalities, offsets, order[walk.scopes[: offsets[-1]]])
    receivers = walk.receivers[:message]
    homes = np.where(receivers < 0, message, receivers) - factors
    return Buckets(tables, order, walk.firsts - factors, np.arange(factors, message), homes)


def _waiting(walk: _BucketWalk, step: int) -> dict[int, Scope]:
    scopes = {}
    table = int(walk.heads[step])
    while table >= 0:
        scopes[table] = frozenset(walk.scopes[walk.offsets[table] : walk.offsets[table + 1]].tolist())
        table = int(walk.links[table])
    return dict(reversed(scopes.items()))


def _sent(walk: _BucketWalk, tables: list[int], message: int, scope: list[int]) -> _BucketWalk:
    """The walk once the tables have gone into a message on these steps, with room for one from each step."""
    start = walk.offsets[message]
    end = start + len(scope)
    if end > len(walk.scopes):
        walk = walk._replace(scopes=np.resize(walk.scopes, 4 * end))
    if message + len(walk.states) >= len(walk.links):
        more = {name: np.full(len(walk.links), -1) for name in ("links", "receivers", "offsets")}
        walk = walk._replace(**{name: np.append(getattr(walk, name), room) for name, room in more.items()})
    walk.receivers[tables] = message
    walk.scopes[start:end], walk.offsets[message + 1] = scope, end
    home = scope[0] if scope else len(walk.states)
    walk.links[message], walk.heads[home] = walk.heads[home], message
    return walk


@subroutine
def _file(walk: _BucketWalk, table: int) -> None:
    home = len(walk.states)
    for step in walk.scopes[walk.offsets[table] : walk.offsets[table + 1]]:
        if step < home and not walk.absent[step]:
            home = step
    walk.links[table] = walk.heads[home]
    walk.heads[home] = table


@kernel
def _file_factors(walk: _BucketWalk, factors: int) -> None:
    for factor in range(factors):
        _file(walk, factor)


@subroutine
def _merge(walk: _BucketWalk, step: int, message: int, limit: float) -> bool:
    """Give the message the later steps of the waiting tables, ascending. False if they pass the limit."""
    start = end = walk.offsets[message]
    size = walk.states[step]
    table = walk.heads[step]
    while table >= 0 and size <= limit:
        for other in walk.scopes[walk.offsets[table] : walk.offsets[table + 1]]:
            if other > step and not (walk.seen[other] or walk.absent[other]):
                place = end
                while place > start and walk.scopes[place - 1] > other:
                    walk.scopes[place] = walk.scopes[place - 1]
                    place -= 1
                walk.scopes[place] = other
                walk.seen[other] = True
                size *= walk.states[other]
                end += 1
        walk.receivers[table] = message
        table = walk.links[table]
    for other in walk.scopes[start:end]:
        walk.seen[other] = False
    walk.offsets[message + 1] = end
    return size <= limit


@kernel
def _advance(walk: _BucketWalk, step: int, stop: int, message: int, limit: float) -> tuple[int, int, bool]:
    """The next step and message, and whether that step's bucket is too large. It also stops for room."""
    while step < stop:
        while walk.absent[step] and walk.heads[step] >= 0:
            table = walk.heads[step]
            walk.heads[step] = walk.links[table]
            _file(walk, table)
        if not _merge(walk, step, message, limit):
            return step, message, True
        _file(walk, message)
        step += 1
        message += 1
        walk.firsts[step] = message
        if 2 * walk.offsets[message] > len(walk.scopes):
            break
    return step, message, False
