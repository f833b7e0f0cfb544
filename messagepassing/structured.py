"""A model that holds structured factors beside its tables.

Its `layout` describes only the variables, and it has no `entries`. So code that is written for tables cannot
miss a structured factor: it is refused in one line. Code that is to work on every model goes through
`FactorGraph.of` or the checker's `pose`, or calls `tabulated`.
"""

import hashlib
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from messagepassing.arrays import Ints, owners_of
from messagepassing.budget import Budget
from messagepassing.decomposition import TOO_MANY_ENTRIES, Decomposition, full_table
from messagepassing.errors import InputError, blaming
from messagepassing.factors import NoisyOr, StructuredFactor
from messagepassing.layout import Layout
from messagepassing.model import Evidence, Factor, Model
from messagepassing.validation import MAX_ARITY, MAX_ENTRIES, first_where

MAX_TABULATED = 2**24  # entries, over all structured factors
DIGEST_TAG = 0x5354525543545552  # no other model's digest starts with this integer


def _refuse(_: object) -> NoReturn:
    raise InputError("this needs a model of tables, without Parity, Clause, Count or NoisyOr factors")


class VariablesOnly(Layout):
    """A layout that refuses every question about its factors but their number."""

    scope_offsets = scope_variables = property(_refuse)

    def __init__(self, cardinalities: Ints, factor_count: int) -> None:
        vars(self).update(cardinalities=cardinalities, _factor_count=factor_count)

    def __repr__(self) -> str:
        return f"<Layout of {self.variable_count} variables>"

    @property
    def factor_count(self) -> int:
        return vars(self)["_factor_count"]


class StructuredModel(Model):
    """The product of `tables`, which is a model of tables alone and has the names, and of `structured`."""

    tables: Model
    shared = None
    entries = log_entries = property(_refuse)

    def __init__(self, tables: Model, structured: Iterable[StructuredFactor]) -> None:
        structured = tuple(structured)
        vars(self).update(
            tables=tables,
            structured=structured,
            layout=VariablesOnly(tables.cardinalities, tables.layout.factor_count + len(structured)),
            is_log=tables.is_log,
            variable_names=tables.variable_names,
            state_names=tables.state_names,
        )
        self._check_scopes()
        for index, factor in enumerate(structured):
            if not factor.IS_BINARY:
                with blaming(self._place(index)):
                    factor.check_states(self.cardinalities)

    def __reduce__(self) -> tuple[Any, ...]:
        """Cached arrays are left behind. What `likelihoods.weighted` noted on the model goes with it."""
        notes = {key: value for key, value in vars(self).items() if key in ("prior", "likelihood")}
        return StructuredModel, (self.tables, self.structured), notes

    @cached_property
    def scopes(self) -> tuple[Ints, Ints]:
        """(arities, variables) of the structured factors, as listed."""
        arities = np.array([len(factor.scope) for factor in self.structured], np.int64)
        variables = [variable for factor in self.structured for variable in factor.scope]
        return arities, np.array(variables, np.int64)

    @cached_property
    def digest(self) -> str:
        parameters = [factor.parameters for factor in self.structured]
        digest = hashlib.sha256(np.array([DIGEST_TAG, len(self.structured)], "<i8").data)
        digest.update(bytes.fromhex(self.tables.digest))
        for integers in ([factor.KIND for factor in self.structured], *self.scopes):
            digest.update(np.array(integers, "<i8").data)
        digest.update(np.array([number for numbers in parameters for number in numbers], "<f8").data)
        return digest.hexdigest()

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        """The tables, then each structured factor written out in full."""
        return self.tabulated().factors

    def tabulated(self) -> Model:
        counts = self.cardinalities
        arities, variables = self.scopes
        log_sizes = np.bincount(owners_of(arities), np.log2(counts[variables]), len(arities))
        if np.exp2(np.minimum(log_sizes, 100)).sum() > MAX_TABULATED:
            cause = f"the structured factors would have more than {MAX_TABULATED:,} entries"
            raise InputError(f"this needs full tables, and {cause}")
        if arities.max() > MAX_ARITY:
            raise InputError(f"this needs full tables, which have at most {MAX_ARITY} variables")
        given, layout = self.tables, self.tables.layout
        written = np.concatenate([full_table(factor, counts).ravel() for factor in self.structured])
        with np.errstate(divide="ignore"):
            entries = np.concatenate([given.entries, np.log(written) if self.is_log else written])
        names = self.variable_names, self.state_names
        return Model(layout.extended(arities, variables), entries, self.is_log, *names)

    def decomposition(self, summing: bool, budget: Budget | None = None) -> Decomposition:
        """A few bytes can ask for very large links, so those are refused before they are built."""
        if self._least_entries > MAX_ENTRIES:
            raise InputError(TOO_MANY_ENTRIES)
        if budget:
            budget.require_tables(self._least_entries)
        decomposition = self._for_sums if summing else self._for_map
        if budget:
            budget.require_tables(decomposition.layout.entry_count)
        return decomposition

    @cached_property
    def _least_entries(self) -> int:
        return sum(factor.least_entries(self.cardinalities) for factor in self.structured)

    @cached_property
    def _for_sums(self) -> Decomposition:
        return Decomposition.of(self.tables, self.structured, summing=True)

    @cached_property
    def _for_map(self) -> Decomposition:
        if any(isinstance(factor, NoisyOr) for factor in self.structured):
            return Decomposition.of(self.tables, self.structured, summing=False)
        return self._for_sums

    def _check_scopes(self) -> None:
        arities, variables = self.scopes
        owners, count = owners_of(arities), self.layout.variable_count
        if (slot := first_where((variables < 0) | (variables >= count))) is not None:
            known = f"the model has {count} variables, numbered from 0"
            cause = f"its scope names variable {variables[slot]}, but {known}"
            raise InputError(f"{self._place(owners[slot])}: {cause}")
        is_binary = np.array([factor.IS_BINARY for factor in self.structured], bool)
        counts = self.cardinalities[variables]
        if (slot := first_where(is_binary[owners] & (counts != 2))) is not None:
            cause = f"variable {self.variable_name(variables[slot])} must have 2 states, not {counts[slot]}"
            raise InputError(f"{self._place(owners[slot])}: {cause}")

    def _place(self, index: int) -> str:
        return f"structured factor {index} ({type(self.structured[index]).__name__})"


def tables_of(model: Model) -> Model:
    """The model without its structured factors."""
    return model.tables if isinstance(model, StructuredModel) else model


def needs_sums(model: Model, evidence: Evidence | None, budget: Budget) -> bool:
    """Whether `FactorGraph.of` refuses the model unless its caller is `summing`."""
    if not isinstance(model, StructuredModel):
        return False
    decomposition = model.decomposition(summing=False, budget=budget)
    return decomposition.summed_gate(model.observed_states(evidence)) is not None
