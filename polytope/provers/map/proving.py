"""Choose the provers for a MAP problem from its structure."""

import contextlib
import functools
import math

import numpy as np

from messagepassing import elimination, generators
from messagepassing.budget import Budget, OverBudget
from messagepassing.cycles import ProjectionGraph, violated_cycles
from messagepassing.maxproduct import decode, local_search
from messagepassing.maxproduct.dual import Dual
from messagepassing.maxproduct.pdhg import PrimalDual
from messagepassing.penalties import without_penalties
from polytope.proof.derivation import Problem
from polytope.proof.rules.maxima import factorwise, prune
from polytope.proof.verdict import Question, pose
from polytope.provers import cuts, mini_buckets
from polytope.provers.ledger import Ledger
from polytope.provers.map.branching import BranchAndBound
from polytope.provers.map.descending import descend
from polytope.provers.map.focus import Focus
from polytope.provers.map.incumbents import Improvement, round_strictly
from polytope.provers.map.reducing import reduce, without_dominated
from polytope.provers.map.semidefinite import Squaring, suits_semidefinite
from polytope.provers.map.tightening import tighten
from polytope.provers.presolve import component_labels, presolve
from polytope.provers.scheduler import Policy, Prover, Scheduler, Weighted, overtime

FIRST_SHARE, LEAST_SECONDS = 0.5, 0.1  # of the time, for the local relaxation before the other parts join
SHRUNK = 0.6  # of the entries: a problem reduced to so few is relaxed again at once
ONE_PIECE = 0.8  # with this share of the variables in one component, splitting is not worth losing the cutoff
SMALL = 50_000  # entries, beyond which branching loses its claim on the time
NARROW = 45  # log2 of the largest table of an elimination, up to which mini-buckets get most of the time
PROOF_BYTES_PER_SECOND, LEAST_PROOF_BYTES = 2.5e6, 1e7  # that branching may write
CLAIMS = {  # on the time, before progress is measured; they also set the order of the first turns
    "narrow buckets": 6.0,
    "cuts": 3.0,
    "branching": 3.0,
    "assignments": 1.5,
    "semidefinite": 0.8,
    "wide buckets": 0.7,
    "clusters": 0.6,
}
PATIENCE = {"narrow buckets": 16.0, "wide buckets": 2.0}


def prove_maximum(ledger: Ledger) -> None:
    """Improve both bounds until the ledger closes, its budget is spent, or no prover can do more."""
    allowance = max(PROOF_BYTES_PER_SECOND * ledger.budget.seconds_left, LEAST_PROOF_BYTES)
    _Search(ledger, presolve(_past_penalties(ledger)), allowance)(ledger.budget)


def _past_penalties(ledger: Ledger) -> Problem:
    """Prune huge penalties against an assignment that avoids them, before they can enter any message."""
    problem = ledger.problem
    strict = without_penalties(problem.graph, ledger.budget)
    if strict is problem.graph:
        return problem
    ledger.offer_assignment(problem, decode(strict, ledger.budget), "decoding")
    return prune(problem, ledger.cutoff) if ledger.cutoff > -math.inf else problem


class _Search:
    """A whole prover as a part: it solves one relaxation, and gives what is left to a portfolio."""

    def __init__(self, ledger: Ledger, problem: Problem, allowance: float) -> None:
        self._focus, self._unshifted, self._allowance = Focus(ledger, problem), problem, allowance
        self._cutting: cuts.BranchAndCut | None = None
        self._rest: Prover | None = None

    def __call__(self, budget: Budget) -> bool:
        if self._rest is None:
            with contextlib.suppress(OverBudget):
                self._begin(budget)
            if self._focus.ledger.closed:
                return False
            self._rest = self._by_components() or Scheduler(self._focus.ledger, self._parts())
        return self._rest(budget)

    def _begin(self, budget: Budget) -> None:
        focus = self._focus
        focus.ledger.offer(factorwise(focus.problem), "elimination")
        if not (focus.ledger.closed or _suits_cuts(focus.problem)):
            _relax(focus, budget.within(max(FIRST_SHARE * budget.seconds_left, LEAST_SECONDS)))
        if not focus.ledger.closed and _suits_cuts(focus.problem):
            self._cutting = cuts.BranchAndCut(focus.ledger, focus.problem)
            self._cutting.run_root(budget)

    def _by_components(self) -> Prover | None:
        ledger, problem = self._focus.ledger, self._focus.problem
        labels = component_labels(problem.layout) if problem.layout.variable_count else np.zeros(1, np.int64)
        if np.bincount(labels).max() > ONE_PIECE * len(labels):
            return None
        pieces = ledger.split(problem, labels)
        searches = [_Search(piece, piece.problem, self._allowance / len(pieces)) for piece in pieces]
        return Scheduler(ledger, zip(searches, np.sqrt(np.bincount(labels)), strict=True), Policy.IN_ORDER)

    def _parts(self) -> list[Weighted]:
        focus, ledger, problem = self._focus, self._focus.ledger, self._focus.problem
        if not problem.layout.variable_count:
            return []
        order = elimination.elimination_order(problem.layout, tries=1, budget=ledger.budget, widest=NARROW)
        width = "narrow buckets" if order.log_largest <= NARROW else "wide buckets"
        parts: list[Weighted] = [(_Buckets(ledger, problem, PATIENCE[width]), CLAIMS[width])]
        if self._cutting:
            parts.append((self._cutting, CLAIMS["cuts"]))
        if not self._cutting or problem.graph.has_zeros:
            smallness = min(1, SMALL / problem.layout.entry_count)
            parts.append((BranchAndBound(focus, self._allowance), CLAIMS["branching"] * smallness))
            parts.append((functools.partial(tighten, focus), CLAIMS["clusters"]))
            parts.append((Improvement(focus), CLAIMS["assignments"]))
        pairs = problem if problem.graph.is_pairwise else self._unshifted  # shifts move weight out of pairs
        if suits_semidefinite(pairs.layout):
            parts.append((Squaring(ledger, pairs), CLAIMS["semidefinite"]))
        return parts


class _Buckets:
    """A prover: one round of mini-buckets and search, which may last `patience` times its turn."""

    def __init__(self, ledger: Ledger, problem: Problem, patience: float) -> None:
        self._ledger = ledger
        self._rounds = mini_buckets.maximum_rounds(ledger, problem)
        self._patience = patience

    def __call__(self, budget: Budget) -> bool:
        longer = overtime(self._ledger, budget, self._patience * budget.seconds_left)
        self._rounds.round(longer)
        return not self._rounds.finished


def _relax(focus: Focus, budget: Budget) -> None:
    """Pass messages and prune, for as long as that shrinks the problem fast."""
    ledger, entries = focus.ledger, math.inf
    with contextlib.suppress(OverBudget):
        focus.problem = reduce(ledger, focus.problem)
    while 0 < focus.problem.layout.entry_count < SHRUNK * entries and not ledger.closed:
        entries = focus.problem.layout.entry_count
        focus.problem = descend(ledger, focus.problem, budget)[0]
        ledger.offer(factorwise(focus.problem), "message passing")
        if ledger.closed:
            return
        round_strictly(ledger, focus.problem, budget)
        focus.problem = reduce(ledger, focus.problem)
    ledger.offer(factorwise(focus.problem), "pruning and elimination")


def _suits_cuts(problem: Problem) -> bool:
    return problem.layout.variable_count > 0 and problem.graph.is_binary and problem.graph.is_pairwise


def warm_up() -> None:
    """Compile every kernel that `prove_maximum` can reach."""
    for package in (mini_buckets, cuts, elimination):
        package.warm_up()
    problem = pose(generators.complete(5, states=3), Question("map"), Budget())
    PrimalDual(Dual(problem.graph, problem.budget)).advance().max_marginals()
    local_search(problem.graph, decode(without_dominated(problem).graph))
    network = ProjectionGraph(problem.layout).network
    violated_cycles(network, np.ones(network.link_count))
