"""The term for soft evidence."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from messagepassing.arrays import Floats, Ints, flattened, offsets_of, ranges
from messagepassing.labels import Index
from messagepassing.likelihoods import likelihood_of, prior_of
from messagepassing.model import Model
from polytope.proof.derivation import Interval, Problem, require, require_indices
from polytope.proof.questions import Question, Term, Verdict
from polytope.proof.rounding import logs_of
from polytope.proof.rules.unary import reweighted


@dataclass(frozen=True, eq=False)
class Likelihood(Term):
    """θ(x) gains ln λ_v(x_v) for each listed variable v. `weights` holds each λ_v in turn."""

    KEY: ClassVar[str] = "likelihood"
    variables: Ints
    weights: Floats

    @staticmethod
    def of(vectors: dict[int, Floats]) -> "Likelihood":
        return Likelihood(np.array(list(vectors), np.int64), flattened(vectors.values()))

    def posed(self, model: Model, question: Question, problem: Problem) -> Problem:
        counts = self._validated_counts(model)
        states = ranges(model.layout.state_offsets[self.variables], counts)
        return reweighted(model, question, problem, states, logs_of(self.weights))

    def _validated_counts(self, model: Model) -> Ints:
        require_indices(self.variables, len(model.cardinalities), "a likelihood's variable")
        require(len(self.variables) and np.all(np.diff(self.variables) > 0), "the variables must ascend")
        counts = model.cardinalities[self.variables]
        require(len(self.weights) == counts.sum(), "each state needs a likelihood")
        require(np.all(self.weights >= 0), "a likelihood is negative")
        return counts

    def concluded(self, model: Model, interval: Interval, gap: float | None, verdict: Verdict) -> Verdict:
        vectors = np.split(self.weights, offsets_of(model.cardinalities[self.variables])[1:-1])
        return replace(verdict, likelihood=dict(zip(map(Index, self.variables), vectors, strict=True)))


def stated(model: Model, question: Question) -> tuple[Model, Question]:
    """The user's own model, and the question with any likelihoods that were multiplied into that."""
    vectors = likelihood_of(model)
    if vectors is None:
        return model, question
    others = tuple(term for term in question.terms if term.KEY != Likelihood.KEY)
    return prior_of(model), replace(question, terms=others).with_terms(Likelihood.of(vectors))


def require_no_other_term(question: Question, term: Term) -> None:
    """For a term that goes only with those that reweight the model."""
    others = {other.KEY for other in question.terms} - {term.KEY, Likelihood.KEY, "unary"}
    require(not others, f"the term {term.KEY} does not go with {', '.join(sorted(others))}")
