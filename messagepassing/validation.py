"""What makes a model well formed, and the limits on its size."""

from collections import Counter

import numpy as np

from messagepassing.arrays import Bools, Floats
from messagepassing.errors import InputError
from messagepassing.layout import Layout

MAX_ARITY = 60
MAX_ENTRIES = 2**28  # over all tables; it also limits the number of states, variables and factors
MAX_LOG_MAGNITUDE = 1e100  # far enough below the largest double that no sum of entries overflows


def first_where(mask: Bools) -> int | None:
    return int(mask.argmax()) if mask.any() else None


def check_layout(layout: Layout, *, shared: bool = False) -> None:
    if fault := layout_fault(layout, shared=shared):
        raise InputError(fault[1])


def layout_fault(layout: Layout, *, shared: bool = False) -> tuple[int | None, str] | None:
    """The first fault, if there is one: the factor that it lies in, if any, and the cause.

    Tables that are `shared` are not written out, so the limit on entries does not apply to them.
    """
    cardinalities, variables = layout.cardinalities, layout.scope_variables
    if (variable := first_where(cardinalities < 1)) is not None:
        return None, f"variable {variable}: it needs at least one state, not {cardinalities[variable]}"
    if cardinalities.sum(dtype=float) > MAX_ENTRIES:
        return None, f"the variables have more than {MAX_ENTRIES:,} states in all, which is the limit"
    if (factor := first_where(layout.arities > MAX_ARITY)) is not None:
        return factor, f"factor {factor}: it has {layout.arities[factor]} variables; the limit is {MAX_ARITY}"
    if (slot := first_where((variables < 0) | (variables >= layout.variable_count))) is not None:
        factor = layout.slot_factors[slot]
        known = f"the model has {layout.variable_count} variables, numbered from 0"
        return factor, f"factor {factor}: its scope names variable {variables[slot]}, but {known}"
    keys = np.sort(layout.slot_factors * layout.variable_count + variables, kind="stable")
    if (repeat := first_where(keys[1:] == keys[:-1])) is not None:
        factor, variable = divmod(int(keys[repeat]), layout.variable_count)
        return factor, f"factor {factor}: its scope lists variable {variable} twice"
    if not shared and has_too_many_entries(layout):
        return None, f"the tables have more than {MAX_ENTRIES:,} entries in all, which is the limit"
    return None


def has_too_many_entries(layout: Layout) -> bool:
    """Sizes are compared as logs first, since the count itself might overflow."""
    log_sizes = np.bincount(layout.slot_factors, np.log2(layout.cardinalities)[layout.scope_variables])
    return bool(log_sizes.max(initial=0) > np.log2(MAX_ENTRIES) + 1 or layout.entry_count > MAX_ENTRIES)


def are_entries(values: Floats, *, log: bool = False) -> Bools:
    """Which values a table of weights, or of their logs, may hold."""
    if log:
        return ((values >= -MAX_LOG_MAGNITUDE) & (values <= MAX_LOG_MAGNITUDE)) | (values == -np.inf)
    return (values >= 0) & (values < np.inf)


def check_entries(layout: Layout, entries: Floats, is_log: bool) -> None:
    if entries.dtype != np.float64 or entries.shape != (layout.entry_count,):
        raise InputError(f"the scopes need a flat array of {layout.entry_count} doubles")
    if (entry := first_where(~are_entries(entries, log=is_log))) is not None:
        raise InputError(f"{entry_name(layout, entry)}: {entry_fault(entries[entry], is_log)}")


def entry_fault(value: float, is_log: bool) -> str:
    if is_log:
        return f"a log-weight must be -inf or lie within ±{MAX_LOG_MAGNITUDE:g}, but this is {value}"
    return f"a weight must be finite and not negative, but this is {value}"


def entry_name(layout: Layout, entry: int) -> str:
    factor = np.searchsorted(layout.table_offsets, entry, side="right") - 1
    return f"factor {factor}, entry {entry - layout.table_offsets[factor]}"


def check_names(
    layout: Layout, variable_names: tuple[str, ...] | None, state_names: tuple[tuple[str, ...], ...] | None
) -> None:
    if variable_names is not None:
        _check_distinct(variable_names, layout.variable_count, "the variables")
    if state_names is not None:
        if len(state_names) != layout.variable_count:
            raise InputError(f"states are named for {len(state_names)} of {layout.variable_count} variables")
        for variable, (names, count) in enumerate(zip(state_names, layout.cardinalities, strict=True)):
            _check_distinct(names, count, f"the states of variable {variable}")


def _check_distinct(names: tuple[str, ...], count: int, what: str) -> None:
    if len(names) != count:
        raise InputError(f"{what} need {count} names, not {len(names)}")
    if len(set(names)) < count:
        raise InputError(f"two of {what} are named {Counter(names).most_common(1)[0][0]!r}")
