"""What `solve` must know of the helper variables of structured factors."""

import numpy as np

from messagepassing import Model
from messagepassing.arrays import Ints
from messagepassing.factors import Parity
from messagepassing.structured import StructuredModel
from polytope.proof.questions import Question
from polytope.provers.ledger import Ledger


def search_for(model: Model, question: Question) -> str:
    """The search that fits the posed problem. A large noisy-OR turns MAP into marginal MAP."""
    if question.task == "map" and isinstance(model, StructuredModel):
        if all(isinstance(factor, Parity) for factor in model.structured):
            return "decoding"
        return "map" if model.decomposition(summing=False).determined.all() else "mmap"
    return question.task


def offer_assignment_of_model(model: Model, ledger: Ledger, states: Ints, label: str) -> None:
    """Offer a state for each of the model's own variables, in agreement with the evidence. Only for MAP."""
    problem = ledger.problem
    if isinstance(model, StructuredModel):
        states = model.decomposition(summing=False).completed(states)
    states = np.where(problem.layout.cardinalities == 1, 0, states)
    if problem.maximised.all():
        ledger.offer_assignment(problem, states, label)
    else:
        from polytope.provers.marginal_map.portfolio import Witnesses

        Witnesses(ledger, problem).propose(states, label, ledger.budget)
