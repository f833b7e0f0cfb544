"""Beliefs on several variables, restated as the marginals of added variables."""

import itertools
from typing import Any

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.errors import InputError
from messagepassing.labels import Index
from messagepassing.model import Model
from messagepassing.validation import MAX_ENTRIES
from polytope.crosschecks.pseudomarginals import Pseudomarginals


def as_marginals(model: Model, beliefs: Any, evidence: dict[int, int]) -> tuple[Model, dict[int, Floats]]:
    """The model with a variable added for each table but a variable's own, and a marginal for each variable.

    An added variable is the index of its scope's joint state, so it changes no weight.
    """
    given = Pseudomarginals.read(model, beliefs, evidence)
    marginals: dict[int, Floats] = {}
    joints: list[tuple[list[int], Floats]] = []
    for factor in range(given.layout.factor_count):
        scope = given.layout.scope(factor).tolist()
        table = given.layout.table(given.entries, factor)
        if len(scope) == 1 and scope[0] not in marginals:
            marginals[scope[0]] = table
        elif scope:
            joints.append((scope, table))
    for index, (scope, table) in enumerate(joints, model.layout.variable_count):
        marginals[index] = table.ravel()
        for axis, variable in enumerate(scope):
            others = tuple(other for other in range(table.ndim) if other != axis)
            marginals.setdefault(variable, table.sum(axis=others))
    if joints:
        model = _with_indices(model, [scope for scope, _ in joints])
    return model, {Index(variable): table for variable, table in marginals.items()}


def _with_indices(model: Model, scopes: list[list[int]]) -> Model:
    layout = model.layout
    counts = model.cardinalities.tolist()
    names = [model.variable_name(variable) for variable in range(len(counts))]
    states = [[model.state_name(variable, state) for state in range(n)] for variable, n in enumerate(counts)]
    tables = [(scope, layout.table(model.entries, factor)) for factor, scope in enumerate(layout.scopes())]
    zero = -np.inf if model.is_log else 0.0
    one = 0.0 if model.is_log else 1.0
    room = MAX_ENTRIES
    for number, scope in enumerate(scopes):
        joint_states = np.indices([counts[variable] for variable in scope]).reshape(len(scope), -1)
        room -= joint_states.shape[1] * sum(counts[variable] for variable in scope)
        if room < 0:
            raise InputError("these beliefs are too large to audit; audit the variables' marginals")
        for variable, own in zip(scope, joint_states, strict=True):
            agrees = own[:, None] == np.arange(counts[variable])
            tables.append(([len(counts), variable], np.where(agrees, one, zero)))
        counts.append(joint_states.shape[1])
        names.append(f"joint {number} on {tuple(names[variable] for variable in scope)}")
        states.append([str(key) for key in itertools.product(*(states[variable] for variable in scope))])
    return Model.from_tables(counts, tables, log=model.is_log, variable_names=names, state_names=states)
