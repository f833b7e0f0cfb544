"""A discrete graphical model, exactly as its author gave it."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from messagepassing.arguments import flag, listed, real_numbers, whole_numbers
from messagepassing.arrays import Bools, Floats, Ints, flattened, frozen, offsets_of
from messagepassing.batches import ExpandedOnUse, SharedTables, TableBatch, check_shapes, stored
from messagepassing.errors import InputError
from messagepassing.factors import StructuredFactor
from messagepassing.labels import Labels, is_integer
from messagepassing.layout import Layout
from messagepassing.validation import check_entries, check_layout, check_names, first_where

Evidence = Mapping[Any, Any]  # variable → state, each by label or by index
Query = Iterable[int | str]
Tables = Iterable[tuple[ArrayLike, ArrayLike] | tuple[ArrayLike, ArrayLike, ArrayLike] | StructuredFactor]
_shared_labels = lru_cache(maxsize=4096)(Labels)  # many variables have the same states


class Factor(NamedTuple):
    scope: tuple[int, ...]
    log_table: Floats  # an axis for each variable of the scope; −inf is an exact zero


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """The weight of an assignment is the product of one entry from each table.

    `entries` are the doubles as given: natural logs if `is_log`, and otherwise weights.
    If they are given as `SharedTables`, they are written out only when something reads them.
    """

    layout: Layout
    entries: ExpandedOnUse = ExpandedOnUse()  # noqa: RUF009  (a descriptor, not a default)
    is_log: bool  # type: ignore[misc]
    variable_names: tuple[str, ...] | None = None
    state_names: tuple[tuple[str, ...], ...] | None = None
    structured: ClassVar[tuple[StructuredFactor, ...]] = ()  # only a `StructuredModel` has any

    def __post_init__(self) -> None:
        if not isinstance(self.layout, Layout) or not (self.shared or isinstance(self.entries, np.ndarray)):
            raise InputError("Model takes a Layout and a flat array; for tables, call Model.from_tables")
        check_layout(self.layout, shared=self.shared is not None)
        if self.shared:
            self.shared.check(self.layout, self.is_log)
        else:
            check_entries(self.layout, frozen(self.entries), self.is_log)
        check_names(self.layout, self.variable_names, self.state_names)

    @staticmethod
    def from_tables(
        cardinalities: ArrayLike,
        tables: Tables,
        *,
        log: bool = False,
        variable_names: Iterable[str] | None = None,
        state_names: Iterable[Iterable[str]] | None = None,
    ) -> "Model":
        """Build from (scope, table) pairs that hold weights or, with `log`, their natural logs.

        A pair may be a batch: scopes of shape (count, arity), with a table for each or one for all.
        One for all is stored once. With `log`, (scopes, table, scales) multiplies it by a scale for each.
        An item may also be one of the structured factors in `messagepassing.factors`.
        """
        items = listed(tables, "tables")
        structured = [item for item in items if isinstance(item, StructuredFactor)]
        batches = list(_batches(items))
        counts = whole_numbers(cardinalities, "cardinalities").ravel()
        shapes = np.array([batch.scopes.shape for batch in batches], np.int64).reshape(-1, 2)
        arities = np.repeat(shapes[:, 1], shapes[:, 0])
        variables = flattened((scopes.ravel() for scopes, _, _ in batches), np.int64)
        layout = Layout(counts, offsets_of(arities), variables)
        check_layout(layout, shared=any(batch.is_shared for batch in batches))
        factor = 0
        for batch in batches:
            check_shapes(batch, counts, factor)
            factor += len(batch.scopes)
        model = Model(
            layout,
            stored(batches),
            flag(log, "log"),
            None if variable_names is None else _names(variable_names, "variable_names"),
            None if state_names is None else _state_names(state_names),
        )
        if not structured:
            return model
        from messagepassing.structured import StructuredModel  # a subclass of this one

        return StructuredModel(model, structured)

    def tabulated(self) -> "Model":
        """The model with each structured factor written out as a table, which may round its weights."""
        return self

    def __repr__(self) -> str:
        return f"<Model of {self.layout.variable_count} variables and {self.layout.factor_count} factors>"

    @property
    def cardinalities(self) -> Ints:
        return self.layout.cardinalities

    @property
    def shared(self) -> SharedTables | None:
        """The tables as they are stored, if some factors share one."""
        tables = vars(self)["entries"]
        return tables if isinstance(tables, SharedTables) else None

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        """Views of `log_entries`, made on first use."""
        scopes = enumerate(self.layout.scopes())
        return tuple(Factor(tuple(scope), self.layout.table(self.log_entries, k)) for k, scope in scopes)

    @cached_property
    def log_entries(self) -> Floats:
        with np.errstate(divide="ignore"):
            return self.entries if self.is_log else frozen(np.log(self.entries))

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the structure and the entries. Names and the file's spelling do not count."""
        layout = self.layout
        digest = hashlib.sha256()
        header = np.array([self.is_log, layout.variable_count, layout.factor_count])
        for integers in (header, layout.cardinalities, layout.arities, layout.scope_variables):
            digest.update(integers.astype("<i8").data)
        for block in self.shared.blocks() if self.shared else [self.entries]:
            digest.update((block + 0.0).astype("<f8", copy=False).data)  # adding 0 turns −0 into 0
        return digest.hexdigest()

    def variable_name(self, variable: int) -> str:
        return self.variable_names[variable] if self.variable_names else str(variable)

    def state_name(self, variable: int, state: int) -> str:
        return self.state_names[variable][state] if self.state_names else str(state)

    @cached_property
    def variable_labels(self) -> Labels:
        return Labels(self.variable_names or (), self.layout.variable_count)

    def state_labels(self, variable: int) -> Labels:
        names = self.state_names[variable] if self.state_names else ()
        return _shared_labels(names, int(self.cardinalities[variable]))

    def variable_index(self, variable: object) -> int:
        """The variable that a user's value means, as an `Index`."""
        return self.variable_labels.find(variable, "the model", "variable")

    def state_index(self, variable: int, state: object) -> int:
        """The state that a user's value means, as an `Index`."""
        return self.state_labels(variable).find(state, f"variable {self.variable_name(variable)}", "state")

    def observed_states(self, evidence: Evidence | None) -> Ints:
        """The observed state of each variable, or −1. It takes indices; `as_evidence` resolves labels."""
        given = evidence or {}
        variables = self._variables(given.keys())
        chosen = _indices(given.values())
        counts = self.cardinalities[variables]
        if (k := first_where((chosen < 0) | (chosen >= counts))) is not None:
            name = self.variable_name(variables[k])
            raise InputError(f"variable {name} has no state {chosen[k]} (it has 0 to {counts[k] - 1})")
        states = np.full(self.layout.variable_count, -1)
        states[variables] = chosen
        return states

    def queried(self, query: Query) -> Bools:
        """Whether each variable is in the query. It takes indices; `as_query` resolves labels."""
        counts = np.bincount(self._variables(list(query)), minlength=self.layout.variable_count)
        if (variable := first_where(counts > 1)) is not None:
            raise InputError(f"the query lists variable {self.variable_name(variable)} twice")
        return counts > 0

    def _variables(self, indices: Collection[Any]) -> Ints:
        variables, count = _indices(indices), self.layout.variable_count
        if (k := first_where((variables < 0) | (variables >= count))) is not None:
            raise InputError(f"the model has no variable {variables[k]} (it has {count}, numbered from 0)")
        return variables.astype(np.int64)


def _batches(items: list[Any]) -> Iterator[TableBatch]:
    for place, item in enumerate(items):
        if isinstance(item, StructuredFactor):
            continue
        if not isinstance(item, tuple | list) or len(item) not in (2, 3):
            forms = "(scope, table), (scopes, table, scales) or a structured factor"
            raise InputError(f"item {place} of the tables must be {forms}")
        try:
            yield _batch(*item)
        except InputError as error:
            raise InputError(f"item {place} of the tables: {error}") from None


def _batch(scopes: ArrayLike, tables: ArrayLike, scales: ArrayLike | None = None) -> TableBatch:
    rows = np.atleast_2d(whole_numbers(scopes, "scopes"))
    values = real_numbers(tables, "table")
    if rows.ndim == 2 and values.ndim == rows.shape[1]:
        values = values[None]
    elif rows.ndim != 2 or values.ndim != rows.shape[1] + 1 or len(values) != len(rows):
        raise InputError(f"scopes of shape {np.shape(scopes)} do not fit tables of shape {np.shape(tables)}")
    return TableBatch(rows, values, None if scales is None else np.atleast_1d(real_numbers(scales, "scales")))


def _names(names: Iterable[object], what: str) -> tuple[str, ...]:
    """A dict's keys may be names."""
    return tuple(map(str, names if isinstance(names, dict) else listed(names, what)))


def _state_names(lists: Iterable[Iterable[object]]) -> tuple[tuple[str, ...], ...]:
    return tuple(_names(names, "each item of state_names") for names in listed(lists, "state_names"))


def _indices(values: Collection[Any]) -> np.ndarray:
    """Python's own integers, if one does not fit in 64 bits."""
    if not all(map(is_integer, set(map(type, values)))):
        raise InputError("variables and states must be given here as indices")
    try:
        return np.fromiter(values, np.int64)
    except OverflowError:
        return np.fromiter(values, object)
