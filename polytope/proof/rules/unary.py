"""The term for log-potentials that are added to single variables."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from messagepassing.arrays import Floats, Ints, frozen
from messagepassing.model import Model
from messagepassing.restriction import states_allowed
from polytope.proof.derivation import Interval, Problem, require, require_indices
from polytope.proof.questions import Question, Term, Verdict, reposed
from polytope.proof.rounding import Balls
from polytope.proof.rules.shifts import with_terms


@dataclass(frozen=True, eq=False)
class Unary(Term):
    """θ(x) gains Σ_v u_v(x_v). `logs` holds u for each flat state, and `zeros` lists where it is −inf."""

    KEY: ClassVar[str] = "unary"
    logs: Floats
    zeros: Ints

    @staticmethod
    def of(logs: Floats) -> "Unary":
        zeros = logs == -np.inf
        return Unary(np.where(zeros, 0.0, logs), np.flatnonzero(zeros))

    @property
    def potentials(self) -> Floats:
        logs = self.logs.copy()
        logs[self.zeros] = -np.inf
        return frozen(logs)

    def posed(self, model: Model, question: Question, problem: Problem) -> Problem:
        require(len(self.logs) == model.layout.state_count, "each state needs a unary potential")
        require_indices(self.zeros, len(self.logs), "a zero's state")
        allowed = states_allowed(model.layout, model.observed_states(dict(question.evidence)))
        layout, variables = problem.layout, model.layout.state_variables[allowed]
        is_free = layout.cardinalities[variables] > 1  # any other variable's potential goes to the constant
        targets = np.where(is_free, np.arange(len(variables)), layout.entry_count)
        return reposed(problem, with_terms(problem, targets, Balls.exact(self.potentials[allowed])))

    def concluded(self, model: Model, interval: Interval, gap: float | None, verdict: Verdict) -> Verdict:
        return replace(verdict, unary=model.layout.per_variable(self.potentials))
