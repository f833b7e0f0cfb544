"""Rules that carry bounds on marginals from derived problems back to the problem."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, owners_of
from polytope.proof.derivation import Bound, Interval, Parts, Poll, Problem, Rejected, require, rule
from polytope.proof.rounding import EPSILON, LIBRARY_ERROR, reduce_runs
from polytope.proof.rules.reductions import EliminationRecord, eliminated
from polytope.proof.rules.shifts import without
from polytope.proof.rules.splits import branch

TINY = 2.0**-960  # more than all the underflows in one sum together


@dataclass(frozen=True, eq=False, kw_only=True)
class Believed(Bound):
    """A bound that also holds (lows, highs) for the probability of each entry, and of the constant."""

    beliefs: tuple[Floats, Floats]


@dataclass(frozen=True, eq=False, kw_only=True)
class SummedOut(Problem):
    """A problem that remembers how `sum_out` made it."""

    record: EliminationRecord


def with_beliefs(problem: Problem, interval: Interval, beliefs: tuple[Floats, Floats]) -> Believed:
    states = problem.layout.cardinalities.sum()  # `state_count` would cache an index that no step counts
    marginals = beliefs[0][:states].copy(), beliefs[1][:states].copy()
    return Believed(problem.origin, interval._replace(marginals=marginals), beliefs=beliefs)


def outward(values: Floats, error: np.ndarray | float, side: Ints | int) -> Floats:
    """Probabilities widened past a relative error, and past underflow. Side +1 is up, and −1 down."""
    return np.clip(values * (1 + side * (error + 2 * EPSILON)) + side * TINY, 0, 1)


def shares(parts: Floats, wholes: Floats | float, side: Ints | int) -> Floats:
    """exp(part − whole), which is known to be at most 1, rounded to one side."""
    logs = np.subtract(parts, wholes, out=np.full(parts.shape, -np.inf), where=parts > -np.inf)
    # The subtraction errs by less than 400·EPSILON wherever exp does not underflow.
    return outward(np.exp(np.minimum(logs, 0)), LIBRARY_ERROR + 400 * EPSILON, side)


def normalised(lows: Floats, highs: Floats, offsets: Ints) -> tuple[Floats, Floats]:
    """Bounds on each entry's share of its run, from bounds on their log-weights."""
    most = reduce_runs(highs, offsets, True, +1).repeat(np.diff(offsets))
    least = reduce_runs(lows, offsets, True, -1).repeat(np.diff(offsets))
    return shares(lows, most, -1), shares(highs, least, +1)


@rule
def sum_out(problem: Problem, chosen: Bools) -> Problem:
    """`eliminate`, keeping what `carry_back` needs: P(v, neighbours) = P(neighbours)·joint / message."""
    require(not problem.maximised.any(), "a variable is maximised")
    child, record = eliminated(problem, chosen)
    return SummedOut(**vars(child), record=record)


@rule
def carry_back(problem: Problem, bound: Bound) -> Bound:
    """From the marginals of all entries of a problem that `sum_out` gave, those of its parent."""
    if not (isinstance(problem, SummedOut) and isinstance(bound, Believed)):
        raise Rejected("the problem is not from sum_out, or the bound has no marginals of entries")
    require(bound.origin is problem.origin, "the bound is about another problem")
    problem.budget.require()
    record = problem.record
    lows = _carried(record, bound.beliefs[0], record.joint.lows(), record.messages.highs(), -1)
    highs = _carried(record, bound.beliefs[1], record.joint.highs(), record.messages.lows(), +1)
    return with_beliefs(record.parent, bound.interval, (lows, highs))


def _carried(record: EliminationRecord, beliefs: Floats, parts: Floats, wholes: Floats, side: int) -> Floats:
    """One side of the parent's beliefs, from that side of the child's."""
    restriction, copied = record.restriction, record.copied
    merged = np.bincount(restriction.sources, beliefs[restriction.targets], restriction.old.entry_count)
    rows = owners_of(np.diff(record.runs))
    terms = (merged[len(copied) + rows] * shares(parts, wholes[rows], side))[record.targets]
    result = np.append(np.bincount(record.sources, terms, record.parent.layout.entry_count), 1.0)
    result[copied] = merged[: len(copied)]
    return outward(result, EPSILON * np.bincount(record.sources, minlength=len(result)), side)


@rule
def condition(problem: Problem, variable: int) -> Parts:
    """Branch on each state k of a variable, and bound P(s) = Σ_k Z_k·P_k(s) / Σ_k Z_k as well as ln Z.

    That is A / (A + B) with A = Σ_k Z_k·P_k(s) and B = Σ_k Z_k·(1 − P_k(s)).
    It rises with A and falls with B.
    """
    layout = problem.layout
    require(not problem.maximised.any(), "a variable is maximised")
    require(0 <= variable < layout.variable_count, "the variable is out of range")
    split = branch(problem, variable, np.arange(layout.cardinalities[variable]))
    own, poll = layout.state_variables == variable, problem.origin.poll

    def combine(parts: Sequence[Interval]) -> Interval:
        whole = split.junction.combine(parts)
        if not math.isfinite(whole.upper):
            return whole
        return whole._replace(marginals=_mixed(parts, whole.upper, own, poll))

    return Parts(replace(split.junction, combine=combine), split.make, keeps=(own, split.keeps))


def _mixed(parts: Sequence[Interval], upper: float, own: Bools, poll: Poll) -> tuple[Floats, Floats]:
    """A / (A + B) at its least and at its most. `own` marks the states of which each part has one."""
    least = shares(np.array([part.lower for part in parts]), upper, -1)
    most = shares(np.array([part.upper for part in parts]), upper, +1)
    least_a, most_a, least_b, most_b = np.zeros((4, len(own)))
    for state, part in enumerate(parts):
        poll()
        lows, highs = np.clip(part.marginals or [np.zeros(len(own)), np.ones(len(own))], 0, 1)
        lows[own] = highs[own] = np.arange(len(parts)) == state
        least_a += least[state] * lows
        most_b += most[state] * (1 - lows)
        most_a += most[state] * highs
        least_b += least[state] * (1 - highs)
    error = 2 * (len(parts) + 4) * EPSILON
    lows = outward(np.maximum(least_a - TINY, 0) / (least_a + most_b + TINY), error, -1)
    return lows, outward((most_a + 2 * TINY) / (most_a + least_b + TINY), error, +1)


@rule
def confine(problem: Problem, whole: Bound, kept: Bools) -> Problem:
    """Zero the states that are not kept. If the rest hold a share w of Z, 0 ≤ P(s) − w·P'(s) ≤ 1 − w."""
    require(not problem.maximised.any(), "a variable is maximised")
    require(len(kept) == problem.layout.state_count, "each state needs a flag")
    upper = whole.about(problem.origin).upper

    def lift(interval: Interval) -> Interval:
        if interval.marginals is None or not math.isfinite(upper):
            return Interval(interval.lower)
        lows, highs = np.clip(interval.marginals, 0, 1)
        share = shares(np.array([interval.lower]), upper, -1)
        marginals = outward(share * lows, 0, -1), outward(share * highs + (1 - share), EPSILON, +1)
        return Interval(interval.lower, marginals=marginals)

    return problem.child(without(problem, np.flatnonzero(~kept)), lift)
