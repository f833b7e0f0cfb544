"""Read beliefs in the forms that users have them, into the flat layout of a graph or of its regions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from messagepassing import Evidence, FactorGraph, Inference, InputError, Layout, Model, scopes
from messagepassing.arrays import Bools, Floats, Ints, flattened, offsets_of, ranges
from messagepassing.consistency import Consistency
from messagepassing.regions import RegionGraph
from messagepassing.restriction import Restriction, restrict, states_allowed
from messagepassing.structured import StructuredModel
from messagepassing.tables import maxima, slacks
from polytope.programs.families import finite_array
from polytope.provers.relaxing import Relaxation

AGREEMENT = 1e-6  # between two tables on one scope, and between the beliefs and the evidence
FITTING_SWEEPS, FITTING_ACCURACY = 5000, 1e-12
FORMS = "a result of `infer`, a dict of tables by scope, or an array for each variable, each factor or both"
MISFIT = f"the beliefs do not fit the model; they must be {FORMS}"

Scoped = list[tuple[tuple[int, ...], Any]]


@dataclass(frozen=True, eq=False)
class Pseudomarginals:
    """Tables on any scopes of a model, and the states that its evidence allows."""

    layout: Layout
    entries: Floats
    allowed: Bools

    @classmethod
    def read(cls, model: Model, beliefs: Any, evidence: Evidence) -> Self:
        if isinstance(model, StructuredModel):
            if isinstance(beliefs, Inference | Relaxation):
                raise InputError("this result has beliefs about structured factors: give its marginals")
            model = model.tables
        allowed = states_allowed(model.layout, model.observed_states(evidence))
        if isinstance(beliefs, Inference | Relaxation):
            return cls(*_from_result(model, beliefs, evidence), allowed)
        tables = [(scope, _table(model, scope, table)) for scope, table in _scoped(model, beliefs)]
        arities = np.array([len(scope) for scope, _ in tables], np.int64)
        variables = np.array([variable for scope, _ in tables for variable in scope], np.int64)
        entries = flattened(table for _, table in tables)
        return cls(Layout(model.cardinalities, offsets_of(arities), variables), entries, allowed)

    def on(self, target: Layout) -> Floats:
        """A belief for each entry of a layout that has the evidence applied; NaN where none was given."""
        merging = restrict(scopes.joined(self.layout, target), self.allowed)
        given = merging.sources < len(self.entries)
        if np.abs(np.delete(self.entries, merging.sources[given])).max(initial=0) > AGREEMENT:
            raise InputError("the beliefs give weight to a state that the evidence rules out")
        merged = np.full(merging.new.entry_count + 1, np.nan)
        merged[merging.targets[given]] = self.entries[merging.sources[given]]
        merged[-1] = 1.0  # the one entry of a table whose variables are all observed
        return merged[merging.targets[~given]]

    def marginals(self) -> Floats:
        """For each state of the model, the first table given on its variable alone; NaN if there is none."""
        layout = self.layout
        singles = np.flatnonzero(layout.arities == 1)
        variables, firsts = np.unique(
            layout.scope_variables[layout.scope_offsets[singles]], return_index=True
        )
        flat = np.full(layout.state_count, np.nan)
        states = ranges(layout.state_offsets[variables], layout.cardinalities[variables])
        flat[states] = self.entries[layout.entries_of(singles[firsts])]
        return flat

    def on_merged_factors(self, target: Layout) -> Floats:
        """As `on(target)`, but the tables given on one scope of two or more variables must agree."""
        for scope, size in self.disagreements.items():
            if len(scope) > 1 and size > AGREEMENT:
                raise InputError(f"two tables on the variables {scope} disagree; give one for each scope")
        return self.on(target)

    def on_own_factors(self, apart: Restriction) -> Floats:
        """As `on(apart.new)`, but the k-th old factor on a scope takes the k-th table given on that scope."""
        factors = apart.old
        entries = replace(self, allowed=np.ones_like(self.allowed)).on(factors)
        waiting = defaultdict(list)
        for number, scope in enumerate(self.layout.scopes()):
            waiting[tuple(scope)].append(self.layout.table(self.entries, number))
        for factor, scope in enumerate(factors.scopes()):
            if tables := waiting[tuple(scope)]:
                factors.table(entries, factor)[...] = tables.pop(0)
        beliefs = np.append(self.on(apart.new), 1.0)
        known = ~np.isnan(entries[apart.sources])
        beliefs[apart.targets[known]] = entries[apart.sources[known]]
        return beliefs[:-1]

    @cached_property
    def disagreements(self) -> dict[tuple[int, ...], float]:
        """By scope, smallest first: how far the tables differ that the evidence leaves on one scope."""
        merging = restrict(self.layout, self.allowed)
        merged = np.append(self.on(merging.new), 1.0)
        errors = np.abs(merged[merging.targets] - self.entries[merging.sources])
        differences = np.zeros(len(merged))
        np.maximum.at(differences, merging.targets, errors)
        largest = maxima(merging.new, differences[:-1])
        differing = np.flatnonzero(largest).tolist()
        found = {tuple(merging.new.scope(factor).tolist()): float(largest[factor]) for factor in differing}
        return {(): float(differences[-1]), **found}


def marginalised(consistency: Consistency, beliefs: Floats) -> Floats:
    """Each missing table that lies below a known one, filled in with its marginal."""
    beliefs = beliefs.copy()
    below = consistency.layout.entries_of(consistency.children)
    while np.isnan(beliefs[below]).any():
        sums = consistency.marginalisation @ beliefs
        fillable = np.isnan(beliefs[below]) & ~np.isnan(sums)
        if not fillable.any():
            break
        beliefs[below[fillable]] = sums[fillable]
    return beliefs


def completed(regions: RegionGraph, beliefs: Floats) -> Floats | None:
    """Beliefs for all regions. A missing outer one gets the table that is best for the free energy, given
    its children: exp(θ/κ) scaled to their beliefs by iterative proportional fitting. None if that stalls."""
    layout = regions.layout
    beliefs = marginalised(regions.consistency, beliefs)
    missing = np.isnan(beliefs[layout.table_offsets[:-1]])
    if not missing.any():
        return beliefs
    has_children = np.bincount(regions.parents, minlength=len(missing)) > 0
    has_parents = np.bincount(regions.children, minlength=len(missing)) > 0
    needed = np.flatnonzero(missing & (has_parents | ~has_children | (regions.counting <= 0)))
    if len(needed):
        raise InputError(f"the beliefs have no table on the variables {regions.scopes[needed[0]]}")
    entries = np.isnan(beliefs)
    counting = regions.counting[layout.entry_factors[entries]]
    beliefs[entries] = np.exp(-slacks(layout, regions.theta)[entries] / counting)
    arcs = np.flatnonzero(missing[regions.parents])
    return _fitted(layout, regions.parents[arcs], regions.children[arcs], beliefs)


def _fitted(layout: Layout, parents: Ints, children: Ints, beliefs: Floats) -> Floats | None:
    order = np.argsort(parents, kind="stable")
    parents, children = parents[order], children[order]
    turns = np.arange(len(parents)) - np.searchsorted(parents, parents)
    targets = beliefs.clip(0)  # no scaling gives a negative marginal
    groups = [layout.arc_entries(parents[turns == k], children[turns == k]) for k in range(turns.max() + 1)]
    for _ in range(FITTING_SWEEPS):
        error = 0.0
        for above, below, places in groups:
            sums = np.bincount(places, beliefs[above], len(below))
            error = max(error, np.abs(sums - targets[below]).max())
            beliefs[above] = beliefs[above] / np.maximum(sums, 1e-300)[places] * targets[below][places]
        if error <= FITTING_ACCURACY:
            return beliefs
    return None


def _from_result(model: Model, result: Inference | Relaxation, evidence: Evidence) -> tuple[Layout, Floats]:
    flat = result.beliefs.factor_beliefs if isinstance(result, Inference) else result.factor_beliefs
    if result.marginals is None:
        raise InputError("this result has no marginals")
    graph = FactorGraph.of(model, evidence)[0]
    singles = flattened(result.marginals)
    if len(singles) != model.layout.state_count or (flat is not None and len(flat) != len(graph.theta)):
        raise InputError("this result is from another model, or from other evidence")
    if flat is None:
        return scopes.singletons(model.cardinalities, np.arange(len(model.cardinalities))), singles
    couplings = flat[graph.layout.state_count :]
    return replace(graph.layout, cardinalities=model.cardinalities), np.append(singles, couplings)


def _scoped(model: Model, beliefs: Any) -> Scoped:
    """(scope, table) pairs, from a dict, from a list that fits the model, or from a pair of those."""
    if isinstance(beliefs, Mapping):
        return [(_scope(model, key), table) for key, table in beliefs.items()]
    if isinstance(beliefs, str) or not isinstance(beliefs, Iterable):
        raise InputError(f"the beliefs must be {FORMS}")
    tables = list(beliefs)
    singles: list[tuple[int, ...]] = [(variable,) for variable in range(model.layout.variable_count)]
    factors = list(map(tuple, model.layout.scopes()))
    for listed in (singles, factors, singles + factors):
        if len(listed) == len(tables) and all(map(partial(_fits, model), listed, tables)):
            return list(zip(listed, tables, strict=True))
    if len(tables) == 2 and all(isinstance(part, Iterable) for part in tables):
        return [*_part(model, tables[0], singles), *_part(model, tables[1], factors)]
    raise InputError(MISFIT)


def _part(model: Model, tables: Any, listed: list[tuple[int, ...]]) -> Scoped:
    if isinstance(tables, Mapping):
        return _scoped(model, tables)
    if len(tables := list(tables)) != len(listed):
        raise InputError(MISFIT)
    return list(zip(listed, tables, strict=True))


def _scope(model: Model, key: Any) -> tuple[int, ...]:
    scope = tuple(map(model.variable_index, key if isinstance(key, tuple) else [key]))
    if len(set(scope)) < len(scope):
        raise InputError(f"the scope {key} lists a variable twice")
    return scope


def _fits(model: Model, scope: tuple[int, ...], table: Any) -> bool:
    try:
        return np.shape(table) == tuple(model.cardinalities[list(scope)])
    except ValueError:  # ragged
        return False


def _table(model: Model, scope: tuple[int, ...], values: Any) -> Floats:
    table = finite_array(values, f"the beliefs on the variables {scope}")
    shape = tuple(model.cardinalities[list(scope)].tolist())
    if table.shape != shape:
        raise InputError(f"the beliefs on the variables {scope} have shape {table.shape}, not {shape}")
    if np.abs(table).max(initial=0) > 1e6:
        raise InputError(f"the beliefs on the variables {scope} are far from being probabilities")
    return table.ravel()
