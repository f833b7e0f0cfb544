"""The one best-first branch and bound. Its tree holds a checked bound on the whole at all times.

Each leaf carries what bounds and splits it. That sees neither the tree nor the ledger, so leaves can be
expanded anywhere and in any order.
"""

from __future__ import annotations

import heapq
import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from messagepassing import Budget
from messagepassing.arrays import Ints
from messagepassing.budget import clock
from messagepassing.threads import on_threads
from polytope.proof.certificate import lines_of
from polytope.proof.derivation import Bound, Problem, Step
from polytope.provers import tuning
from polytope.provers.crew import Crew, crew_for
from polytope.provers.ledger import Ledger
from polytope.provers.proof_trees import Trace, TreeNode


@dataclass(frozen=True, eq=False)
class Leaf:
    """A subproblem, with all that it takes to work on it."""

    problem: Problem
    bound: Bound
    expand: Callable[[Leaf, float, Budget], Expansion]  # given the leaf itself, a cutoff and a turn
    own_size: int  # bytes, while it is open
    warm_start: np.ndarray | None = None  # of int8; it goes to workers and back, so it may hold any values

    @property
    def size(self) -> int:
        return self.own_size + (0 if self.warm_start is None else self.warm_start.nbytes)


@dataclass(frozen=True, eq=False)
class Expansion:
    """A leaf has no children if it is finished, one if it goes on later, and else one for each branch."""

    bound: Bound
    children: Sequence[Leaf] = ()
    assignment: Ints | None = None  # of the ledger's problem
    label: str = ""  # for the bound, in place of the size of the tree


class OpenLeaf(NamedTuple):
    node: TreeNode
    leaf: Leaf
    bound_bytes: float = 0  # of the certificate, which a better bound on the leaf makes needless


class _Frontier:
    """The open leaves, the highest bound first. While they take over `room` bytes, the newest come first.

    Leaves that must stay on this machine go before all. A paused one would lose its solver's state elsewhere.
    """

    def __init__(self) -> None:
        self.bytes = 0
        self.room = math.inf
        self.staying: deque[OpenLeaf] = deque()
        self._heap: list[tuple[float, int, OpenLeaf]] = []
        self._dive: list[OpenLeaf] = []
        self._arrivals = itertools.count()  # breaks ties in the heap

    def __len__(self) -> int:
        return len(self.staying) + len(self._heap) + len(self._dive)

    def __iter__(self) -> Iterator[OpenLeaf]:
        return itertools.chain(self.staying, self._dive, (item for *_, item in self._heap))

    def push(self, item: OpenLeaf, stays: bool = False) -> None:
        self.bytes += item.leaf.size
        if stays:
            self.staying.append(item)
        elif self.bytes > self.room:
            self._dive.append(item)
        else:
            heapq.heappush(self._heap, (-item.leaf.bound.upper, next(self._arrivals), item))

    def pop(self, to_send: bool) -> OpenLeaf | None:
        if self.staying and not to_send:
            item = self.staying.popleft()
        elif self._dive:
            item = self._dive.pop()
        elif self._heap:
            item = heapq.heappop(self._heap)[-1]
        else:
            return None
        self.bytes -= item.leaf.size
        return item


class BranchAndBound:
    """A prover, which any number of threads may be in at once. It ends once its proof passes `allowance`."""

    def __init__(self, ledger: Ledger, root: Leaf, name: str, allowance: float = math.inf) -> None:
        self.ledger, self.name, self.root_problem = ledger, name, root.problem
        self._allowance = min(allowance, tuning.MOST_TREE_PROOF_BYTES)
        self._root = TreeNode(root.bound)
        self._open = _Frontier()
        self._open.push(OpenLeaf(self._root, root), stays=True)
        self._leaf_count = 1
        self._branchings = self._taken = self._threads = 0
        self._written_bytes = self._held_bytes = 0.0  # of the proof: in a certificate, and in memory
        self._label = ""  # of the next report, if the last expansion gave one
        self._leading_label: str | None = None  # of the last report that lowered the ledger's upper bound
        self._report_due = 0.0
        self._memory = math.inf  # of the last turn
        self._crew: Crew | None = None
        self._changed = threading.Condition()

    def __call__(self, turn: Budget, branchings: float = math.inf) -> bool:
        """Expand leaves on every thread of the turn, while the tree has fewer than so many branchings."""
        self._open.room = tuning.BEST_FIRST_MEMORY_SHARE * turn.memory
        self._memory = turn.memory
        self._find_crew()
        try:
            on_threads(lambda _, shared: self._work(shared, branchings), range(turn.threads), turn)
        finally:
            self._report()
        return self.is_unfinished

    def expand_whole_leaves(self, share: Budget, limit: Budget) -> None:
        """Start leaves until `share` is spent, and go on with a paused one until `limit` is."""
        while (self._open.staying or not share.spent) and self._goes_on(limit) and (item := self.take()):
            self.expand(item, limit)

    @property
    def open_count(self) -> int:
        return len(self._open)

    @property
    def open_leaves(self) -> list[Leaf]:
        with self._changed:
            return [item.leaf for item in self._open]

    @property
    def taken_count(self) -> int:
        return self._taken

    @property
    def is_at_work(self) -> bool:
        return self._threads > 0

    @property
    def has_room(self) -> bool:
        return self._open.bytes + self._held_bytes <= self._memory

    @property
    def has_spare_work(self) -> bool:
        """Whether one more thread would find a leaf."""
        return len(self._open) > 0 and len(self._open) + self._taken > self._threads

    @property
    def leads(self) -> bool:
        """Whether the ledger's upper bound is this tree's."""
        return self.ledger.upper_label == self._leading_label

    @property
    def bound(self) -> Bound:
        with self._changed:
            return self._root.joined()

    @property
    def is_unfinished(self) -> bool:
        with self._changed:
            return bool(self._open or self._taken) and self._written_bytes <= self._allowance

    def lead(self) -> None:
        """Count the ledger's present upper bound as this tree's."""
        self._leading_label = self.ledger.upper_label

    def _find_crew(self) -> None:
        with self._changed:
            if self._crew is None and (crew := crew_for(self.root_problem)):
                from polytope.provers.map.farming import farm_out  # which builds on this module

                self._crew = crew
                farm_out(self, crew)

    def _work(self, turn: Budget, branchings: float) -> None:
        """Replies come before leaves, since each stands for many."""
        waits = turn.threads > 1 or self._crew is not None
        with self._changed:
            self._threads += 1
        try:
            while self._branchings < branchings and self._goes_on(turn):
                if not (self._crew and self._crew.help()):
                    if item := self.take(wait=waits):
                        self.expand(item, turn)
                    elif not waits:  # others hold the leaves, and the scheduler may have a better use
                        return
                if clock() >= self._report_due:
                    self._report()
        finally:
            with self._changed:
                self._threads -= 1

    def _goes_on(self, turn: Budget) -> bool:
        if turn.spent or self.ledger.closed or not self.is_unfinished:
            return False
        turn.require_memory(self._open.bytes + self._held_bytes)
        return True

    def take(self, *, wait: bool = False, to_send: bool = False) -> OpenLeaf | None:
        """The next leaf that the cutoff has not beaten. With `wait`, one may still come within a moment."""
        cutoff = self.ledger.cutoff
        with self._changed:
            if wait and self._taken and not self._open:
                self._changed.wait(tuning.LEAF_POLL_SECONDS)
            while item := self._open.pop(to_send):
                if item.leaf.bound.upper > cutoff:
                    self._taken += 1
                    return item
        return None

    def expand(self, item: OpenLeaf, turn: Budget) -> None:
        """Work on a leaf that was taken. It stays open if its strategy raises."""
        ledger, leaf = self.ledger, item.leaf
        expansion = Expansion(leaf.bound, [leaf])
        try:
            expansion = leaf.expand(leaf, ledger.cutoff, turn)
            if expansion.assignment is not None:
                ledger.offer_assignment(ledger.problem, expansion.assignment, f"rounding in {self.name}")
        finally:
            self._replace(item, expansion)

    def put_back(self, item: OpenLeaf, stays: bool) -> None:
        """Open a leaf again that was taken. If it `stays`, it is not sent to a worker."""
        with self._changed:
            self._open.push(item, stays)
            self._taken -= 1
            self._changed.notify_all()

    def graft(
        self, item: OpenLeaf, bound: Bound, trace: Trace, reopen: Callable[[Problem, Bound], Leaf]
    ) -> None:
        """Give a leaf that was taken a bound that was replayed, with the branches and open leaves of that."""
        known = [cast(Step, item.leaf.problem.step), cast(Step, item.leaf.bound.step)]
        written, held = argument_bytes(line.arguments for line in lines_of(cast(Step, bound.step), known))
        with self._changed:
            nodes = list(trace.regrow(item.node, bound))
            for node in nodes:
                if problem := trace.problems.get(node.bound.step):
                    self._open.push(OpenLeaf(node, reopen(problem, node.bound)))
            self._label = ""
            self._leaf_count += len(nodes) - 1
            self._branchings += len(nodes) - 1
            self._written_bytes += written - item.bound_bytes
            self._held_bytes += held
            self._taken -= 1
            self._changed.notify_all()
            is_due = not self.is_at_work and (clock() >= self._report_due or not self.is_unfinished)
        if is_due:
            self._report()

    def _replace(self, item: OpenLeaf, expansion: Expansion) -> None:
        node, leaf, bound_bytes = item
        children, seen = expansion.children, {leaf.problem.step, leaf.bound.step}
        lasting, held = _bytes_behind((child.problem.step for child in children), seen)
        bounds = [expansion.bound, *(child.bound for child in children)]
        passing, held_by_bounds = _bytes_behind((bound.step for bound in bounds), seen)
        with self._changed:
            self._label = expansion.label
            if expansion.bound.upper < node.bound.upper:
                node.improve(expansion.bound)
            if passing:
                self._written_bytes += passing - bound_bytes
                bound_bytes = passing
            self._written_bytes += lasting
            self._held_bytes += held if children else held_by_bounds
            nodes: Sequence[TreeNode] = [node] * len(children)
            if len(children) > 1:
                nodes = node.split([child.bound for child in children])
                self._branchings += 1
                self._leaf_count += len(children) - 1
            for child_node, child in zip(nodes, children, strict=True):
                self._open.push(
                    OpenLeaf(child_node, child, bound_bytes / len(children)), stays=len(children) == 1
                )
            self._taken -= 1
            self._changed.notify_all()

    def _report(self) -> None:
        """Join the leaves' bounds, and offer the result. That takes a small share of the time."""
        ledger, began = self.ledger, clock()
        with self._changed:
            bound, upper = self._root.joined(), ledger.upper
            label = self._label or f"{self.name} on {self._leaf_count:,} leaves"
            if ledger.offer(bound, label) and ledger.upper < upper:
                self._leading_label = label
            if self.leads:
                ledger.hold(self, bound)
        self._report_due = clock() + (clock() - began) / tuning.TREE_REPORTING_SHARE


def proof_allowance(budget: Budget) -> float:
    """The bytes that a tree may add to a certificate in the time that is left."""
    return max(tuning.TREE_PROOF_BYTES_PER_SECOND * budget.seconds_left, tuning.LEAST_TREE_PROOF_BYTES)


def _bytes_behind(lasts: Iterable[Step | None], seen: set[Step | None]) -> tuple[int, int]:
    """What the steps that lead to these take in a certificate and in memory, apart from those seen."""
    arguments = []
    for step in lasts:
        while step is not None and step.premises and step not in seen:
            seen.add(step)
            arguments.append(step.arguments)
            step = step.premises[0]
    return argument_bytes(arguments)


def argument_bytes(arguments: Iterable[Mapping[str, object]]) -> tuple[int, int]:
    """What the arguments of some steps take in a certificate and in memory."""
    arrays = [value for each in arguments for value in each.values() if isinstance(value, np.ndarray)]
    return sum(array.size * _packed_size(array) for array in arrays), sum(array.nbytes for array in arrays)


def _packed_size(array: np.ndarray) -> int:
    if array.dtype != np.int64:
        return array.itemsize
    return np.min_scalar_type(-1 - int(np.abs(array).max(initial=0))).itemsize
