"""Hypothesis strategies. They shrink towards few variables, few factors and weights of 1."""

import math
from collections.abc import Iterator

import numpy as np
from hypothesis import strategies as st

from messagepassing import Model
from messagepassing.labels import Index
from polytope.crosschecks.enumeration import possible_assignments

# Each entry is one choice from a short list, simplest first, which shrinks far faster than a float does.
SMALL_WEIGHTS = (1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0)
ZERO_WEIGHTS = (0.0, 0.0, 0.0, 0.0)
FINER_WEIGHTS = (0.5, 0.1, 0.3, 0.7, 0.01, 1.001, 0.999, 13.0, 37.0, 100.0)
EXTREME_WEIGHTS = (1e-20, 1e20, 1e-160, 1e160, 1e-300, 1e300)

Table = tuple[list[int], np.ndarray]  # a scope and its weights


@st.composite
def models(
    draw: st.DrawFn,
    *,
    max_variables: int = 5,
    min_states: int = 2,
    max_states: int = 3,
    max_factors: int = 7,
    min_arity: int = 1,
    max_arity: int = 3,
    zeros: bool = True,
    extreme: bool = False,
    trees: bool = False,
) -> Model:
    """Feasible models of weights, with ties, repeated scopes and scopes in any order.

    `extreme` adds weights from 1e-300 to 1e300, and `trees` allows no cycle in the factor graph.
    """
    states = st.integers(min_states, max_states)
    cardinalities = draw(st.lists(states, min_size=max(1, min_arity), max_size=max_variables))
    variables = st.integers(0, len(cardinalities) - 1)
    choices = SMALL_WEIGHTS + (ZERO_WEIGHTS if zeros else ()) + FINER_WEIGHTS
    weights = st.sampled_from(choices + EXTREME_WEIGHTS if extreme else choices)

    @st.composite
    def factor(draw: st.DrawFn) -> Table:
        scope = draw(st.lists(variables, min_size=min_arity, max_size=max_arity, unique=True))
        shape = [cardinalities[variable] for variable in scope]
        size = math.prod(shape)
        entries = draw(st.lists(weights, min_size=size, max_size=size))
        return scope, np.reshape(entries, shape)

    tables = draw(st.lists(factor(), max_size=max_factors))
    if trees:
        tables = list(_without_cycles(tables, len(cardinalities)))
    possible = [draw(st.integers(0, count - 1)) for count in cardinalities]
    for scope, table in tables:
        entry = tuple(possible[variable] for variable in scope)
        table[entry] = table[entry] or 1
    # The shrinker flattens a needless table more readily than it deletes one.
    return Model.from_tables(cardinalities, [(scope, table) for scope, table in tables if (table != 1).any()])


def _without_cycles(tables: list[Table], variables: int) -> Iterator[Table]:
    """Each table that closes no cycle with those kept before it."""
    labels = np.arange(variables)
    for scope, table in tables:
        own = labels[scope]
        if len(set(own)) == len(own):
            labels[np.isin(labels, own)] = own.min(initial=variables)
            yield scope, table


@st.composite
def evidence_for(draw: st.DrawFn, model: Model) -> dict[int, int]:
    """Evidence of positive probability on a small feasible model. It holds indices, never labels."""
    rows, _ = possible_assignments(model, {})
    row = rows[draw(st.integers(0, len(rows) - 1))]
    return {variable: Index(row[variable]) for variable in draw(queries_for(model))}


def queries_for(model: Model) -> st.SearchStrategy[tuple[int, ...]]:
    """Any set of variables, from none to all, in ascending order."""
    flags = st.tuples(*[st.booleans()] * model.layout.variable_count)
    return flags.map(lambda chosen: tuple(map(Index, np.flatnonzero(chosen))))
