"""Models from the objects of pgmpy, pyAgrum and PGMax. None of those libraries is imported here.

Names become strings, which evidence matches by value: True finds "True", and 2.0 finds "2".
Noisy-OR, OR and AND nodes become structured factors, unless they are small enough to be one table anyway.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from messagepassing.arguments import real_numbers
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.decomposition import full_table
from messagepassing.errors import InputError
from messagepassing.factors import WHOLE_PARENTS_IN_SUMS, Count, NoisyOr, Parity, StructuredFactor
from messagepassing.model import Model, Tables
from messagepassing.validation import MAX_ENTRIES

_TOO_LARGE = f"as full tables, the factors pass the limit of {MAX_ENTRIES:,} entries"


def from_pgmpy(network: Any) -> Model:
    """A discrete Bayesian network, Markov network, factor graph or junction tree. Repeated factors all count.

    Variables keep the order of the graph's nodes, and states that of the first factor that has them.
    """
    factors = getattr(network, "cpds", getattr(network, "factors", None))
    if not isinstance(factors, list) or not all(hasattr(factor, "cardinality") for factor in factors):
        raise InputError(f"a {type(network).__name__} is not a discrete pgmpy model")
    states: dict[Any, list[Any]] = {}
    for factor in factors:
        for variable in factor.variables:
            states.setdefault(variable, list(factor.state_names[variable]))
    if hasattr(network, "cpds") and (len(factors) != len(states) or set(states) != set(network.nodes)):
        raise InputError("the network needs one CPD for each of its nodes")
    nodes = [node for node in network.nodes if not hasattr(node, "cardinality")]
    for node in nodes:
        is_clique = isinstance(node, tuple | frozenset) and set(node) <= states.keys()
        if node not in states and not is_clique:
            raise InputError(f"variable {node} is in no factor, so its states are unknown")
    variables = list(dict.fromkeys([*(node for node in nodes if node in states), *states]))
    index = {variable: position for position, variable in enumerate(variables)}
    tables: list[Any] = []
    for factor in factors:
        scope = [index[variable] for variable in factor.variables]
        table = _aligned(factor, states)
        if hasattr(network, "cpds"):  # the child comes first, and goes last
            scope = scope[1:] + scope[:1]
            table = np.moveaxis(table, 0, -1)
        tables.append(_pgmpy_noisy_or(factor, scope, table, states) or (scope, table))
    names = [states[variable] for variable in variables]
    return Model.from_tables([*map(len, names)], tables, variable_names=variables, state_names=names)


def _pgmpy_noisy_or(
    cpd: Any, scope: list[int], table: Floats, states: Mapping[Any, list[Any]]
) -> NoisyOr | None:
    """A NoisyORCPD in compact form, unless its table has been changed since it was made."""
    strengths = getattr(cpd, "prob_values", ())
    if not WHOLE_PARENTS_IN_SUMS < len(strengths) == len(scope) - 1 or set(table.shape) != {2}:
        return None
    *parents, child = scope
    first, *others = (states[variable].index(cpd.state_names[variable][0]) for variable in cpd.variables)
    on = [*others, first]
    in_place = NoisyOr(range(len(parents)), len(parents), strengths, on=on)
    if not np.allclose(full_table(in_place, np.array(table.shape)), table, rtol=0, atol=1e-14):
        return None
    return NoisyOr(parents, child, strengths, on=on)


def _aligned(factor: Any, states: Mapping[Any, list[Any]]) -> Floats:
    """A pgmpy factor's values, with each variable's states in the model's order."""
    table = np.asarray(factor.values, np.float64)
    for axis, variable in enumerate(factor.variables):
        own, wanted = list(factor.state_names[variable]), states[variable]
        if set(own) != set(wanted):
            raise InputError(f"variable {variable} has states {wanted} in one factor and {own} in another")
        if own != wanted:
            table = table.take([own.index(state) for state in wanted], axis)
    return table


def from_pyagrum(network: Any) -> Model:
    """A BayesNet or a MarkovRandomField, with its variables in the order of their ids."""
    if not (hasattr(network, "cpt") or hasattr(network, "factors")) or not hasattr(network, "idFromName"):
        raise InputError(f"a {type(network).__name__} is not a pyAgrum BayesNet or MarkovRandomField")
    if hasattr(network, "utility"):
        raise InputError("an influence diagram has decisions and utilities, which a model cannot hold")
    nodes = sorted(network.nodes())
    variables = [network.variable(node) for node in nodes]
    index = {variable.name(): position for position, variable in enumerate(variables)}
    gates: list[NoisyOr] = []
    if hasattr(network, "cpt"):
        tensors = []
        for tensor in map(network.cpt, nodes):
            if gate := _pyagrum_gate(tensor, index):
                gates.append(gate)
            else:
                tensors.append(tensor)
    else:
        tensors = [network.factor(scope) for scope in sorted(network.factors(), key=sorted)]
    if sum(math.prod(tensor.shape) for tensor in tensors) > MAX_ENTRIES:
        raise InputError(_TOO_LARGE)
    # Noisy and aggregator nodes store no table: tolist() computes it, and toarray() returns garbage.
    tables = [([index[name] for name in reversed(tensor.names)], tensor.tolist()) for tensor in tensors]
    return Model.from_tables(
        [variable.domainSize() for variable in variables],
        [*tables, *gates],
        variable_names=index,
        state_names=[variable.labels() for variable in variables],
    )


def _pyagrum_gate(tensor: Any, index: Mapping[str, int]) -> NoisyOr | None:
    """A noisy-OR, OR or AND node in compact form.

    pyAgrum tells neither a node's kind nor its weights. So they are read from the rows with at most one
    parent on, and tested on rows with every number of parents on, where its other kinds of node differ.
    """
    child, *parents = (index[name] for name in tensor.names)
    count = len(parents)
    is_stored = tensor.memoryFootprint() >= 2 ** (count + 1)
    if is_stored or count <= WHOLE_PARENTS_IN_SUMS or set(tensor.shape) != {2}:
        return None
    cell = next(tensor.loopIn())

    def chances_of_off(rows: Bools, on: int) -> Floats:
        chances = []
        for row in rows:
            for place, is_on in enumerate([False, *row.tolist()]):
                cell.chgVal(place, on if is_on else 1 - on)
            chances.append(tensor.get(cell))
        return np.array(chances)

    tested = np.tri(count, dtype=bool)
    tested = np.concatenate([tested, tested[:, ::-1]])
    for on in (1, 0):
        chances = chances_of_off(np.eye(count + 1, count, -1, dtype=bool), on)
        spared = chances[1:] / chances[0] if chances[0] else np.ones(count)
        expected = chances[0] * np.where(tested, spared, 1).prod(axis=1)
        if spared.max() <= 1 and np.allclose(chances_of_off(tested, on), expected, rtol=1e-10, atol=0):
            return NoisyOr(parents, child, 1 - spared, 1 - chances[0], on)
    return None


def from_pgmax(graph: Any, evidence_updates: Mapping[Any, ArrayLike] | None = None) -> Model:
    """A FactorGraph, with its variable groups in order and each flattened row by row.

    `evidence_updates` holds the unary log-potentials, as for PGMax's `init`: an array for a
    group or for one variable. A configuration that a factor does not list is an exact zero.
    """
    if not hasattr(graph, "variable_groups") or not hasattr(graph, "factor_groups"):
        raise InputError(f"a {type(graph).__name__} is not a PGMax FactorGraph")
    if not isinstance(evidence_updates, Mapping | None):
        raise InputError("evidence_updates must map variables, or groups of them, to arrays")
    variables = [variable for group in graph.variable_groups for variable in group.variables]
    index = {variable: position for position, variable in enumerate(variables)}
    tables = list(_unary_tables(evidence_updates or {}, index))
    room = MAX_ENTRIES
    for group in itertools.chain.from_iterable(graph.factor_groups.values()):
        members_by_shape: dict[tuple[int, ...], list[int]] = {}
        for member, scope in enumerate(group.variables_for_factors):
            if gate := _pgmax_gate(group.factor_type.__name__, [index[variable] for variable in scope]):
                tables += gate
                continue
            members_by_shape.setdefault(tuple(int(states) for _, states in scope), []).append(member)
        for shape, members in members_by_shape.items():
            room -= len(members) * np.prod(shape, dtype=object)
            if room < 0:
                raise InputError(_TOO_LARGE)
            scopes = [[index[variable] for variable in group.variables_for_factors[k]] for k in members]
            tables.append((scopes, _full_tables(group, shape, np.array(members))))
    return Model.from_tables([states for _, states in variables], tables, log=True)


def _pgmax_gate(kind: str, scope: list[int]) -> list[StructuredFactor]:
    """The structured factors for a large logical factor, and otherwise none."""
    *parents, child = scope
    if len(parents) <= WHOLE_PARENTS_IN_SUMS:
        return []
    if kind in ("ORFactor", "ANDFactor"):
        return [NoisyOr(parents, child, np.ones(len(parents)), on=int(kind == "ORFactor"))]
    if kind == "PoolFactor":  # at most one parent is 1, and then so is the child
        return [Count(parents, [1, 1] + [0] * (len(parents) - 1)), Parity(scope)]
    return []


def _unary_tables(updates: Mapping[Any, ArrayLike], index: Mapping[Any, int]) -> Tables:
    """PGMax applies updates in the order of their keys' hashes, so two for one variable have no meaning."""
    rows: dict[int, Floats] = {}
    for key, values in updates.items():
        for variable, row in _rows(key, values):
            if variable not in index:
                raise InputError("evidence_updates has a variable that is not in the graph")
            position = index[variable]
            if position in rows:
                raise InputError(f"evidence_updates sets variable {position} twice; PGMax may keep either")
            rows[position] = _shaped(row, (variable[1],))
    for states in sorted({len(row) for row in rows.values()}):
        variables = [variable for variable, row in rows.items() if len(row) == states]
        yield np.array(variables)[:, None], np.array([rows[variable] for variable in variables])


def _rows(key: Any, values: Any) -> list[tuple[Any, ArrayLike]]:
    """Each variable of an update with its values. PGMax's own `flatten` would round to single precision."""
    if hasattr(key, "variable_names"):
        names = key.variable_names
        if not isinstance(values, Mapping) or set(values) != set(names):
            raise InputError(f"evidence_updates needs an array for just the names {names!r:.200}")
        return [(variable, values[name]) for variable, name in zip(key.variables, names, strict=True)]
    if hasattr(key, "variables"):
        width = key.num_states.max(initial=1)
        padded = _shaped(values, (*key.shape, width)).reshape(-1, width)
        return [(variable, row[: variable[1]]) for variable, row in zip(key.variables, padded, strict=True)]
    return [(key, values)]


def _shaped(values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    array = real_numbers(values, "evidence_updates")
    if array.shape != shape:
        raise InputError(f"evidence_updates needs the shape {tuple(map(int, shape))}, not {array.shape}")
    return array


def _full_tables(group: Any, shape: tuple[int, ...], members: Ints) -> Floats:
    kind = group.factor_type.__name__
    if kind == "EnumFactor":
        tables = np.full((len(members), *shape), -np.inf)
        tables[:, *np.asarray(group.factor_configs).T] = np.asarray(group.log_potentials)[members]
        return tables
    *parents, child = np.indices(shape, sparse=True)
    on = sum(parents)
    allowed = {
        "ORFactor": (on > 0) == child,
        "ANDFactor": (on == len(parents)) == child,
        "PoolFactor": on == child,
    }
    if kind not in allowed:
        raise InputError(f"PGMax factors of the type {kind} cannot be converted")
    return np.where(allowed[kind], 0.0, -np.inf)
