"""The term that asks for chosen marginals, of single variables or of several jointly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, flattened, frozen, offsets_of, owners_of
from messagepassing.labels import Index
from messagepassing.model import Model
from messagepassing.restriction import restrict
from messagepassing.validation import MAX_ARITY
from polytope.proof.derivation import Interval, Problem, require, require_indices
from polytope.proof.questions import Marginal, Question, Term, Verdict, reposed
from polytope.proof.rounding import Balls
from polytope.proof.rules.likelihoods import require_no_other_term
from polytope.proof.rules.reductions import restricted_tables
from polytope.proof.rules.shifts import BYTES_PER_TERM

MAX_JOINT_STATES = 2**20
BYTES_PER_SLOT = 1000  # the Python objects behind one variable of one scope


@dataclass(frozen=True, eq=False)
class MarginalQuery(Term):
    """Only the marginals of these scopes are asked for.

    The posed problem ends with an *indicator* for each scope of several variables: a variable with a state
    for each joint state, tied to them by zeros. Z is unchanged, and its marginal is the joint one.
    """

    KEY: ClassVar[str] = "marginals"
    arities: Ints
    variables: Ints

    @staticmethod
    def of(scopes: Sequence[Sequence[int]]) -> "MarginalQuery":
        variables = [variable for scope in scopes for variable in scope]
        return MarginalQuery(np.array(list(map(len, scopes)), np.int64), np.array(variables, np.int64))

    @property
    def scopes(self) -> list[Ints]:
        return [self.variables[start:end] for start, end in pairwise(offsets_of(self.arities).tolist())]

    def posed(self, model: Model, question: Question, problem: Problem) -> Problem:
        self._validate(model, question, problem)
        joints = [scope for scope in self.scopes if len(scope) > 1]
        if not joints:
            return problem
        layout, observed = problem.layout, model.observed_states(dict(question.evidence))
        sizes, pairs, ties = [], [], []
        for indicator, scope in enumerate(joints, layout.variable_count):
            problem.budget.require()
            shape = model.cardinalities[scope]
            sizes.append(shape.prod())
            for variable, states in zip(scope, np.unravel_index(np.arange(sizes[-1]), shape), strict=True):
                kept = np.arange(layout.cardinalities[variable]) + max(observed[variable], 0)
                pairs += [variable, indicator]
                ties.append(np.where(kept[:, None] == states, 0.0, -np.inf).ravel())
        wide = replace(layout, cardinalities=np.append(layout.cardinalities, sizes))
        wide = wide.extended(np.full(len(ties), 2), np.array(pairs))
        normal = restrict(wide, np.ones(wide.state_count, bool))
        tables = Balls.joined(problem.entries, Balls.exact(flattened(ties)), problem.constant)
        return reposed(problem, restricted_tables(tables, normal), normal.new)

    def _validate(self, model: Model, question: Question, problem: Problem) -> None:
        require(question.task == "mar", "only task mar has marginals")
        require_no_other_term(question, self)
        require(np.all((self.arities > 0) & (self.arities <= MAX_ARITY)), "an arity is out of range")
        require(self.arities.sum() == len(self.variables) > 0, "the arities do not fit")
        require_indices(self.variables, len(model.cardinalities), "a queried variable")
        owners, counts = owners_of(self.arities), model.cardinalities[self.variables]
        distinct = len(np.unique(owners * len(model.cardinalities) + self.variables)) == len(owners)
        require(distinct, "a scope lists a variable twice")
        with np.errstate(over="ignore"):
            sizes = np.multiply.reduceat(counts.astype(float), offsets_of(self.arities)[:-1])
        sizes[self.arities == 1] = 1  # it has no indicator, but the verdict repeats its states
        require(sizes.max() <= MAX_JOINT_STATES, "a joint marginal is too large")
        problem.budget.require(BYTES_PER_TERM * float(sizes[owners] @ counts) + BYTES_PER_SLOT * len(owners))

    def split(self, model: Model, posed: Floats, own: Sequence[Floats]) -> list[Floats]:
        """A table for each scope, from values for the posed problem's states and for each of the model's."""
        tables, end = [], len(posed)
        for scope in reversed(self.scopes):
            shape = model.cardinalities[scope].tolist()
            if len(scope) == 1:
                tables.append(own[scope[0]])
            else:
                tables.append(frozen(posed[end - math.prod(shape) : end].reshape(shape)))
                end -= math.prod(shape)
        return tables[::-1]

    def concluded(self, model: Model, interval: Interval, gap: float | None, verdict: Verdict) -> Verdict:
        scopes = tuple(tuple(map(Index, scope)) for scope in self.scopes)
        if verdict.marginals is None:
            return replace(verdict, scopes=scopes)
        joint_states = sum(model.cardinalities[scope].prod() for scope in self.scopes if len(scope) > 1)
        ends = np.clip(interval.marginals or [np.zeros(joint_states), np.ones(joint_states)], 0, 1)
        lows = self.split(model, ends[0], verdict.marginals.lower)
        highs = self.split(model, ends[1], verdict.marginals.upper)
        lows = [np.ones(low.shape) if low.size == 1 else low for low in lows]  # an only state is certain
        return replace(verdict, scopes=scopes, queried=tuple(map(Marginal, scopes, lows, highs)))


def wanted_variables(problem: Problem) -> Bools:
    """The variables whose marginals the answer is read from: all, unless the question chooses some."""
    count = problem.layout.variable_count
    wanted = np.ones(count, bool)
    for term in problem.terms:
        if isinstance(term, MarginalQuery):
            wanted[: count - np.count_nonzero(term.arities > 1)] = False
            wanted[term.variables] = True
    return wanted
