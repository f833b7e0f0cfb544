"""The searches that run on the one branch and bound, for those who meet a tree only as steps.

Each module has `reopener(ledger, root)`, whose result rebuilds a leaf from its problem and its bound. The
steps of an expansion may rest only on those two.
"""

from collections.abc import Callable, Set
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import NamedTuple

import numpy as np

from messagepassing import Budget, FactorGraph
from polytope.proof.derivation import Bound, Problem
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.branch_and_bound import Expansion, Leaf


class TreeSearch(NamedTuple):
    module: str  # in this package
    mark: str  # a rule that its proofs use, and none of those listed after it
    suits: Callable[[FactorGraph], bool] = lambda _: True
    is_worth_farming: bool = True  # which it is not, if its steps take as long to replay as to find
    keeps_layout: bool = False  # whether each of its leaves has the root's tables


def _is_cut(graph: FactorGraph) -> bool:
    return graph.is_binary and graph.is_pairwise


TREE_SEARCHES = {  # by the name of the tree
    "semidefinite branch and bound": TreeSearch("branch_on_spins", "hypermetric", _is_cut, keeps_layout=True),
    "search with soft arc consistency": TreeSearch(
        "soft_arc_search", "soft_arc_search", lambda graph: graph.is_pairwise, is_worth_farming=False
    ),
    "branch and cut with cliques": TreeSearch("branch_on_cliques", "add_cliques"),
    "branch and cut": TreeSearch("branch_and_cut", "add_cycles", _is_cut, keeps_layout=True),
    "branch and bound": TreeSearch("branch_on_states", "branch"),
}


def search_that_wrote(rules: Set[str], root: Problem) -> str | None:
    searches = TREE_SEARCHES.items()
    return next((name for name, each in searches if each.mark in rules and each.suits(root.graph)), None)


class Reopening:
    """Leaves of one tree that are rebuilt only when they are expanded, since most are expanded elsewhere."""

    def __init__(self, name: str, ledger: Ledger, root: Problem) -> None:
        self._name, self._ledger, self._root = name, ledger, root

    def leaf(self, problem: Problem, bound: Bound, warm_start: np.ndarray | None = None) -> Leaf:
        size = tuning.BARE_LEAF_BYTES_PER_ENTRY * problem.layout.entry_count
        return Leaf(problem.under(self._ledger.budget), bound, self._expand, size, warm_start)

    def _expand(self, leaf: Leaf, cutoff: float, turn: Budget) -> Expansion:
        is_reduced = leaf.problem.layout.entry_count != self._root.layout.entry_count
        if is_reduced and TREE_SEARCHES[self._name].keeps_layout:
            return Expansion(leaf.bound)  # another prover wrote it, so it is left to a fresh search
        whole = replace(self._reopen(leaf.problem, leaf.bound), warm_start=leaf.warm_start)
        return whole.expand(whole, cutoff, turn)

    @cached_property
    def _reopen(self) -> Callable[[Problem, Bound], Leaf]:
        module = import_module(f"polytope.provers.map.{TREE_SEARCHES[self._name].module}")
        return module.reopener(self._ledger, self._root.under(self._ledger.budget))
