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
        return reweighted(model, question, problem, np.arange(len(self.logs)), Balls.exact(self.potentials))

    def concluded(self, model: Model, interval: Interval, gap: float | None, verdict: Verdict) -> Verdict:
        return replace(verdict, unary=model.layout.per_variable(self.potentials))


def reweighted(model: Model, question: Question, problem: Problem, states: Ints, logs: Balls) -> Problem:
    """The posed problem with a log added to each of these flat states of the model."""
    allowed = states_allowed(model.layout, model.observed_states(dict(question.evidence)))
    kept = np.flatnonzero(allowed[states])
    posed_states = (np.cumsum(allowed) - 1)[states[kept]]
    layout = problem.layout
    is_free = layout.cardinalities[layout.state_variables[posed_states]] > 1
    targets = np.where(is_free, posed_states, layout.entry_count)  # a fixed variable's goes to the constant
    return reposed(problem, with_terms(problem, targets, logs.at(kept)))
