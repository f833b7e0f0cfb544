"""Leaves of a branch and bound, expanded on a cluster's workers.

To the tree, a worker is one more thread that takes leaves. It grows the same tree below each for a while.
What it proves is grafted on once it has been replayed, and the leaves that it left open are handed out again.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import cast

import numpy as np

from messagepassing import OverBudget
from messagepassing.arrays import Ints
from polytope.proof.derivation import Bound, Problem, Step
from polytope.proof.fields import FieldProblem
from polytope.proof.replay import Derived
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import fix
from polytope.proof.rules.splits import meet
from polytope.provers import tuning
from polytope.provers.crew import Crew, Job, Primed, Trunk, primed, warm_start_of
from polytope.provers.ledger import Ledger
from polytope.provers.map.branch_and_bound import BranchAndBound, Leaf, OpenLeaf
from polytope.provers.map.strategies import TREE_SEARCHES, Reopening
from polytope.provers.proof_trees import Trace


def farm_out(tree: BranchAndBound, crew: Crew) -> None:
    search = TREE_SEARCHES.get(tree.name)
    if search and search.is_worth_farming and not isinstance(tree.ledger.problem, FieldProblem):
        crew.employ(_Farm(tree, crew))


def job_seconds(open_count: int, taken_count: int, threads: int) -> float:
    """The scarcer the leaves, the sooner a job brings its own back split, for the workers that fall idle.

    But the more threads are at work, the longer it lasts, so that the client keeps up with their replies.
    """
    wanted = min(tuning.JOB_SECONDS, tuning.SHORT_JOB_SECONDS * (1 + open_count / threads))
    return max(wanted, tuning.JOB_SECONDS_PER_THREAD * min(taken_count, threads))


def _travelling(leaf: Leaf) -> Bound:
    return primed(leaf.bound, leaf.warm_start)


class _Farm:
    """The client's side, for one tree."""

    def __init__(self, tree: BranchAndBound, crew: Crew) -> None:
        self._tree, self._crew, self._ledger = tree, crew, tree.ledger
        self._trunk = Trunk(
            [tree.ledger.problem, tree.root_problem], partial(_Plot, tree.name, tree.ledger.gap)
        )
        self._reopening = Reopening(tree.name, tree.ledger, tree.root_problem)
        self._batch = 1  # leaves in a job: about as many as fill its time

    @property
    def is_finished(self) -> bool:
        return self._ledger.done or not self._tree.is_unfinished

    def job(self, would_wait: bool) -> Job | None:
        tree, ledger, threads = self._tree, self._ledger, max(1, self._crew.threads)
        share = tree.open_count // (tuning.LEAVES_IN_RESERVE * threads)
        if (would_wait and not share) or not tree.has_room or self._is_outdone():
            return None
        taken = (tree.take(to_send=True) for _ in range(max(1, min(self._batch, share))))
        if not (items := [item for item in taken if item]):
            return None
        seconds = job_seconds(tree.open_count + len(items), tree.taken_count, threads)
        longest = min(tuning.LONGEST_JOB_SECONDS, tuning.JOB_SHARE * ledger.budget.seconds_left)
        ends = [end for item in items for end in (item.leaf.problem, _travelling(item.leaf))]
        details = ledger.assignment, min(seconds, longest), longest
        trace = Trace(ledger.cutoff)
        return Job(self._trunk, ends, details, longest, trace, partial(self._settle, items, trace))

    def _is_outdone(self) -> bool:
        """Whether another tree on the same problem leads, while this one waits for its turn."""
        farms = (each for each in self._crew.employers if isinstance(each, _Farm) and each is not self)
        rivals = (farm._tree for farm in farms if farm._ledger is self._ledger)
        return not self._tree.is_at_work and any(rival.leads for rival in rivals)

    def _settle(self, items: list[OpenLeaf], trace: Trace, bounds: list[Bound] | None) -> None:
        """A reply has any better witness, and a `meet` on each leaf that the worker came to.

        It also has the bound of each leaf that was left open with a warm start.
        """
        tree, waiting = self._tree, {item.leaf.problem.step: item for item in items}
        warm_starts = {bound.step: warm_start_of(bound) for bound in bounds or ()}

        def reopen(problem: Problem, bound: Bound) -> Leaf:
            return self._reopening.leaf(problem, bound, warm_starts.get(bound.step))

        try:
            for bound in bounds or ():
                if isinstance(bound, Primed):
                    continue
                step = cast(Step, bound.step)
                if step.rule != "meet":
                    self._ledger.offer(bound, f"rounding in {tree.name}")
                elif item := waiting.pop(step.premises[0], None):
                    self._graft(item, bound, trace, reopen)
        finally:
            done = len(items) - len(waiting)
            self._batch = max(1, done) if waiting else max(self._batch, 2 * done)
            for item in waiting.values():
                tree.put_back(item, stays=bounds is not None and not done)

    def _graft(
        self, item: OpenLeaf, met: Bound, trace: Trace, reopen: Callable[[Problem, Bound], Leaf]
    ) -> None:
        """A leaf on which a worker gained nothing stays here, or it could go to and fro for ever."""
        inner = trace.premises(met)
        is_on_leaf = len(inner) == 1 and met.upper < math.inf  # and not on a part of it
        if is_on_leaf and (trace.split_of(inner[0]) or met.upper < item.leaf.bound.upper):
            self._tree.graft(item, inner[0], trace, reopen)
        else:
            self._tree.put_back(item, stays=True)


class _Plot:
    """A worker's side, for one tree."""

    def __init__(self, name: str, gap: float | None, problem: Problem, root: Problem) -> None:
        self._name, self._ledger = name, Ledger(problem, gap)
        self._reopening = Reopening(name, self._ledger, root)

    def __call__(
        self, ends: Sequence[Derived], incumbent: Ints | None, seconds: float, longest: float
    ) -> list[Bound]:
        """Expand leaves for about `seconds`, and finish the one in hand unless that passes `longest`."""
        ledger = self._ledger
        found: list[Bound] = []
        share, limit = ledger.budget.within(seconds), ledger.budget.within(longest)
        if incumbent is not None:
            ledger.offer_assignment(ledger.problem, incumbent)
        for problem, bound in zip(cast(list[Problem], ends[::2]), cast(list[Bound], ends[1::2]), strict=True):
            root = self._reopening.leaf(problem, bound, warm_start_of(bound))
            tree = BranchAndBound(ledger, root, self._name)
            with suppress(OverBudget):
                tree.expand_whole_leaves(share, limit)
            found += [_travelling(leaf) for leaf in tree.open_leaves if leaf.warm_start is not None]
            found.append(meet(problem, tree.bound))
            if share.spent:
                break
        best = ledger.assignment
        if best is not None and (incumbent is None or not np.array_equal(best, incumbent)):
            found.insert(0, factorwise(fix(ledger.problem, best)))
        return found
