"""The Sherali-Adams hierarchy (1990), as a term and as a polytope."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, combinations
from typing import ClassVar

import numpy as np

from messagepassing.budget import Budget
from messagepassing.layout import Layout
from messagepassing.model import Model
from polytope.proof.derivation import Problem, require
from polytope.proof.questions import Question
from polytope.proof.rules.feasibility import Polytope
from polytope.proof.rules.relaxed import Polyhedral
from polytope.proof.rules.shifts import BYTES_PER_TERM, MAX_LOG2_SIZE

Scope = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class SheraliAdams(Polyhedral):
    """max constant + ⟨θ, b⟩ over consistent beliefs on all sets of `level` variables, or connected ones."""

    level: int
    connected: bool

    KEY = "sherali_adams"
    TASKS: ClassVar = {"sherali-adams": "map"}

    def posed(self, model: Model, question: Question, problem: Problem) -> Problem:
        require(self.level >= 1, "the level is below 1")
        return super().posed(model, question, problem)

    def title(self) -> str:
        return f"{self.name}:{self.level}"

    def details(self) -> str:
        return "connected sets only" if self.connected else ""

    def is_exact(self, problem: Problem) -> bool:
        return bool(self.level >= np.count_nonzero(problem.layout.cardinalities > 1))

    def polytope(self, problem: Problem) -> Polytope:
        return sherali_adams_polytope(problem.layout, self.level, self.connected, problem.budget)


def sherali_adams_polytope(layout: Layout, level: int, connected: bool, budget: Budget) -> Polytope:
    """The factors of a normal form, and then the other sets, by length and lexicographically within one.

    The sets are those of at most `level` variables, or the subsets of those that are connected. Each table
    agrees with its subsets of one variable fewer, and a factor wider than the level with those of the level.
    """
    free = np.flatnonzero(layout.cardinalities > 1).tolist()
    level, family = max(1, min(level, len(free))), _Family(layout, budget)
    if connected:
        _add_connected(family, layout, level)
    else:
        widest = min(level, 2 * MAX_LOG2_SIZE)
        budget.require(BYTES_PER_TERM * min(math.comb(len(free), widest) * 2**widest, 1e30))
        family.add(combinations(free, level))
    for size in range(level, 2, -1):
        family.add(subset for scope in family.of_size(size) for subset in combinations(scope, size - 1))

    factors = list(map(tuple, layout.scopes()))
    added = sorted(family.scopes.difference(factors), key=lambda scope: (len(scope), scope))
    numbers = {scope: number for number, scope in enumerate(factors + added)}
    arcs = np.fromiter(chain.from_iterable(_arcs(numbers, level, budget)), np.int64)
    arities, variables = np.fromiter(map(len, added), np.int64), np.fromiter(chain(*added), np.int64)
    return Polytope(layout.extended(arities, variables), arcs[::2].copy(), arcs[1::2].copy())


class _Family:
    """Sets of variables, which are refused once their constraints would not fit in memory."""

    def __init__(self, layout: Layout, budget: Budget) -> None:
        self.scopes: set[Scope] = set()
        self._by_size: dict[int, list[Scope]] = defaultdict(list)
        self._states, self._budget, self._terms = layout.cardinalities.tolist(), budget, 0

    def add(self, scopes: Iterable[Scope]) -> None:
        for scope in scopes:
            if scope not in self.scopes:
                self.scopes.add(scope)
                self._by_size[len(scope)].append(scope)
                self._terms += len(scope) * math.prod(self._states[variable] for variable in scope)
                self._budget.require(BYTES_PER_TERM * min(self._terms, 1e30))

    def of_size(self, size: int) -> list[Scope]:
        return self._by_size.get(size, [])


def _add_connected(family: _Family, layout: Layout, level: int) -> None:
    neighbours: list[set[int]] = [set() for _ in range(layout.variable_count)]
    family.add(map(tuple, layout.neighbour_pairs().tolist() if level > 1 else ()))
    for first, second in family.scopes:
        neighbours[first].add(second)
        neighbours[second].add(first)
    for size in range(2, level):
        for scope in family.of_size(size):
            around = set().union(*(neighbours[variable] for variable in scope)).difference(scope)
            family.add(tuple(sorted((*scope, variable))) for variable in around)


def _arcs(numbers: dict[Scope, int], level: int, budget: Budget) -> Iterator[tuple[int, int]]:
    count = 0
    for scope, parent in numbers.items():
        if size := min(len(scope) - 1, level):
            count += math.comb(len(scope), size)
            budget.require(BYTES_PER_TERM * count)
            yield from ((parent, numbers[subset]) for subset in combinations(scope, size))
