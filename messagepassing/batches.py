"""Tables that many factors share, stored once. Expanding them gives a model's flat entries."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Ints, flattened, frozen
from messagepassing.errors import InputError
from messagepassing.layout import Layout
from messagepassing.validation import MAX_ENTRIES, MAX_LOG_MAGNITUDE, are_entries, entry_fault, first_where

BLOCK_ENTRIES = 2**16  # expanded at a time


class TableBatch(NamedTuple):
    """Consecutive factors of one shape, with a table for each or one for all.

    With scales, factor k's logs are the doubles nearest to scales[k] · table. A log of −inf stays −inf.
    """

    scopes: Ints  # (count, arity)
    tables: Floats  # (count, *shape) or (1, *shape)
    scales: Floats | None = None  # (count,), and only with one table for all

    @property
    def is_shared(self) -> bool:
        return len(self.tables) < len(self.scopes) or self.scales is not None

    def expanded(self, rows: slice | Ints = slice(None)) -> Floats:
        """The tables of some of the factors, perhaps as a read-only view."""
        tables = np.broadcast_to(self.tables, (len(self.scopes), *self.tables.shape[1:]))[rows]
        if self.scales is None:
            return tables
        return scaled(tables, self.scales[rows].reshape(-1, *[1] * self.scopes.shape[1]))


def scaled(logs: Floats, scales: Floats) -> Floats:
    """The products, in which an exact zero stays one whatever its scale."""
    with np.errstate(invalid="ignore"):
        return np.where(logs == -np.inf, -np.inf, logs * scales)


@dataclass(frozen=True, eq=False)
class SharedTables:
    """All of a model's tables, batch after batch. It takes the place of the model's entries."""

    batches: tuple[TableBatch, ...]

    def __post_init__(self) -> None:
        for batch in self.batches:
            for array in batch:
                if array is not None:
                    frozen(array)

    def blocks(self) -> Iterator[Floats]:
        """The flat entries, a few at a time."""
        for batch in self.batches:
            if len(batch.scopes):
                step = 1 + BLOCK_ENTRIES // batch.tables[0].size
                for first in range(0, len(batch.scopes), step):
                    yield batch.expanded(slice(first, first + step)).ravel()

    @cached_property
    def entry_count(self) -> int:
        return sum(len(batch.scopes) * batch.tables[:1].size for batch in self.batches)

    @cached_property
    def entries(self) -> Floats:
        if self.entry_count > MAX_ENTRIES:
            limit = f"the limit is {MAX_ENTRIES:,}"
            raise InputError(
                f"this needs the shared tables written out, as {self.entry_count:,} entries; {limit}"
            )
        entries, end = np.empty(self.entry_count), 0
        for block in self.blocks():
            entries[end : end + len(block)] = block
            end += len(block)
        return frozen(entries)

    def check(self, layout: Layout, is_log: bool) -> None:
        """Raise InputError unless these are tables for the layout's factors."""
        first = 0
        for batch in self.batches:
            count, arity = batch.scopes.shape
            slots = layout.scope_variables[layout.scope_offsets[min(first, layout.factor_count)] :]
            same_arities = np.array_equal(layout.arities[first : first + count], np.full(count, arity))
            if not (same_arities and np.array_equal(slots[: count * arity], batch.scopes.ravel())):
                raise InputError(
                    f"factor {first}: the batch that starts here has other scopes than the model"
                )
            check_shapes(batch, layout.cardinalities, first)
            _check_values(batch, is_log, first)
            first += count
        if first != layout.factor_count:
            raise InputError(f"the batches have {first} factors, not {layout.factor_count}")


def check_shapes(batch: TableBatch, cardinalities: Ints, first: int) -> None:
    """`first` is the number of the batch's first factor."""
    shapes, shape = cardinalities[batch.scopes], batch.tables.shape[1:]
    if len(shape) != batch.scopes.shape[1] or len(batch.tables) not in (1, len(batch.scopes)):
        raise InputError(
            f"scopes of shape {batch.scopes.shape} do not fit tables of shape {batch.tables.shape}"
        )
    if (shapes != shape).any():
        wrong = int((shapes != shape).any(axis=1).argmax())
        cause = f"its table has shape {shape}, not {tuple(shapes[wrong].tolist())}"
        raise InputError(f"factor {first + wrong}: {cause}")


def _check_values(batch: TableBatch, is_log: bool, first: int) -> None:
    values = batch.tables.ravel()
    if values.dtype != np.float64:
        raise InputError(f"factor {first}: its table must hold doubles")
    if (entry := first_where(~are_entries(values, log=is_log))) is not None:
        factor, place = divmod(entry, batch.tables[0].size)
        raise InputError(f"factor {first + factor}, entry {place}: {entry_fault(values[entry], is_log)}")
    if batch.scales is None:
        return
    if not is_log:
        raise InputError(f"factor {first}: scales multiply logs, so they need log=True")
    has_one_each = batch.scales.shape == (len(batch.scopes),) and batch.scales.dtype == np.float64
    if not has_one_each or len(batch.tables) != 1:
        raise InputError(f"factor {first}: a batch with scales needs one table, and a number for each scope")
    largest = np.abs(values[values > -np.inf]).max(initial=0)
    if (k := first_where(~(np.abs(batch.scales) <= MAX_LOG_MAGNITUDE / max(largest, 1)))) is not None:
        rule = f"a scale, and its products with the table, must lie within ±{MAX_LOG_MAGNITUDE:g}"
        raise InputError(f"factor {first + k}: {rule}, but this scale is {batch.scales[k]}")
    if (values == -np.inf).any() and (k := first_where(batch.scales < 0)) is not None:
        raise InputError(f"factor {first + k}: a table that holds -inf cannot have a negative scale")


def stored(batches: list[TableBatch]) -> Floats | SharedTables:
    """A copy of the batches' tables: flat entries, unless some are shared."""
    if not any(batch.is_shared for batch in batches):
        return flattened(batch.tables.ravel() for batch in batches if len(batch.scopes))
    copies = (TableBatch(s, t.copy(), None if scales is None else scales.copy()) for s, t, scales in batches)
    return SharedTables(tuple(copies))


class ExpandedOnUse:
    """The field `Model.entries`. It may be given `SharedTables`, which it expands when it is first read."""

    def __set__(self, model: Any, value: Floats | SharedTables) -> None:
        vars(model)["entries"] = value

    def __get__(self, model: Any, owner: type | None = None) -> Floats:
        if model is None:
            raise AttributeError("entries")  # which tells `dataclass` that the field has no default
        value = vars(model)["entries"]
        return value.entries if isinstance(value, SharedTables) else value
