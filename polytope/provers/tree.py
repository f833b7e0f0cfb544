"""The tree of a best-first search, which holds a checked bound on the whole at all times."""

from __future__ import annotations

import heapq
import itertools
import threading
from dataclasses import dataclass
from typing import Generic, TypeVar

from messagepassing.budget import Budget
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.splits import join

POLL_SECONDS = 0.02

State = TypeVar("State")


@dataclass(eq=False)
class Node:
    bound: Bound
    parent: Node | None = None
    children: tuple[Node, ...] = ()


@dataclass(frozen=True, eq=False)
class Leaf(Generic[State]):
    """An open node, with what it takes to work on it."""

    node: Node
    problem: Problem
    state: State


class Tree(Generic[State]):
    """Threads `take` a leaf, and `give_back` the leaves that replace it."""

    def __init__(self, leaf: Leaf[State]) -> None:
        self.root = leaf.node
        self.branchings = 0
        self._order = itertools.count()
        self._open = [(0.0, next(self._order), leaf)]
        self._taken = 0
        self._changed = threading.Condition()

    @property
    def open_count(self) -> int:
        return len(self._open)

    @property
    def exhausted(self) -> bool:
        return not self._open and not self._taken

    def take(self, budget: Budget) -> Leaf[State] | None:
        """The leaf with the highest bound, once there is one; None if the work or the time is over."""
        with self._changed:
            while not self.exhausted and not budget.spent:
                if self._open:
                    self._taken += 1
                    return heapq.heappop(self._open)[-1]
                self._changed.wait(POLL_SECONDS)
        return None

    def give_back(self, taken: Leaf[State], leaves: list[Leaf[State]]) -> None:
        """Replace a leaf by nothing if it is finished, by itself to go on later, or by its parts."""
        with self._changed:
            if len(leaves) > 1:
                taken.node.children = tuple(leaf.node for leaf in leaves)
                self.branchings += 1
            for leaf in leaves:
                heapq.heappush(self._open, (-leaf.node.bound.upper, next(self._order), leaf))
            self._taken -= 1
            self._changed.notify_all()

    def lower(self, node: Node, bound: Bound) -> bool:
        """Keep a better bound on a node, carry it up the tree, and say whether it reached the root."""
        with self._changed:
            while bound.upper < node.bound.upper:
                node.bound = bound
                if node.parent is None:
                    return True
                node = node.parent
                if max(child.bound.upper for child in node.children) >= node.bound.upper:
                    break
                bound = join(*(child.bound for child in node.children))
        return False
