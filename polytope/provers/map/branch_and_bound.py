"""The one best-first branch and bound. Its tree holds a checked bound on the whole at all times.

Each leaf carries what bounds and splits it. That sees neither the tree nor the ledger, so leaves can be
expanded anywhere and in any order.
"""

from __future__ import annotations

import heapq
import itertools
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from messagepassing import Budget
from messagepassing.arrays import Ints
from messagepassing.threads import on_threads
from polytope.proof.derivation import Bound, Problem, Step
from polytope.proof.rules.splits import join
from polytope.provers import tuning
from polytope.provers.ledger import Ledger


@dataclass(frozen=True, eq=False)
class Leaf:
    """A subproblem, with all that it takes to work on it."""

    problem: Problem
    bound: Bound
    expand: Callable[[Leaf, float, Budget], Expansion]  # given the leaf itself, a cutoff and a turn
    size: int  # bytes, while it is open


@dataclass(frozen=True, eq=False)
class Expansion:
    """A leaf has no children if it is finished, one if it goes on later, and else one for each branch."""

    bound: Bound
    children: Sequence[Leaf] = ()
    assignment: Ints | None = None  # of the ledger's problem
    label: str = ""  # for the bound, in place of the size of the tree


@dataclass(eq=False)
class _TreeNode:
    bound: Bound
    parent: _TreeNode | None = None
    children: Sequence[_TreeNode] = ()

    def lower(self, bound: Bound) -> None:
        """Keep a better bound, and carry it up the tree."""
        node = self
        while bound.upper < node.bound.upper:
            node.bound = bound
            if node.parent is None:
                return
            node = node.parent
            if max(child.bound.upper for child in node.children) >= node.bound.upper:
                return
            bound = join(*(child.bound for child in node.children))


class BranchAndBound:
    """A prover. It ends once its proof passes `allowance` bytes."""

    def __init__(self, ledger: Ledger, root: Leaf, name: str, allowance: float = math.inf) -> None:
        self._ledger = ledger
        self._name = name
        self._allowance = min(allowance, tuning.MOST_TREE_PROOF_BYTES)
        self._root = _TreeNode(root.bound)
        self._branchings = 0
        self._open: list[tuple[float, int, _TreeNode, Leaf]] = []
        self._arrivals = itertools.count()  # breaks ties in the heap
        self._taken = self._open_bytes = self._proof_bytes = 0
        self._changed = threading.Condition()
        self._push(self._root, root)

    def __call__(self, turn: Budget, branchings: float = math.inf) -> bool:
        """Expand leaves on every thread of the turn, while the tree has fewer than so many branchings."""
        on_threads(lambda _, shared: self._work(shared, branchings), range(turn.threads), turn)
        return bool(self._open) and self._proof_bytes <= self._allowance

    def _work(self, turn: Budget, branchings: float) -> None:
        ledger = self._ledger
        while taken := self._take(turn, branchings):
            node, leaf = taken
            expansion = Expansion(leaf.bound, [leaf])  # the leaf stays open if its strategy raises
            try:
                cutoff = ledger.cutoff
                beaten = leaf.bound.upper <= cutoff
                expansion = Expansion(leaf.bound) if beaten else leaf.expand(leaf, cutoff, turn)
            finally:
                self._replace(node, leaf, expansion)
            if expansion.assignment is not None:
                ledger.offer_assignment(ledger.problem, expansion.assignment, f"rounding in {self._name}")
            label = expansion.label or f"{self._name} on {self._branchings + 1:,} leaves"
            ledger.offer(self._root.bound, label)

    def _take(self, turn: Budget, branchings: float) -> tuple[_TreeNode, Leaf] | None:
        """The leaf with the highest bound, once there is one; None if the work or the time is over."""
        with self._changed:
            while (self._open or self._taken) and not (turn.spent or self._ledger.closed):
                if self._branchings >= branchings or self._proof_bytes > self._allowance:
                    break
                turn.require_memory(self._open_bytes + self._proof_bytes)
                if self._open:
                    *_, node, leaf = heapq.heappop(self._open)
                    self._open_bytes -= leaf.size
                    self._taken += 1
                    return node, leaf
                self._changed.wait(tuning.LEAF_POLL_SECONDS)
        return None

    def _replace(self, node: _TreeNode, leaf: Leaf, expansion: Expansion) -> None:
        children = expansion.children
        with self._changed:
            self._taken -= 1
            self._changed.notify_all()
            node.lower(expansion.bound)
            if len(children) == 1:
                self._push(node, children[0])
                return
            for bound in [expansion.bound, *(child.bound for child in children)]:
                self._proof_bytes += _bytes_between(bound.step, leaf.problem.step)
            if children:
                self._branchings += 1
                node.children = [_TreeNode(child.bound, node) for child in children]
                for child_node, child in zip(node.children, children, strict=True):
                    self._push(child_node, child)
                node.lower(join(*(child.bound for child in children)))

    def _push(self, node: _TreeNode, leaf: Leaf) -> None:
        heapq.heappush(self._open, (-leaf.bound.upper, next(self._arrivals), node, leaf))
        self._open_bytes += leaf.size


def _bytes_between(last: Step | None, first: Step | None) -> int:
    total = 0
    while last is not None and last is not first:
        total += sum(np.asarray(argument).nbytes for argument in last.arguments.values())
        last = last.premises[0]
    return total
