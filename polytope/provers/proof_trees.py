"""The tree of splits behind a bound. Leaves improve one by one, and joins are made only when asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from polytope.proof.derivation import Bound
from polytope.proof.rules.splits import join


@dataclass(eq=False)
class TreeNode:
    """A part of a split, with a child for each of its own parts if it is split in turn. Not thread-safe."""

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
        """The bound that the leaves give now. A node keeps its own only while that is the lower."""
        stale = [self] if self.stale else []
        for node in stale:  # it grows, with parents before their children
            stale.extend(child for child in node.children if child.stale)
        for node in reversed(stale):
            bound = join(*(child.bound for child in node.children))
            if bound.upper <= node.bound.upper or node.bound.step.rule == "join":  # type: ignore[union-attr]
                node.bound = bound
            node.stale = False
        return self.bound
