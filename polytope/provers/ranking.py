"""The search for the k best assignments: a beam over mini-buckets, on what a tight dual leaves open."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from messagepassing import Budget, OverBudget
from messagepassing.arrays import Ints
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.buckets import Elimination, mini_buckets
from polytope.proof.rules.maxima import prune
from polytope.proof.rules.ranking import Top, list_assignments, rank
from polytope.proof.rules.search import MAX_WIDTH
from polytope.proof.rules.splits import meet
from polytope.proof.verdict import tolerance
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map import portfolio
from polytope.provers.map.local_relaxation import descend
from polytope.provers.map.reducing import LeafIncumbent
from polytope.provers.mini_buckets.rounds import Rounds
from polytope.provers.presolve import tidy


def prove_ranking(ledger: Ledger) -> None:
    """A narrow model needs one round. A wide one is first solved, and pruned against its runners-up."""
    budget, shortlist = ledger.budget, _Shortlist(ledger)
    with suppress(OverBudget):
        first = budget.within(min(tuning.FIRST_RANKING_SECONDS, budget.seconds_left / 4))
        _enumerate(shortlist, tidy(ledger.problem), first)
    if ledger.answered:
        return
    if not ledger.closed:
        plain = replace(ledger.problem, terms=()).under(budget.fraction(tuning.RANKING_MAP_SHARE))
        with suppress(OverBudget):
            portfolio.prove_maximum(ledger.reporting(plain, ledger.gap))
    if ledger.assignment is not None:
        shortlist.add([ledger.assignment])
    shortlist.add_neighbours(budget.fraction(tuning.RANKING_NEIGHBOURS_SHARE))
    if shortlist.threshold == -math.inf:  # zeros forbid the neighbours, so a beam must find the runners-up
        with suppress(OverBudget):
            _enumerate(shortlist, tidy(ledger.problem), budget.fraction(tuning.RANKING_PRUNING_SHARE))
    if not ledger.answered:
        _enumerate(shortlist, _pruned(shortlist, budget.fraction(tuning.RANKING_PRUNING_SHARE)), budget)


class _Shortlist:
    """The k + 1 best assignments of the posed problem so far. The ledger always has the first k."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.count = ledger, ledger.problem.term(Top).count
        self._scores: dict[bytes, float] = {}  # the best first
        self._explored: set[bytes] = set()
        self._greatest = [math.inf]  # the ledger's bounds on the greatest values, the last first
        resumed = ledger.interval.findings or {}  # what is offered replaces them, so it must be no worse
        if "listed" in resumed:
            self._merge(resumed["listed"][0])
        if "greatest" in resumed:
            self._greatest = resumed["greatest"][1][::-1].tolist()

    @property
    def threshold(self) -> float:
        """Nothing that is worth no more than this changes the list."""
        if len(self._scores) <= self.count:
            return -math.inf
        last = next(reversed(self._scores.values()))
        return last + tolerance(last, self.ledger.gap) / 2

    def add(self, assignments: Iterable[Ints], label: str = "local search") -> None:
        if self._merge(assignments):
            self._offer(label)

    def add_neighbours(self, budget: Budget) -> None:
        """Change one variable of a listed assignment at a time, for as long as that improves the list."""
        graph, layout = self.ledger.problem.graph, self.ledger.problem.layout
        while not budget.spent and (waiting := [key for key in self._scores if key not in self._explored]):
            self._explored.add(key := waiting[0])
            assignment = np.frombuffer(key, np.int64)
            scores = graph.conditional_scores(assignment, np.arange(layout.variable_count))
            current = layout.state_offsets[:-1] + assignment
            values = self._scores[key] + scores - scores[current][layout.state_variables]
            values[current] = -np.inf
            best = np.argsort(-values, kind="stable")[: self.count + 1]
            best = best[values[best] > self.threshold]
            moved, variables = np.tile(assignment, (len(best), 1)), layout.state_variables[best]
            moved[np.arange(len(best)), variables] = best - layout.state_offsets[variables]
            self._merge(moved)
        if self._scores:
            self._offer("local search")

    def offer_bound(self, bound: Bound, label: str) -> None:
        self.ledger.offer(bound, label)
        _, uppers = (bound.interval.findings or {})["greatest"]
        if (greatest := uppers[::-1].tolist()) < self._greatest:
            self._greatest = greatest
            self.ledger.offer_findings(bound, label)

    def _merge(self, assignments: Iterable[Ints]) -> bool:
        graph, scores = self.ledger.problem.graph, dict(self._scores)
        for assignment in assignments:
            self.ledger.budget.require()
            if (key := assignment.tobytes()) not in scores and (score := graph.score(assignment)) > -math.inf:
                scores[key] = score
        best = dict(sorted(scores.items(), key=lambda pair: -pair[1])[: self.count + 1])
        changed, self._scores = best.keys() != self._scores.keys(), best
        return changed

    def _offer(self, label: str) -> None:
        ledger, keys = self.ledger, list(self._scores)[: self.count]
        ledger.offer_assignment(ledger.problem, np.frombuffer(keys[0], np.int64), label)
        states = np.frombuffer(b"".join(keys), np.int64)
        ledger.offer_findings(list_assignments(ledger.problem, len(keys), states), label)


def _pruned(shortlist: _Shortlist, budget: Budget) -> Problem:
    """Pass messages and prune against the shortlist, for as long as that shrinks the problem fast."""
    ledger = shortlist.ledger
    problem, entries = tidy(ledger.problem), math.inf
    with suppress(OverBudget):
        while shortlist.threshold > -math.inf and 0 < problem.layout.entry_count < entries:
            entries = tuning.RELAX_AGAIN_SHARE * problem.layout.entry_count
            shifted, _ = descend(_Unbeaten(ledger.problem, shortlist.threshold), problem, budget)
            problem = tidy(prune(shifted, shortlist.threshold))
    return problem


class _Unbeaten(LeafIncumbent):
    """Keeps its cutoff, so that the descent goes on past the optimum and spreads the slack."""

    def offer_assignment(self, problem: Problem, assignment: Ints, label: str) -> None:
        pass


def _enumerate(shortlist: _Shortlist, problem: Problem, budget: Budget) -> None:
    ledger = shortlist.ledger
    if not problem.layout.variable_count:
        none = np.zeros(0, np.int64)
        _beam(shortlist, problem, mini_buckets(problem, none, none, none, none, none, none, np.zeros(0)), 1)
        return
    rounds = _RankingRounds(shortlist, problem)
    while not ledger.answered and rounds.round(budget):
        pass
    if rounds.problem is not problem and not ledger.answered:  # the list needs assignments that pay a penalty
        rounds = _RankingRounds(shortlist, problem)
        rounds.problem = problem
        while not ledger.answered and rounds.round(budget):
            pass


def _beam(shortlist: _Shortlist, problem: Problem, elimination: Elimination, width: int) -> bool:
    """Offer what one search proves and finds. Says if a wider one could do more."""
    ledger, threshold = shortlist.ledger, shortlist.threshold
    posed, label = ledger.problem.under(problem.budget), f"a beam of {width:,} over mini-buckets"
    result = rank(posed, problem, elimination, width, threshold if threshold > -math.inf else None)
    shortlist.add((problem.assignment_in(posed, hint) for hint in result.hints), label)
    shortlist.offer_bound(meet(posed, result), label)
    return result.crowded


class _RankingRounds(Rounds):
    """Rounds of mini-buckets whose search is `rank`. An exact elimination needs that too."""

    def __init__(self, shortlist: _Shortlist, problem: Problem) -> None:
        super().__init__(shortlist.ledger.reporting(problem, shortlist.ledger.gap), problem)
        self._shortlist = shortlist

    def _search(self, problem: Problem, elimination: Elimination, share: Budget) -> bool:
        width, began = 2 * (self._shortlist.count + 1), share.seconds_left
        with suppress(OverBudget):
            while _beam(self._shortlist, problem, elimination, width) and not self._shortlist.ledger.answered:
                lasted, began = began - share.seconds_left, share.seconds_left
                if width == MAX_WIDTH or share.seconds_left < tuning.LEAST_SEARCH_WIDENING * lasted:
                    return width == MAX_WIDTH
                width = min(int(tuning.SEARCH_WIDENING * width), MAX_WIDTH)
            self.finished = True
        return True


def warm_up() -> None:
    """Compile every kernel that `prove_ranking` can reach."""
    portfolio.warm_up()
