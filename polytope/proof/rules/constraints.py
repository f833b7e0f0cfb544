"""Linear constraints on assignments, as a term of the question, and the rule that prices them."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of, owners_of
from messagepassing.display import in_full
from messagepassing.model import Model
from messagepassing.restriction import merge_scopes, restrict
from messagepassing.validation import MAX_ARITY
from polytope.proof import verdict as verdicts  # which imports this package
from polytope.proof.derivation import Interval, Problem, require, require_indices, rule
from polytope.proof.questions import Question, Term, Verdict
from polytope.proof.rounding import Balls, accumulate, products
from polytope.proof.rules.likelihoods import require_no_other_term
from polytope.proof.rules.maxima import least_score
from polytope.proof.rules.reductions import restricted_tables
from polytope.proof.rules.shifts import with_scopes

FINDING = "constrained"


@dataclass(frozen=True, eq=False)
class ConstrainedVerdict(Verdict):
    """Its status, bounds and assignment are about the assignments that meet the constraints."""

    constraints: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class LinearConstraints(Term):
    """Σ_k coefficient_k · [x has the states of summand k] ≤ limit, or = limit, on the posed problem.

    Constraint c has the next `lengths[c]` summands, and summand k the next `arities[k]` variables and states.
    """

    KEY = "constraints"

    limits: Floats
    equal: Bools
    lengths: Ints
    coefficients: Floats
    arities: Ints
    variables: Ints
    states: Ints

    def posed(self, model: Model, question: Question, problem: Problem) -> Problem:
        require(question.task in ("map", "pr"), "constraints go with the task map or pr")
        require_no_other_term(question, self)
        require(len(self.limits) == len(self.equal) == len(self.lengths), "each constraint needs a limit")
        require(np.all(self.lengths >= 0) and np.all(self.arities > 0), "a length or an arity is too small")
        require(np.all(self.arities <= MAX_ARITY), "a summand has too many variables")
        summands = sum(self.lengths.tolist())
        require(summands == len(self.coefficients) == len(self.arities), "the lengths do not fit")
        slots = sum(self.arities.tolist())
        require(slots == len(self.variables) == len(self.states), "the arities do not fit")
        require_indices(self.variables, len(model.cardinalities), "a constraint's variable")  # so no helper
        counts = problem.layout.cardinalities[self.variables]
        require(np.all((self.states >= 0) & (self.states < counts)), "a constraint's state is out of range")
        ascending = (np.diff(self.variables) > 0) | (np.diff(owners_of(self.arities)) > 0)
        require(ascending.all(), "a summand's variables are not in ascending order")
        return problem

    def are_met_by(self, assignment: Ints) -> bool:
        """Decided exactly, since a correctly rounded sum has the sign of the exact one."""
        misses = assignment[self.variables] != self.states
        holds = np.bincount(owners_of(self.arities), misses, len(self.arities)) == 0
        values = (self.coefficients * holds).tolist()
        runs = zip(pairwise(offsets_of(self.lengths).tolist()), self.limits.tolist(), strict=True)
        excess = np.array([math.fsum([*values[start:end], -limit]) for (start, end), limit in runs])
        return bool(np.where(self.equal, excess == 0, excess <= 0).all())

    def concluded(self, model: Model, interval: Interval, gap: float | None, verdict: Verdict) -> Verdict:
        """Constraints only remove assignments, so upper bounds on V stay. A lower one needs its witness."""
        _, priced = (interval.findings or {}).get(FINDING, (-math.inf, math.inf))
        proved: dict[str, Any] = vars(verdict) | {"upper": min(verdict.upper, float(priced))}
        witnessed = verdict.task == "map" and interval.assignment is not None
        if not (witnessed and self.are_met_by(np.asarray(interval.assignment))):
            proved |= {"lower": -math.inf, "assignment": None}
        proved["status"] = verdicts.status_of(Interval(proved["lower"], proved["upper"]), gap)
        return ConstrainedVerdict(**proved, constraints=self._in_words(model, dict(verdict.evidence)))

    def _in_words(self, model: Model, observed: dict[int, int]) -> tuple[str, ...]:
        """Each number is written in full, so that it reads back as the same double."""
        events = [
            f"{model.variable_name(variable)}={model.state_name(variable, observed.get(variable, state))}"
            for variable, state in zip(self.variables.tolist(), self.states.tolist(), strict=True)
        ]
        summands = []
        for place, (start, end) in enumerate(pairwise(offsets_of(self.arities))):
            coefficient = self.coefficients[place]
            factor = "" if abs(coefficient) == 1 else f"{in_full(abs(coefficient))}·"
            summands.append(f"{'-' if coefficient < 0 else '+'} {factor}[{', '.join(events[start:end])}]")
        constraints = []
        for place, (start, end) in enumerate(pairwise(offsets_of(self.lengths))):
            left = " ".join(summands[start:end]).removeprefix("+ ") or "0"
            constraints.append(f"{left} {'=' if self.equal[place] else '≤'} {in_full(self.limits[place])}")
        return tuple(constraints)


@rule
def price_constraints(problem: Problem, multipliers: Floats) -> Problem:
    """θ(x) += Σ_c λ_c · (limit_c − left side of c at x), which lowers no x that meets the constraints.

    So the child's upper bound holds of those assignments. It says nothing of V, and lifts to a finding.
    """
    term = problem.term(LinearConstraints)
    require(len(multipliers) == len(term.limits), "each constraint needs a multiplier")
    require(np.all(term.equal | (multipliers >= 0)), "an inequality's multiplier is negative")

    scopes, homes = merge_scopes(problem.layout.cardinalities, term.arities, term.variables)
    wide = with_scopes(problem, scopes.arities, scopes.scope_variables)
    steps = offsets_of(scopes.strides[scopes.slots_of(homes)] * term.states)
    places = scopes.table_offsets[homes] + np.diff(steps[offsets_of(term.arities)])

    own, constant = problem.layout.entry_count, wide.entry_count
    charges = products(Balls.exact(-term.coefficients), multipliers.repeat(term.lengths))
    allowances = products(Balls.exact(term.limits), multipliers)
    terms = Balls.joined(problem.entries, charges, problem.constant, allowances)
    targets = np.concatenate([np.arange(own), own + places, np.full(len(multipliers) + 1, constant)])
    merged = restrict(wide, np.ones(wide.state_count, bool))
    tables = restricted_tables(accumulate(constant + 1, targets, terms), merged)
    least = least_score(problem)

    def lift(interval: Interval) -> Interval:
        upper = interval.upper if interval.upper >= least else -math.inf  # as in `refute`
        return Interval(findings={FINDING: (-math.inf, upper)})

    return problem.child(tables, lift, merged.new)
