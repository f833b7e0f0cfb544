"""V(Q) on a model full of zeros: find its backbone, simplify, and search with components and a cache."""

import math
from contextlib import suppress

import numpy as np

from messagepassing import Budget, FactorGraph, OverBudget, generators
from messagepassing.arrays import Floats
from messagepassing.bits import words_for
from messagepassing.budget import clock
from messagepassing.counting.counter import Counter, Graph, Lemmas
from messagepassing.cubes import Cubes, boolean_counts
from messagepassing.elimination import Order, elimination_order
from messagepassing.speeds import speeds
from messagepassing.tables import minima, spreads
from polytope.proof.derivation import Problem
from polytope.proof.rules.counting import count
from polytope.proof.rules.lemmas import entail
from polytope.proof.rules.maxima import factorwise
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.logic import simplified
from polytope.provers.mini_buckets.rounds import Found

SEARCH = "search with components and caching"


def suits(problem: Problem) -> bool:
    """Whether zeros tie enough of the variables for propagation to pay, and the rows of bits stay short."""
    layout, theta = problem.layout, problem.graph.theta
    if not problem.graph.has_zeros or boolean_counts(layout).sum() > tuning.MOST_COUNTED_BOOLEANS:
        return False
    is_constraint = (minima(layout, theta) == -np.inf) & (layout.arities > 1)
    tied = np.unique(layout.scope_variables[is_constraint[layout.slot_factors]])
    return len(tied) > tuning.LEAST_TIED_SHARE * int(np.count_nonzero(layout.cardinalities > 1))


def is_logical(problem: Problem) -> bool:
    """Whether it suits, and nearly all its couplings only allow or forbid. States may have any weights."""
    if not suits(problem):
        return False
    couplings = spreads(problem.layout, problem.graph.theta)[problem.layout.variable_count :]
    return bool(np.mean(couplings == 0) >= tuning.LEAST_LOGICAL_SHARE)


class Counting:
    """A prover for any task, on the ledger's problem or one derived from it. It can be resumed.

    Where variables are maximised it offers the upper bound, and tells `found` of the best assignment.
    """

    def __init__(self, ledger: Ledger, problem: Problem, found: Found | None = None) -> None:
        self._ledger, self._given, self._found = ledger, problem, found
        self.problem = problem  # the simplest form so far, from which all that is asked for lifts
        self._counter: Counter | None = None
        self._order: Order | None = None
        self._words = 0
        self._spent = 0.0
        self._early: tuple[Lemmas, Graph] | None = None  # a graph that is cheap to check

    def __call__(self, turn: Budget) -> bool:
        if not self.reduce(turn):
            return turn.spent
        counter = self._searcher(turn)
        try:
            can_finish = self._search(counter, turn)
        except OverBudget:
            can_finish = turn.spent  # with time left, it was memory that ran out

        checked = self.problem.under(self._ledger.budget.within(memory=turn.memory))
        if counter.finished:
            with suppress(OverBudget):
                self._offer(checked, *counter.graph())
                return False
        if self._ledger.lower == -math.inf and counter.has_graph:
            self._offer(checked, *(self._early or counter.graph()))
        return can_finish and not counter.finished

    def reduce(self, turn: Budget) -> bool:
        """Remove the states that no model has, and simplify. Returns whether a search is to follow."""
        marginals = self._ledger.wants_marginals
        if self._order is None and self.problem.graph.constant > -math.inf:
            if self._counter is None:
                self.problem = simplified(self.problem.under(turn), marginals=marginals)
                self._counter = Counter(Cubes.of(self.problem.graph, turn))
            while not self._counter.finished:
                self._counter.advance(turn)
            problem = self.problem.under(self._ledger.budget.within(memory=turn.memory))
            entailed = entail(problem, *self._counter.lemmas())
            if not np.array_equal(entailed.tables.middle, problem.tables.middle):
                self.problem = simplified(entailed, marginals=marginals)
            self._counter = None
            self._order = elimination_order(
                self.problem.layout,
                last=self.problem.maximised,
                tries=tuning.COUNTING_ORDER_TRIES,
                budget=turn.fraction(tuning.COUNTING_ORDER_SHARE),
                widest=tuning.WIDEST_COUNTING_ORDER,
            )
        if self.problem.graph.constant == -math.inf:
            self._ledger.offer(factorwise(self.problem), "clause learning")
        return self.problem.graph.constant > -math.inf

    @property
    def elimination_seconds(self) -> float:
        """About how long contraction would take after `reduce`, if it found a much better order."""
        return tuning.HOPED_CONTRACTION_GAIN * speeds().entry * self._order.total if self._order else 0.0

    def _search(self, counter: Counter, turn: Budget) -> bool:
        """Search for the turn. Returns False once the graph could not be finished and checked in time."""
        whole = self._spent + self._ledger.budget.seconds_left
        trial = min(tuning.COUNTING_TRIAL_SHARE * whole, tuning.COUNTING_TRIAL_SECONDS)
        most_items = tuning.GRAPH_ITEMS_PER_SECOND * max(whole, tuning.LEAST_GRAPH_SECONDS)
        while not (counter.finished or turn.spent):
            began = clock()
            counter.advance(turn)
            self._spent += clock() - began
            checking = self._checking_seconds(counter)
            if not self._early and counter.has_graph and checking > tuning.EARLY_GRAPH_SECONDS:
                self._early = counter.graph()
            if self._spent > trial and counter.untried_depth > tuning.HOPELESS_COUNTING_DEPTH:
                return False
            if checking > self._ledger.budget.seconds_left or counter.item_count > most_items:
                return False
        return True

    def _searcher(self, turn: Budget) -> Counter:
        if self._counter is None:
            assert self._order is not None
            cubes = Cubes.of(self.problem.graph, turn)
            priorities = _priorities(self._order) + tuning.QUERY_PRIORITY * self.problem.maximised
            self._counter = Counter(cubes, priorities[cubes.variables], tuning.ACTIVITY_WEIGHT)
            self._words = words_for(2 * cubes.boolean_count + len(cubes.tracked))
        return self._counter

    def _checking_seconds(self, counter: Counter) -> float:
        entries = tuning.CHECKED_ITEM_ENTRIES + tuning.CHECKED_WORD_ENTRIES * self._words
        return speeds().entry * entries * counter.item_count

    def _offer(self, problem: Problem, lemmas: Lemmas, graph: Graph) -> None:
        bound = count(problem, *lemmas, *graph, self._ledger.wants_marginals)
        self._ledger.offer(bound, SEARCH)
        if self._found:
            witness = bound.interval.assignment  # None if the simplification left nothing to maximise
            states = np.zeros(len(problem.maximised), np.int64) if witness is None else np.maximum(witness, 0)
            assignment = problem.assignment_in(self._given, states)
            value = bound.about(self._given.origin).lower
            self._found(np.where(self._given.maximised, assignment, -1), value, problem.budget)


def count_logical(ledger: Ledger) -> Problem:
    """Search a logical model before any contraction is planned. Returns its simplest form."""
    if not is_logical(ledger.problem):
        return ledger.problem
    counting, share = Counting(ledger, ledger.problem), ledger.budget.fraction(tuning.LOGICAL_COUNTING_SHARE)
    with suppress(OverBudget):
        if counting.reduce(share) and counting.elimination_seconds > tuning.LEAST_COUNTING_SECONDS:
            counting(share.within(counting.elimination_seconds))
    if ledger.wants_marginals and not ledger.wanted.all():
        return ledger.problem  # in the simpler form, a wanted variable may have given way to one that is not
    return counting.problem.under(ledger.budget)


def count_weighted(ledger: Ledger, problem: Problem, turn: Budget) -> None:
    """Try the search on any other model with many zeros, once contraction has proved out of reach."""
    if suits(problem) and not is_logical(problem):
        with suppress(OverBudget):
            Counting(ledger, problem)(turn.fraction(tuning.WEIGHTED_COUNTING_SHARE))


def _priorities(order: Order) -> Floats:
    """Higher for a variable with more below it in the elimination tree (Korhonen and Järvisalo 2021).

    The variables of one separator are about level, which leaves their order to the search.
    """
    sizes = [1] * (len(order.parents) + 1)  # the last is for the parent of the roots
    for step, parent in enumerate(order.parents.tolist()):
        sizes[parent] += sizes[step]
    priorities = np.zeros(len(order.parents))
    priorities[order.variables] = tuning.DECOMPOSITION_WEIGHT * np.log2(sizes[:-1])
    return priorities


def warm_up() -> None:
    """Compile the kernels of the search."""
    cubes = Cubes.of(FactorGraph.of(generators.grid(2))[0], Budget())
    counter = Counter(cubes, np.zeros(cubes.boolean_count))
    counter.advance(Budget())
    counter.graph()
