"""V(Q) on a model full of zeros: find its backbone, simplify, and search with components and a cache."""

import math
from enum import Enum, auto

import numpy as np

from messagepassing import Budget, FactorGraph, OverBudget, generators
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.bits import words_for
from messagepassing.budget import clock
from messagepassing.counting.counter import Counter, Snapshot
from messagepassing.counting.leaves import LeafCosts
from messagepassing.cubes import Cubes, boolean_counts
from messagepassing.elimination import Order, elimination_order
from messagepassing.speeds import speeds
from messagepassing.tables import minima, spreads
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.counting import count
from polytope.proof.rules.lemmas import entail
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import fix
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.logic import simplified, with_whole_clauses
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


class Halt(Enum):
    """Why a stage of `Counting` returned."""

    FINISHED = auto()
    PAUSED = auto()  # the turn is over, and another call goes on from there
    GAVE_UP = auto()  # a search could not be finished and checked in the time and memory that are left


class Counting:
    """Bounds for any task, on the ledger's problem or one derived from it: first `reduce`, then `search`.

    Where variables are maximised it offers the upper bound, and tells `found` of the best assignment.
    """

    def __init__(self, ledger: Ledger, problem: Problem, found: Found | None = None) -> None:
        self._ledger, self._given, self._found = ledger, problem, found
        self.problem = problem  # the simplest form so far, from which all that is asked for lifts
        self._backbone: Counter | None = None
        self._counter: Counter | None = None
        self._order: Order | None = None
        self._key_words = 0
        self._searched_seconds = 0.0
        self._part: Snapshot | None = None  # the latest graph that is cheap to check
        self._offered_effort = -1

    def run(self, turn: Budget) -> Halt:
        """Both stages in one turn. A search that does not finish still offers a lower bound."""
        if self.reduce(turn) is Halt.PAUSED:
            return Halt.PAUSED
        halt = self.search(turn)
        self.offer_part(turn)
        return halt

    def reduce(self, turn: Budget) -> Halt:
        """Remove the states that no model has, simplify, and find an elimination order. It never gives up."""
        if self._order is not None:
            return Halt.FINISHED
        budget = self._ledger.with_all_time(turn)
        if self._backbone is None:
            self._simplify(self.problem, budget)
            self._backbone = Counter(Cubes.of(self.problem.graph, budget))
        while not (self._is_infeasible or self._backbone.finished):
            had_model = self._backbone.has_model
            self._backbone.advance(budget)
            if self._backbone.has_model and not had_model:
                self._offer_model(self._backbone.true_states(), budget)
            if turn.spent and not self._backbone.finished:
                return Halt.PAUSED
        problem = self.problem.under(budget)
        entailed = entail(problem, *self._backbone.lemmas())
        if not np.array_equal(entailed.tables.middle, problem.tables.middle):
            self._simplify(entailed, budget)
        if self._is_infeasible:
            self._ledger.offer(factorwise(self.problem), "clause learning")
        self._backbone = None
        self._order = elimination_order(
            self.problem.layout,
            last=self.problem.maximised,
            tries=tuning.COUNTING_ORDER_TRIES,
            budget=budget.fraction(tuning.COUNTING_ORDER_SHARE),
            widest=tuning.WIDEST_COUNTING_ORDER,
        )
        return Halt.FINISHED

    @property
    def elimination_seconds(self) -> float:
        """About how long contraction would take after `reduce`, if it found a much better order."""
        return tuning.HOPED_CONTRACTION_GAIN * speeds().entry * self._order.total if self._order else math.inf

    def search(self, turn: Budget) -> Halt:
        """Search once `reduce` has finished, and offer the graph if it is complete."""
        if self._is_infeasible:
            return Halt.FINISHED
        budget = self._ledger.with_all_time(turn)
        try:
            counter = self._searcher(budget)
            owed_before = self._leaf_seconds(counter)
            while not counter.finished:
                if self._is_hopeless(counter):
                    return Halt.GAVE_UP
                owed = self._leaf_seconds(counter) - owed_before
                if turn.spent or owed > turn.seconds_left:
                    return Halt.PAUSED
                began = clock()
                counter.advance(budget)
                self._searched_seconds += clock() - began
                self._keep_part(counter)
            self._offer(counter.snapshot(), budget)
        except OverBudget:
            return Halt.GAVE_UP
        return Halt.FINISHED

    def offer_part(self, turn: Budget) -> None:
        """Offer the lower bound of an unfinished graph, unless one of half its size was offered."""
        if self._part and self._part.effort > 2 * self._offered_effort:
            self._offer(self._part, self._ledger.with_all_time(turn))

    @property
    def _is_infeasible(self) -> bool:
        return self.problem.graph.constant == -math.inf

    def _simplify(self, problem: Problem, budget: Budget) -> None:
        problem = problem.under(budget.fraction(tuning.COUNTING_PRESOLVE_SHARE))
        self.problem = simplified(problem, marginals=self._ledger.wants_marginals)
        if not self._ledger.wants_marginals:
            self.problem = with_whole_clauses(self.problem)

    def _searcher(self, budget: Budget) -> Counter:
        if self._counter is None:
            assert self._order is not None
            cubes = Cubes.of(self.problem.graph, budget)
            priorities = _priorities(self._order) + tuning.QUERY_PRIORITY * self.problem.maximised
            self._key_words = words_for(2 * cubes.boolean_count + len(cubes.tracked))
            costs = None if self._ledger.wants_marginals else self._leaf_costs(cubes, budget.memory)
            self._counter = Counter(cubes, priorities[cubes.variables], tuning.ACTIVITY_WEIGHT, costs)
        return self._counter

    def _leaf_costs(self, cubes: Cubes, memory: int) -> LeafCosts:
        item = self._item_entries
        return LeafCosts(
            plan=tuning.LEAF_PLAN_ENTRIES / item,
            table=tuning.LEAF_TABLE_ENTRIES / item,
            entry=tuning.LEAF_ENTRY_ENTRIES / item,
            refusal=tuning.REFUSED_LEAF_ENTRIES // item,
            most_entries=min(tuning.MOST_LEAF_ENTRIES, memory / tuning.LEAF_ENTRY_BYTES),
            maximised=self.problem.maximised[cubes.variables],
        )

    @property
    def _item_entries(self) -> int:
        """The checker's work for each step or child."""
        return tuning.CHECKED_ITEM_ENTRIES + tuning.CHECKED_WORD_ENTRIES * self._key_words

    def _is_hopeless(self, counter: Counter) -> bool:
        """Whether the graph is too large to check, or too many branches at its top are still untried."""
        left = self._ledger.budget.seconds_left
        spent = self._searched_seconds + self._leaf_seconds(counter)
        whole = self._searched_seconds + left
        most_items = tuning.GRAPH_ITEMS_PER_SECOND * max(whole, tuning.LEAST_GRAPH_SECONDS)
        if self._checking_seconds(counter) > left or counter.item_count > most_items:
            return True
        if spent < tuning.BRIEF_COUNTING_SECONDS:
            return False
        depth = math.log2(whole / spent) + tuning.HOPED_CACHE_DOUBLINGS
        is_on_trial = spent < min(tuning.COUNTING_TRIAL_SHARE * whole, tuning.COUNTING_TRIAL_SECONDS)
        return counter.untried_depth > (2 * depth if is_on_trial else depth)

    def _checking_seconds(self, counter: Counter) -> float:
        return speeds().entry * self._item_entries * counter.effort

    def _leaf_seconds(self, counter: Counter) -> float:
        """Only the checker eliminates the leaves, but their time counts against the turn that made them."""
        return speeds().entry * self._item_entries * (counter.effort - counter.item_count)

    def _keep_part(self, counter: Counter) -> None:
        if counter.finished or not counter.has_graph:
            return
        left = self._ledger.budget.seconds_left
        is_cheap = self._checking_seconds(counter) < tuning.PART_CHECK_SHARE * left
        if self._part is None or (is_cheap and counter.effort > 2 * self._part.effort):
            self._part = counter.snapshot()

    def _offer(self, snapshot: Snapshot, budget: Budget) -> None:
        assert self._counter is not None
        problem = self.problem.under(budget)
        lemmas, graph = self._counter.graph(snapshot)
        bound = count(problem, *lemmas, *graph, self._ledger.wants_marginals)
        self._offered_effort = snapshot.effort
        witness = bound.interval.assignment  # None if nothing is left to maximise
        states = np.zeros(len(problem.maximised), np.int64) if witness is None else np.maximum(witness, 0)
        self._report(bound, SEARCH, states, problem)

    def _offer_model(self, is_taken: Bools, budget: Budget) -> None:
        """A first lower bound, for a run that is stopped before it has a graph."""
        problem = self.problem.under(budget)
        states = problem.layout.best_states(is_taken)
        self._report(factorwise(fix(problem, states)), "a possible assignment", states, problem)

    def _report(self, bound: Bound, label: str, states: Ints, problem: Problem) -> None:
        self._ledger.offer(bound, label)
        if self._found:
            assignment = np.where(self._given.maximised, problem.assignment_in(self._given, states), -1)
            self._found(assignment, bound.about(self._given.origin).lower, problem.budget)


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
