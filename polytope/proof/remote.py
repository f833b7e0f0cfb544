"""Have a cluster replay subtrees of a certificate. Its machines are then part of the checker.

A subtree is a bound that only `join` uses, with the steps that it rests on. A `join` reads nothing of a bound
but its interval on the nearest part, so that interval can stand in for all those steps.
"""

import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial

from messagepassing.budget import Budget, clock
from messagepassing.cluster import Cluster, Server
from messagepassing.threads import in_background
from polytope.proof.certificate import Line
from polytope.proof.derivation import REFUSALS, Bound, Interval, Problem, Rejected, Step, require
from polytope.proof.replay import POLL_SECONDS, StandIn, replay

SHARES_PER_THREAD = 8  # subtrees differ in cost, so each thread of the cluster should get several
SILENT_SECONDS = 10.0  # without a reply; workers usually start sooner

Posing = Callable[[Budget], Problem]  # it travels to the workers, with the model
Lines = Mapping[int, Line]
Subtrees = dict[int, int]  # the step of each bound, and that of its part
Accepted = dict[int, tuple[int, Interval]]  # for the step of each bound: its part's, and the interval on that


def replayed_remotely(
    address: str, posing: Posing, problem: Problem, lines: Lines
) -> tuple[Lines, dict[int, StandIn]]:
    """The steps that are left to replay here, with a stand-in for each subtree that was accepted.

    What a worker rejects or loses is left too, so the first step that fails is still found here.
    `problem` is what `posing` gave here.
    """
    with Cluster(address, partial(_server, posing, problem.budget.memory)) as cluster:
        accepted = _accepted(cluster, problem, lines)
    covered = _behind(lines, accepted)
    shortened = dict(lines)
    stand_ins: dict[int, StandIn] = {}
    for number, (part, interval) in accepted.items():
        shortened[number] = Line(lines[number].rule, (part,), {})
        stand_ins[number] = partial(_vouched, interval)
    return _behind(shortened, lines.keys() - covered.keys()), stand_ins


def _vouched(interval: Interval, part: Problem) -> Bound:
    return Bound(part.origin, interval, Step("vouched", (), {}))


def _accepted(cluster: Cluster, problem: Problem, lines: Lines) -> Accepted:
    """While the cluster is silent, this machine replays a share too. A share's first answer counts."""
    waiting = _shares(lines, SHARES_PER_THREAD * max(1, cluster.threads))
    unanswered: dict[Future[bytes], Subtrees] = {}
    accepted: Accepted = {}
    here = problem.under(problem.budget.within())
    backup: Future[bytes] | None = None
    last_heard = clock()
    try:
        while not problem.budget.spent and ((waiting and cluster.present) or unanswered):
            if reply := next(filter(Future.done, unanswered), None):
                accepted |= _read(reply)
                share = unanswered[reply]
                unanswered = {each: other for each, other in unanswered.items() if other is not share}
                if reply is not backup:
                    last_heard = clock()
            elif waiting and (worker := cluster.vacancy()):
                share = waiting.pop()
                unanswered[cluster.submit(worker, (_behind(lines, share), share))] = share
            elif clock() > last_heard + SILENT_SECONDS and (backup is None or backup.done()):
                share = waiting.pop() if waiting else next(reversed(unanswered.values()))
                backup = in_background(partial(_replay_share, here, (_behind(lines, share), share)))
                unanswered[backup] = share
            else:
                time.sleep(POLL_SECONDS)
    finally:
        here.budget.stop()
        if backup:
            wait([backup])
    return accepted


def _read(reply: Future[bytes]) -> Accepted:
    if not reply.exception():
        with suppress(EOFError, pickle.UnpicklingError):  # a cancelled request has an empty reply
            return pickle.loads(reply.result())
    return {}


def _server(posing: Posing, memory: int, budget: Budget) -> Server:
    return partial(_replay_share, posing(replace(budget, memory=memory)))


def _replay_share(problem: Problem, request: tuple[Lines, Subtrees]) -> bytes:
    """Each subtree's part and interval, or nothing if any step fails."""
    lines, subtrees = request
    wanted, found = [*subtrees, *subtrees.values()], {}
    try:
        results = dict(zip(wanted, replay([problem], lines, wanted), strict=True))
        for number, place in subtrees.items():
            bound, part = results[number], results[place]
            if not (isinstance(bound, Bound) and isinstance(part, Problem)):
                raise Rejected("it is no bound on a part")
            require(bound.origin.nearest_part()[0] is part.origin, "it is on another part")
            found[number] = place, bound.about(part.origin)
    except REFUSALS:
        found = {}
    return pickle.dumps(found)


def _earlier(lines: Lines, number: int) -> list[int]:
    return [premise for premise in lines[number].premises if 0 < premise < number]


def _behind(lines: Lines, numbers: Iterable[int]) -> dict[int, Line]:
    """These steps, and all that they rest on."""
    found, pending = {}, list(numbers)
    while pending:
        if (number := pending.pop()) not in found:
            found[number] = lines[number]
            pending += _earlier(lines, number)
    return found


def _shares(lines: Lines, count: int) -> list[Subtrees]:
    """About so many sets of subtrees, with similar numbers of leaves. This affects only speed."""
    leaves, users = _leaf_counts(lines), defaultdict(set)
    for line in lines.values():
        for premise in line.premises:
            users[premise].add(line.rule)
    most = max(1, leaves.get(len(lines), 0) // count)
    shares: list[Subtrees] = []
    filled, seen, pending = most, set(), [len(lines)] if lines else []
    while pending:
        if (number := pending.pop()) in seen:
            continue
        seen.add(number)
        if users[number] == {"join"} and leaves[number] <= most and (part := _part_of(lines, number)):
            if filled >= most:
                shares.append({})
                filled = 0
            shares[-1][number] = part
            filled += max(1, leaves[number])
        elif leaves[number]:
            pending += _earlier(lines, number)
    return shares


def _leaf_counts(lines: Lines) -> dict[int, int]:
    """How many bounds each step joins, directly or not."""
    leaves: dict[int, int] = {}
    for number, line in lines.items():
        below = [leaves[premise] for premise in _earlier(lines, number)]
        joined = sum(max(1, count) for count in below) if line.rule == "join" else max(below, default=0)
        leaves[number] = min(joined, len(lines))
    return leaves


def _part_of(lines: Lines, number: int) -> int | None:
    """The `part` that a bound seems to be on, going by first premises. The worker makes sure of it."""
    joins = 0
    while lines[number].rule != "part" or joins:
        joins += (lines[number].rule == "join") - (lines[number].rule == "part")
        if not (earlier := _earlier(lines, number)):
            return None
        number = earlier[0]
    return number
