"""The term that asks for the probability of each entry of each table, and the rules that carry them."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from messagepassing.arrays import Floats, frozen
from messagepassing.factor_marginals import factor_tables, own_tables
from messagepassing.graph import FactorGraph
from messagepassing.model import Model
from polytope.proof.derivation import Bound, Interval, Problem, Rejected, require, rule
from polytope.proof.questions import Marginal, Question, Term, Verdict
from polytope.proof.rounding import Balls
from polytope.proof.rules.likelihoods import require_no_other_term
from polytope.proof.rules.marginals import Believed, SummedOut
from polytope.proof.rules.reductions import EliminationRecord, compacted

UNION_ERROR = 2.0**-43  # of 1 less a sum of up to 60 complements, where that is positive


@dataclass(frozen=True, eq=False)
class EveryFactor(Term):
    """It defines the array `entries`: the probability that x selects each entry of the posed problem."""

    KEY: ClassVar[str] = "factor_marginals"

    def posed(self, model: Model, question: Question, problem: Problem) -> Problem:
        require(question.task == "mar", "only task mar has marginals")
        require_no_other_term(question, self)
        return problem

    def concluded(self, model: Model, interval: Interval, gap: float | None, verdict: Verdict) -> Verdict:
        if verdict.marginals is None:
            return verdict
        graph, way_back = FactorGraph.of(model, dict(verdict.evidence), summing=True)
        lows, highs = (interval.findings or {}).get("entries") or _from_states(graph, interval)
        tables = (factor_tables(model, way_back, np.clip(ends, 0, 1)) for ends in (lows, highs))
        scopes = map(tuple, own_tables(model).scopes())
        return replace(verdict, factor_bounds=tuple(map(Marginal, scopes, *tables)))


def _from_states(graph: FactorGraph, interval: Interval) -> tuple[Floats, Floats]:
    """Fréchet's bounds: 1 − Σ (1 − P(state)) ≤ P(entry) ≤ min P(state), over the entry's states."""
    layout = graph.layout
    lows, highs = np.zeros(layout.entry_count), np.ones(layout.entry_count)
    if interval.marginals:
        lows[: layout.state_count], highs[: layout.state_count] = np.clip(interval.marginals, 0, 1)
        entries, below, places = layout.arc_entries(*graph.arcs)
        missing = np.bincount(entries, 1 - lows[below[places]], layout.entry_count)
        lows[entries] = 1 - missing[entries] - UNION_ERROR
        np.minimum.at(highs, entries, highs[below[places]])
    return lows, highs


@rule
def shrink(problem: Problem) -> Problem:
    """`compact`, keeping what `carry_back` needs. Every entry is copied, and none is summed."""
    require(not problem.maximised.any(), "a variable is maximised")
    child, restriction = compacted(problem)
    none, nothing = np.zeros(0, np.int64), Balls.exact(np.zeros(0))
    runs, copied = np.zeros(1, np.int64), np.arange(problem.layout.entry_count)
    record = EliminationRecord(problem, nothing, nothing, runs, none, none, copied, restriction)
    return SummedOut(**vars(child), record=record)


@rule
def report_entries(problem: Problem, same: Problem, bound: Bound) -> Bound:
    """The finding `entries`, from the marginals of all entries of the problem with its zeros spread."""
    problem.term(EveryFactor)
    spread = same.step and same.step.rule == "propagate" and same.origin.parent is problem.origin
    require(spread, "the second problem is not from propagate on the first")
    if not isinstance(bound, Believed) or bound.origin is not same.origin:
        raise Rejected("the bound has no marginals of that problem's entries")
    lows, highs = (frozen(ends[:-1]) for ends in bound.beliefs)
    return problem.finding(entries=(lows, highs))
