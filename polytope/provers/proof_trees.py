"""The tree of splits behind a bound, as it grows or as a replay shows it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from polytope.proof.derivation import Bound, Interval, Junction, Origin, Parts, Problem, Step
from polytope.proof.replay import Derived
from polytope.proof.rules.splits import join

WRAPPERS = ("meet", "round_down", "field_round_down", "refute")  # what a ledger does to the bounds it gets
SIDE_BY_SIDE = ("components", "mixture")  # splits whose parts are not alternatives, and so not branches


@dataclass(eq=False)
class TreeNode:
    """A part of a split, with a child for each of its own parts if it is split in turn. Not thread-safe.

    Leaves improve one by one, and joins are made only when they are asked for.
    """

    bound: Bound
    parent: TreeNode | None = None
    children: Sequence[TreeNode] = ()
    stale: bool = False  # whether something below has changed since `bound` was joined

    def improve(self, bound: Bound) -> None:
        self.bound = bound
        if self.parent:
            self.parent._go_stale()

    def split(self, bounds: Sequence[Bound]) -> Sequence[TreeNode]:
        self.children = [TreeNode(bound, self) for bound in bounds]
        self._go_stale()
        return self.children

    def _go_stale(self) -> None:
        node: TreeNode | None = self
        while node and not node.stale:
            node.stale = True
            node = node.parent

    def joined(self) -> Bound:
        """The bound that the leaves give now."""
        stale = [self] if self.stale else []
        for node in stale:  # it grows, with parents before their children
            stale.extend(child for child in node.children if child.stale)
        for node in reversed(stale):
            node.bound = join(*(child.bound for child in node.children))
            node.stale = False
        return self.bound


class TracedSplit(NamedTuple):
    step: Step
    problem: Problem | None  # that was split, unless it lies within a branch


class Trace:
    """Hears a replay, and keeps what it takes to carry on: each bound, and the problems of the open ones.

    A bound is open if it is above `cutoff`. Within a component, whose own cutoff is not known, any may be.
    """

    def __init__(self, cutoff: float) -> None:
        self.bounds: dict[Step | None, Bound] = {}
        self.problems: dict[Step | None, Problem] = {}  # of open bounds, before any relaxation of it
        self.components: dict[Origin, Problem] = {}
        self._cutoff = cutoff
        self._splits: dict[Junction, TracedSplit] = {}
        self._unrelaxed = WeakKeyDictionary[Problem, Problem]()

    def __call__(self, result: Derived, premises: Sequence[Derived]) -> None:
        assert result.step
        source = premises[0] if isinstance(premises[0], Problem) else None
        if isinstance(result, Bound):
            self.bounds[result.step] = Bound(result.origin, result.interval, result.step)  # with no tables
            if source and (result.upper > self._cutoff or "components" in self._splits_above(source)):
                self.problems[result.step] = self._unrelaxed.get(source, source)
        elif isinstance(result, Parts):
            is_top = source and self._splits_above(source) <= set(SIDE_BY_SIDE)
            self._splits[result.junction] = TracedSplit(result.step, source if is_top else None)
        elif source and (source in self._unrelaxed or result.origin.lift is Interval.upper_only):
            self._unrelaxed[result] = self._unrelaxed.get(source, source)
        elif result.origin.part and self._splits[result.origin.part[0]].step.rule == "components":
            self.components[result.origin] = result

    def _splits_above(self, problem: Problem) -> set[str]:
        junctions = (origin.part[0] for origin in problem.origin.lineage() if origin.part)
        return {self._splits[junction].step.rule for junction in junctions if junction in self._splits}

    def premises(self, bound: Bound) -> list[Bound]:
        assert bound.step
        return [self.bounds[step] for step in bound.step.premises if step in self.bounds]

    def unwrapped(self, bounds: Sequence[Bound]) -> list[Bound]:
        """The provers' own bounds within those of a ledger, each once and in order."""
        found, pending = {}, list(reversed(bounds))
        while pending:
            if (bound := pending.pop()) not in found:
                found[bound] = is_own = bool(bound.step and bound.step.rule not in WRAPPERS)
                pending += [] if is_own else reversed(self.premises(bound))
        return [bound for bound, is_own in found.items() if is_own]

    def split_of(self, bound: Bound) -> TracedSplit | None:
        """The split whose parts a bound joins, if it is a join."""
        if bound.step is None or bound.step.rule != "join" or bound.step not in self.bounds:
            return None
        return self._splits.get(self.premises(bound)[0].origin.nearest_part()[1])

    def regrow(self, node: TreeNode, bound: Bound) -> Iterator[TreeNode]:
        """Put a bound's branches below a node, as far as they are open. Yields the leaves."""
        node.improve(bound)
        pending = [node]
        while pending:
            node = pending.pop()
            split = self.split_of(node.bound)
            if split and split.step.rule not in SIDE_BY_SIDE:
                pending += node.split(self.premises(node.bound))
            else:
                yield node
