"""Results of `solve` and `relax` that the caller already has, so that the pairs need not find them again."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from messagepassing import Beliefs, FactorGraph, InputError, Model, Stop
from messagepassing.arrays import Bools, flattened
from messagepassing.likelihoods import prior_of
from polytope.proof.derivation import Interval
from polytope.proof.questions import Question
from polytope.proof.rules.likelihoods import Likelihood, stated
from polytope.provers.direct import is_closed
from polytope.provers.relaxing import Relaxation
from polytope.provers.solution import EstimatedMarginals, Solution


@dataclass(frozen=True)
class Reused:
    """Those results in the terms of a case's graph. None, or absent, where a pair must find its own."""

    best: float | None = None  # the MAP value
    exact: Beliefs | None = None  # as `Case.exact`
    sums: Solution | None = None  # ln Z less the graph's constant, and the marginals, however wide
    relaxations: Mapping[str, Relaxation] = field(default_factory=dict)  # by name; each reached its optimum
    unfinished: frozenset[str] = frozenset()  # the names of those that did not


def require_same_question(
    results: Iterable[Solution | Relaxation], model: Model, evidence: Mapping[int, int]
) -> None:
    for result in results:
        if not isinstance(result, Solution | Relaxation):
            raise InputError(f"only results of solve and relax can be reused, not a {type(result).__name__}")
        if dict(result.evidence) != evidence:
            raise InputError("a result to reuse has other evidence")
        if result.certificate is None:
            continue
        if result.certificate.model != prior_of(model).digest:
            raise InputError("a result to reuse is about another model")
        question = result.certificate.question
        if _likelihoods(question) != _likelihoods(stated(model, Question("map"))[1]):
            raise InputError("a result to reuse has other likelihoods")
        further = {term.KEY for term in question.terms} - {Likelihood.KEY}
        if isinstance(result, Solution) and (further or result.query is not None):
            raise InputError("a result to reuse must answer a plain question: map, pr or mar")


def _likelihoods(question: Question) -> list[tuple[list[int], list[float]]]:
    terms = [term for term in question.terms if isinstance(term, Likelihood)]
    return [(term.variables.tolist(), term.weights.tolist()) for term in terms]


def reused(results: Iterable[Solution | Relaxation], graph: FactorGraph, states: Bools) -> Reused:
    """`states` says which of the model's states the graph has. The others must have no weight.

    A solution is exact only if it is closed at the default gap. Its status is for the gap it was given.
    """
    found = Reused()
    for result in results:
        if result.status == "infeasible" or result.certificate is None:
            continue
        if isinstance(result, Relaxation):
            if result.finished and result.value is not None:
                found = replace(found, relaxations={**found.relaxations, result.relaxation: result})
            else:
                found = replace(found, unfinished=found.unfinished | {result.relaxation})
        elif result.task == "map" and is_closed(Interval(result.lower, result.upper), None):
            found = replace(found, best=result.lower)
        elif result.marginals is not None:
            found = replace(found, **_sums(result, result.marginals, graph, states))
    return found


def _sums(solution: Solution, bounds: EstimatedMarginals, graph: FactorGraph, states: Bools) -> dict:
    lows, highs, estimates = (
        flattened(side)[states] for side in (bounds.lower, bounds.upper, bounds.estimate)
    )
    marginals = EstimatedMarginals(*map(graph.layout.per_variable, (lows, highs, estimates)))
    lower, upper = solution.lower - graph.constant, solution.upper - graph.constant
    exact = None
    if is_closed(Interval(solution.lower, solution.upper, (lows, highs)), None):
        radius = float(np.max(highs - lows, initial=0)) / 2
        exact = Beliefs(Stop.FINISHED, 0, radius, (solution.lower + solution.upper) / 2, (lows + highs) / 2)
    return {"exact": exact, "sums": replace(solution, lower=lower, upper=upper, marginals=marginals)}
