"""Soft evidence: a weight for each state of some variables, which multiplies the model."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from messagepassing.arguments import require_unmasked
from messagepassing.arrays import Floats, flattened, frozen
from messagepassing.batches import SharedTables, TableBatch
from messagepassing.errors import InputError, blaming
from messagepassing.formats import PathLike, as_model
from messagepassing.model import Model
from messagepassing.structured import StructuredModel

Likelihoods = Mapping[Any, Any]  # variable → a weight for each state, listed in order or by state
MAX_LIKELIHOOD = 1e150  # the largest number that a certificate holds


def weighted(model: Model | PathLike, likelihood: Likelihoods | None) -> Model:
    """The model with a further table for each likelihood. Whatever takes `evidence` takes these this way.

    Methods read it like any model. It remembers what it was made of, and the checker takes it apart again,
    so that a certificate is bound to the user's own model and states the likelihoods.
    """
    model = as_model(model)
    vectors = as_likelihood(model, likelihood)
    if not vectors:
        return model
    if isinstance(model, StructuredModel):
        product: Model = StructuredModel(_with_tables(model.tables, vectors), model.structured)
    else:
        product = _with_tables(model, vectors)
    vars(product).update(prior=model, likelihood=vectors)
    return product


def _with_tables(model: Model, vectors: dict[int, Floats]) -> Model:
    with np.errstate(divide="ignore"):
        tables = {v: np.log(weights) if model.is_log else weights.copy() for v, weights in vectors.items()}
    entries: Floats | SharedTables
    if model.shared:
        added = (TableBatch(np.array([[v]], np.int64), table[None]) for v, table in tables.items())
        entries = SharedTables((*model.shared.batches, *added))
    else:
        entries = flattened([model.entries, *tables.values()])
    layout = model.layout.extended(np.ones(len(vectors), np.int64), np.array(list(vectors), np.int64))
    return Model(layout, entries, model.is_log, model.variable_names, model.state_names)


def prior_of(model: Model) -> Model:
    """The model that `weighted` made this one from, or else the model itself."""
    return vars(model).get("prior", model)


def likelihood_of(model: Model) -> dict[int, Floats] | None:
    """What `weighted` multiplied into the model, if it made it."""
    return vars(model).get("likelihood")


def as_likelihood(model: Model, likelihood: Likelihoods | None) -> dict[int, Floats]:
    """Variable → weights, in ascending order. Each variable is an `Index`. Nothing is normalised."""
    if likelihood is None:
        return {}
    vectors: dict[int, Floats] = {}
    for key, given in _items(likelihood):
        with blaming("the likelihood"):
            variable = model.variable_index(key)
        with blaming(f"the likelihood of {model.variable_name(variable)}"):
            if variable in vectors:
                raise InputError("it is given twice")
            vectors[variable] = _weights(model, variable, given)
    if vectors and likelihood_of(model):
        raise InputError(
            "this model is a result's, and has its likelihoods; give new ones with your own model"
        )
    return dict(sorted(vectors.items()))


def written_out(likelihood: Likelihoods) -> dict[Any, Any]:
    """The same likelihoods in plain containers, whose `repr` has every digit. No model is needed."""
    plain = {}
    for key, given in _items(likelihood):
        with blaming(f"the likelihood of {key}"):
            if hasattr(given, "items"):
                plain[key] = {state: _numbers(weight).tolist() for state, weight in given.items()}
            else:
                plain[key] = _numbers(given).tolist()
    return plain


def _items(likelihood: Likelihoods) -> Iterable[tuple[Any, Any]]:
    if not isinstance(likelihood, Mapping):
        raise InputError(
            f"a likelihood must map variables to a weight for each state, not {likelihood!r:.60}"
        )
    return likelihood.items()


def in_state_order(model: Model, variable: int, given: Any) -> Any:
    """The values of a mapping or a pandas Series by state, as a list. Anything else is in order already."""
    if not hasattr(given, "items"):
        return given
    count = int(model.cardinalities[variable])
    by_state = {model.state_index(variable, state): value for state, value in given.items()}
    if not len(by_state) == len(given) == count:
        raise InputError(f"it must name each of the {count} states once")
    return [by_state[state] for state in range(count)]


def _weights(model: Model, variable: int, given: Any) -> Floats:
    count = int(model.cardinalities[variable])
    weights = _numbers(in_state_order(model, variable, given))
    if weights.shape != (count,):
        raise InputError(f"it needs {count} weights, one for each state, not {weights.tolist()!r:.60}")
    if not np.all((weights >= 0) & (weights <= MAX_LIKELIHOOD)):
        raise InputError(f"each weight must lie between 0 and {MAX_LIKELIHOOD:g}")
    return frozen(weights)


def _numbers(given: Any) -> Floats:
    """They may be text, as they are on the command line."""
    require_unmasked(given, 1, "it")
    with suppress(TypeError, ValueError, OverflowError):
        if not np.iscomplexobj(given):
            return np.array(given, np.float64)
    raise InputError(f"it must list numbers, not {given!r:.60}")
