"""From what a user asks, by name, to the question that a certificate states."""

import math
import os
from collections.abc import Iterable

import numpy as np

from messagepassing import Evidence, InputError, Model
from messagepassing.factors import WHOLE_PARENTS_IN_MAP
from messagepassing.formats import PathLike, as_evidence, as_query, listed_query
from messagepassing.labels import is_integer
from messagepassing.likelihoods import Likelihoods, as_likelihood
from messagepassing.structured import StructuredModel
from messagepassing.validation import MAX_ARITY
from polytope.proof.questions import Question, Term
from polytope.proof.rules.factor_marginals import EveryFactor
from polytope.proof.rules.likelihoods import Likelihood
from polytope.proof.rules.queries import MAX_JOINT_STATES, MarginalQuery
from polytope.proof.rules.ranking import MAX_COUNT, Top

Scopes = Iterable[int | str | Iterable[int | str]]  # a group of variables asks for their joint marginal


def ask(
    model: Model,
    task: str,
    evidence: Evidence | PathLike | None,
    query: Scopes | PathLike | None = None,
    *,
    likelihood: Likelihoods | None = None,
    top: int | None = None,
    factor_marginals: bool = False,
) -> Question:
    """A user's question, checked against the model."""
    task, observed = task.lower(), as_evidence(model, evidence)
    terms: list[Term] = []
    if vectors := as_likelihood(model, likelihood):
        terms.append(Likelihood.of(vectors))
    if top is not None:
        terms.append(_top(model, task, top))
    if factor_marginals:
        if task != "mar" or query is not None:
            raise InputError("factor marginals need task mar, with no query")
        terms.append(EveryFactor())
    maximised = None
    if query is not None and task == "mar":
        terms.append(MarginalQuery.of(as_scopes(model, query)))
    elif query is not None:
        maximised = as_query(model, query)  # type: ignore[arg-type]
    return Question(task, tuple(sorted(observed.items())), maximised).with_terms(*terms)


def _top(model: Model, task: str, count: int) -> Top:
    if task != "map":
        raise InputError(f"top ranks the assignments of task map, not {task}")
    if not is_integer(type(count)) or not 1 <= count <= MAX_COUNT:
        raise InputError(f"top must be a whole number from 1 to {MAX_COUNT:,}, not {count!r:.40}")
    if isinstance(model, StructuredModel) and not model.decomposition(summing=False).determined.all():
        raise InputError(f"top takes no noisy-OR of more than {WHOLE_PARENTS_IN_MAP} parents")
    return Top(int(count))


def as_scopes(model: Model, query: Scopes | PathLike) -> list[tuple[int, ...]]:
    """The variables of each marginal that is asked for, in the order given, each an `Index`."""
    if isinstance(query, str | os.PathLike | range | np.ndarray) or not isinstance(query, Iterable):
        scopes: list[tuple[int, ...]] = [(variable,) for variable in listed_query(model, query)]
    else:
        groups = (item if isinstance(item, tuple | list | range | np.ndarray) else [item] for item in query)
        scopes = [tuple(listed_query(model, group)) for group in groups]  # type: ignore[arg-type]
    if not scopes or not all(scopes):
        raise InputError(
            "a marginal needs at least one variable; leave the query out to get every variable's"
        )
    for scope in scopes:
        states = math.prod(model.cardinalities[list(scope)].tolist())
        if len(scope) > MAX_ARITY or (len(scope) > 1 and states > MAX_JOINT_STATES):
            limits = f"{MAX_ARITY} variables and {MAX_JOINT_STATES:,} states"
            raise InputError(
                f"a joint marginal of {len(scope)} variables is too large; the limits are {limits}"
            )
    return list(dict.fromkeys(scopes))
