"""A cluster's workers as provers. They are sent steps and return steps, which are replayed here.

An `Employer` has parts to hand out: the leaves of a tree, the slices of a sum, or components. A job
holds the steps from the employer's `Trunk` to some parts. A worker replays them, works on the parts with the
code that a thread would use, and replies with the text of a certificate.
"""

import math
import pickle
import queue
import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from messagepassing import Budget, Model, OverBudget
from messagepassing.cluster import Cluster, Server, Worker, WorkerLost
from messagepassing.errors import notices
from messagepassing.threads import in_background
from polytope.proof.certificate import Certificate, Line, lines_of
from polytope.proof.checking import posed_for_replay
from polytope.proof.derivation import Bound, Origin, Problem, Rejected, Step, require
from polytope.proof.questions import Question
from polytope.proof.remote import Posing
from polytope.proof.replay import Derived, Hearer, replay
from polytope.provers import tuning
from polytope.provers.proof_trees import Trace
from polytope.provers.searches import prover_for

Hand = Callable[..., list[Bound]]  # on a worker: given a job's ends and then its details
Training = Callable[..., Hand]  # on a worker: given a trunk's tops. It travels there, so it must pickle.

UNUSED = "The cluster was given no work, since the search had no part to spare while a worker was ready."

_crews: dict[Origin, "Crew"] = {}  # by the posed problem


def crew_for(problem: Problem) -> "Crew | None":
    """The crew whose workers can derive this problem, if there is one."""
    if not _crews:
        return None
    *_, posed = problem.origin.lineage()
    return _crews.get(posed)


@dataclass(frozen=True, eq=False, kw_only=True)
class Primed(Bound):
    """A bound that travels with a warm start for its problem. No step rests on that, so it goes unchecked."""

    warm_start: np.ndarray


def primed(bound: Bound, warm_start: object) -> Bound:
    """Only bytes are taken, so that no worker can pass on a NaN."""
    if not isinstance(warm_start, np.ndarray) or warm_start.dtype != np.int8:
        return bound
    return Primed(bound.origin, bound.interval, bound.step, warm_start=warm_start)


def warm_start_of(result: Derived) -> np.ndarray | None:
    return result.warm_start if isinstance(result, Primed) else None


class Trunk:
    """What an employer's jobs share. A worker replays the steps to its `tops`, and is trained, once."""

    def __init__(self, tops: Sequence[Problem], training: Training) -> None:
        self.tops, self.key = tops, uuid.uuid4().hex
        self.briefing = _lines_to(tops), training
        self.briefed: set[Worker] = set()


class Job(NamedTuple):
    trunk: Trunk  # the reply is replayed within the budget of its first top
    ends: Sequence[Derived]  # which the steps of the reply may rest on, as on the tops
    details: tuple
    seconds: float  # that it should take at most
    trace: Trace | None  # hears the reply's replay. Without one, a trusted worker's word is taken.
    settle: Callable[[list[Bound] | None], None]  # is called once: with None, if no good reply came


class Employer(Protocol):
    @property
    def is_finished(self) -> bool:
        """Whether it will never have another job."""

    def job(self, would_wait: bool) -> Job | None:
        """Some work for a worker, which may have other work to finish first."""


class _Request(NamedTuple):
    """A job as it travels."""

    trunk: str
    briefing: tuple[tuple[Line, ...], Training] | None  # unless the worker has it
    lines: tuple[Line, ...]
    details: tuple
    is_trusted: bool


class _Return(NamedTuple):
    worker: Worker
    job: Job
    reply: Future[bytes]


class Crew:
    """While it is entered, one thread hands out jobs, and another takes in replies. Others may `help`.

    `is_trusted` makes the workers part of the checker for sums, whose replay would be the whole work again.
    """

    def __init__(
        self, address: str, model: Model, question: Question, posed: Problem, search: str, is_trusted: bool
    ) -> None:
        posing = partial(posed_for_replay, model, question, search == "field")
        self.is_trusted = is_trusted
        self.took_a_word = False  # of a trusted worker
        self._was_used = False
        self._posed = posed
        self._cluster = Cluster(address, partial(_open_site, posing, search, posed.budget.memory))
        self._employers: list[Employer] = []
        self._returned = queue.Queue[_Return]()  # a SimpleQueue's `get` can lose its timeout to a rival
        self._news, self._closing = threading.Event(), threading.Event()
        self._loops: list[Future] = []
        self._mentioned: set[str] = set()

    def __enter__(self) -> "Crew":
        _crews[self._posed.origin] = self
        self._loops = [in_background(self._hand_out), in_background(self._take_in)]
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        del _crews[self._posed.origin]
        if not (failure or self._was_used or self._mentioned):
            self.mention(UNUSED)
        self._closing.set()
        self._news.set()
        try:
            self._cluster.close()
        finally:
            for loop in self._loops:
                if error := loop.exception():  # it waits
                    notices.warning("The cluster was left idle by a fault: %r", error)

    @property
    def threads(self) -> int:
        return self._cluster.threads

    @property
    def employers(self) -> list[Employer]:
        return self._employers.copy()

    def mention(self, notice: str) -> None:
        """Tell the user, once."""
        if notice not in self._mentioned:
            self._mentioned.add(notice)
            notices.warning(notice)

    def employ(self, employer: Employer) -> None:
        self._employers.append(employer)
        self._news.set()

    def help(self, wait: bool = False) -> bool:
        """Take in a reply if there is one, and say if there was. It raises a fault of the crew's threads."""
        for loop in self._loops:
            if loop.done():
                loop.result()
        try:
            returned = self._returned.get(wait, tuning.LEAF_POLL_SECONDS)
        except queue.Empty:
            return False
        self._settle(returned)
        self._news.set()
        return True

    def _take_in(self) -> None:
        while not self._closing.is_set():
            self.help(wait=True)

    def _hand_out(self) -> None:
        while not self._closing.is_set():
            self._news.clear()
            if not any([self._send(employer) for employer in self.employers]):  # noqa: C419  (each has a turn)
                self._news.wait(tuning.LEAF_POLL_SECONDS)

    def _send(self, employer: Employer) -> bool:
        """Send one job, unless the workers are full, or their replies come faster than they are replayed."""
        if employer.is_finished:
            self._employers.remove(employer)
            return False
        worker = self._cluster.vacancy() if self._returned.qsize() <= self.threads else None
        if not (worker and (job := employer.job(would_wait=worker.load >= 1))):
            return False
        trunk = job.trunk
        briefing = None if worker in trunk.briefed else trunk.briefing
        lines = _lines_to(job.ends, trunk.tops)
        request = _Request(trunk.key, briefing, lines, job.details, self._takes_word(job))
        patience = tuning.WORKER_PATIENCE_SECONDS + tuning.WORKER_PATIENCE_FACTOR * job.seconds
        reply = self._cluster.submit(worker, request, patience)
        self._was_used = True
        reply.add_done_callback(lambda _: self._returned.put(_Return(worker, job, reply)))
        return True

    def _takes_word(self, job: Job) -> bool:
        return self.is_trusted and job.trace is None

    def _settle(self, returned: _Return) -> None:
        worker, job, reply = returned
        budget, bounds = job.trunk.tops[0].budget, None
        try:
            bounds = self._bounds_in(reply.result(), job, budget.within(threads=1))
            job.trunk.briefed.add(worker)
        except WorkerLost:
            pass
        except Exception as error:  # a damaged pickle can raise anything, and the job must still be settled
            if not budget.spent:
                self._reject(worker, error)
        try:
            with suppress(OverBudget):
                job.settle(bounds)
        except Rejected as error:  # a bound that is true, but of another problem
            self._reject(worker, error)

    def _reject(self, worker: Worker, error: Exception) -> None:
        self._cluster.dismiss(worker, f"its steps were rejected: {error}")

    def _bounds_in(self, reply: bytes, job: Job, budget: Budget) -> list[Bound]:
        given = [self._posed.under(budget), *job.trunk.tops, *job.ends]
        if self._takes_word(job):
            bounds = _vouched(given, cast(Problem, job.ends[0]), reply)
            self.took_a_word = True
            return bounds
        results = _replayed(given, Certificate.from_bytes(reply, budget).steps, job.trace or _unheard)
        require(all(isinstance(each, Bound) for each in results), "a result is not a bound")
        return cast(list[Bound], results)


def _lines_to(results: Sequence[Derived], known: Sequence[Derived] = ()) -> tuple[Line, ...]:
    """The steps that lead on from the known results. The last line only lists the results.

    Its arguments are their warm starts, by their places in the list.
    """
    starts = {str(place): each.warm_start for place, each in enumerate(results) if isinstance(each, Primed)}
    listing = Step("list", tuple(cast(Step, each.step) for each in results), starts)
    lines = lines_of(listing, [cast(Step, each.step) for each in known])
    return lines or (Line("list", (), {}),)


def _replayed(given: Sequence[Derived], lines: Sequence[Line], hearer: Hearer) -> list[Derived]:
    """The results that `_lines_to` listed. The posed problem is given first, and then what was known."""
    require(lines, "there are no steps")
    *steps, listing = lines
    results = replay(given, dict(enumerate(steps, len(given))), listing.premises, hearer)
    return [
        primed(each, listing.arguments.get(str(place))) if isinstance(each, Bound) else each
        for place, each in enumerate(results)
    ]


def _vouched(given: Sequence[Derived], problem: Problem, reply: bytes) -> list[Bound]:
    """Bounds on a problem with a trusted worker's intervals, and its steps for the certificate."""
    require(reply, "the reply is empty")
    lines, intervals = pickle.loads(reply)
    steps = [cast(Step, each.step) for each in given]
    for rule, premises, arguments in lines:
        steps.append(Step(rule, tuple(steps[number] for number in premises), arguments))
    pairs = zip(intervals, steps[-1].premises, strict=True)
    return [Bound(problem.origin, interval, step) for interval, step in pairs]


def _unheard(*_: object) -> None:
    """A replay keeps the decoders only if it has a hearer."""


class _Site:
    """A worker's side. Any number of its threads may be in it."""

    def __init__(self, posed: Problem) -> None:
        self._posed = posed
        self._trunks: dict[str, tuple[list[Derived], Hand]] = {}
        self._briefing = threading.Lock()

    def __call__(self, request: _Request) -> bytes:
        with self._briefing:
            if request.briefing and request.trunk not in self._trunks:
                lines, training = request.briefing
                tops = self._derived([], lines)
                self._trunks[request.trunk] = tops, training(*tops)
        tops, hand = self._trunks[request.trunk]
        ends, found = self._derived(tops, request.lines), []
        with suppress(OverBudget):
            found = hand(ends, *request.details)
        lines = _lines_to(found, [*tops, *ends])
        if request.is_trusted:
            return pickle.dumps((lines, [bound.about(ends[0].origin) for bound in found]))
        return Certificate("", Question("map"), -math.inf, math.inf, lines).to_bytes()

    def _derived(self, known: Sequence[Derived], lines: Sequence[Line]) -> list[Any]:
        results = _replayed([self._posed, *known], lines, _unheard)
        return [each.under(self._posed.budget) if isinstance(each, Problem) else each for each in results]


def _open_site(posing: Posing, search: str, memory: int, budget: Budget) -> Server:
    prover_for(search)  # so that no job waits for the compiler
    return _Site(posing(replace(budget, memory=memory)))
