"""When `solve` leaves shared tables shared, and the ledger that it then keeps."""

import math

import numpy as np

from messagepassing import Budget, InputError, Model, OverBudget
from messagepassing.arrays import Ints
from messagepassing.budget import BYTES_PER_ENTRY
from messagepassing.fields.field import is_large_field
from messagepassing.likelihoods import likelihood_of
from polytope.proof.derivation import Bound, Problem
from polytope.proof.fields import FieldProblem, as_field_problem, pose_field
from polytope.proof.questions import Question
from polytope.proof.rules.field_beliefs import field_score
from polytope.proof.rules.field_duals import field_dual, field_round_down, has_whole_scores
from polytope.proof.verdict import pose
from polytope.provers import tuning
from polytope.provers.ledger import Ledger


def posed_as_field(model: Model, question: Question, budget: Budget) -> FieldProblem | None:
    """The posed problem with its tables shared, if the model is large and the question needs no more."""
    if question.task == "mmap" or question.terms or likelihood_of(model) or not is_large_field(model):
        return None
    most = min(tuning.FIELD_SUM_ENTRIES, budget.memory // BYTES_PER_ENTRY)
    if question.task != "map" and model.layout.entry_count <= most:
        return None
    try:
        return pose_field(model, question, budget, pose)
    except OverBudget as error:
        raise InputError(f"the model is too large to work on, even with its tables shared: {error}") from None


class FieldLedger(Ledger):
    """A ledger on a `FieldProblem`, whose assignments and first bound need the rules for shared tables."""

    def _begin(self, problem: Problem) -> None:
        self.posed = as_field_problem(problem)
        self._least_score, self._lattice = -math.inf, None
        self.is_whole = has_whole_scores(self.posed)
        self.offer(field_dual(problem), "table maxima")

    def _sharpened(self, bound: Bound, upper: float) -> Bound:
        return field_round_down(self._untimed, bound) if self.is_whole else bound

    def offer_assignment(self, problem: Problem, assignment: Ints, label: str = "local search") -> bool:
        """An assignment of a part leaves the other variables as they are in the best one so far."""
        states = problem.assignment_in(self.problem, np.asarray(assignment, np.int64))
        states = np.where(states >= 0, states, 0 if self.assignment is None else self.assignment)
        return self.offer_labels(self.posed.labels_of(states), label)

    def offer_labels(self, labels: Ints, label: str) -> bool:
        if self.posed.low.score(labels) <= self.lower:
            return False
        return self.offer(field_score(self._untimed, self.posed.assignment_of(labels)), label)

    def offer_guess(self) -> None:
        if self.lower == -math.inf < self.upper:
            self.offer_labels(self.posed.low.unary.argmax(axis=1), "each variable's best state")
