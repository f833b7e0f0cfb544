"""Variable neighbourhood search: fix all but some variables of an assignment, and search for those."""

from collections.abc import Iterator, Sequence

import numpy as np

from messagepassing import Budget
from messagepassing.arrays import Bools, Ints
from messagepassing.maxproduct import decode
from messagepassing.tables import slacks
from polytope.proof.derivation import Problem
from polytope.proof.rules.reductions import fix
from polytope.proof.rules.splits import branch, part
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.nested_clusters import mean_costs
from polytope.provers.map.reducing import LeafIncumbent
from polytope.provers.map.soft_arc_search import SoftArcSearch


class VariableNeighbourhoods:
    """A prover of assignments for a pairwise problem in which every variable has a choice.

    `optima` are those of clusters, with −1 elsewhere, and more may come. Each descent starts from the best
    assignment with some of them planted in it, and first repairs what lies around them.
    """

    def __init__(self, ledger: Ledger, problem: Problem, optima: Sequence[Ints]) -> None:
        self._ledger, self._problem, self._optima = ledger, problem, optima
        self._rng = np.random.default_rng(0)
        self._largest = int(tuning.FIRST_CLUSTER_SIZE)  # it grows while the search exhausts neighbourhoods
        self._slacks = slacks(problem.layout, problem.graph.theta)
        self._links = mean_costs(problem, ledger.width)
        self._steps = self._descents()

    def __call__(self, turn: Budget) -> bool:
        """Take steps until the turn is over. They run out only if decoding finds no possible assignment."""
        return any(turn.spent or self._ledger.closed for _ in self._steps)

    def _descents(self) -> Iterator[None]:
        graph, rng = self._problem.graph, self._rng
        best = decode(graph, self._ledger.budget, restarts=1)
        everywhere = np.ones(len(best), bool)
        while graph.score(best) > -np.inf:
            current, movable = best.copy(), everywhere
            for optimum in list(self._optima):
                if rng.random() < tuning.PLANTED_SHARE:
                    current = np.where(optimum < 0, current, optimum)
                    movable = movable & (optimum < 0)
            if movable.any() and not movable.all():
                yield from self._descend(current, movable)
            yield from self._descend(current, everywhere)
            best = max(current, best, key=graph.score)

    def _descend(self, current: Ints, movable: Bools) -> Iterator[None]:
        """Change the assignment in place, until several steps running have not improved it."""
        ledger, problem = self._ledger, self._problem
        failures = 0
        while failures < tuning.NEIGHBOURHOOD_PATIENCE:
            score = problem.graph.score(current)
            least_gain = ledger.cutoff - ledger.lower if ledger.assignment is not None else 0.0
            sideways = failures % 2 == 1
            incumbent = LeafIncumbent(problem, score - least_gain / 2 if sideways else score + least_gain)
            self._search(current, self._neighbourhood(current, movable), incumbent, sideways)
            failures = 0 if incumbent.cutoff > score + least_gain else failures + 1
            if incumbent.assignment is not None:
                current[:] = incumbent.assignment
                ledger.offer_assignment(problem, incumbent.assignment, "variable neighbourhood search")
            yield

    def _search(self, current: Ints, free: Bools, incumbent: LeafIncumbent, sideways: bool) -> None:
        """A sideways step accepts a tie, and so must change some variable."""
        inside = fix(self._problem, np.where(free, -1, current))
        if sideways:
            moved = int(self._rng.integers(inside.layout.variable_count))
            others = np.arange(inside.layout.cardinalities[moved]) != current[free][moved]
            inside = part(branch(inside, moved, others.astype(np.int64)), 1)
        if SoftArcSearch(inside, incumbent, tuning.NEIGHBOURHOOD_WORK).nodes.skipped:
            self._largest = max(self._largest - 2, 3)
        else:
            self._largest = min(self._largest + 1, len(current))

    def _neighbourhood(self, current: Ints, movable: Bools) -> Bools:
        """Start from a variable that pays, and add others at random, the tightly linked most often."""
        layout = self._problem.layout
        costs = np.minimum(self._slacks[layout.selected_entries(current)], self._links.sum())
        chances = np.sqrt(np.bincount(layout.scope_variables, costs[layout.slot_factors]))
        free, pulls = np.zeros(len(current), bool), np.zeros(len(current))
        size = 1 + self._rng.integers(self._largest // 3, self._largest)
        for _ in range(min(size, np.count_nonzero(movable))):
            chances = (chances + np.finfo(float).tiny) * (movable & ~free)
            variable = self._rng.choice(len(current), p=chances / chances.sum())
            free[variable] = True
            pulls += self._links[variable]
            chances = pulls
        return free
