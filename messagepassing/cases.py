"""Tables of cases: a row of evidence for each, from a DataFrame, a CSV file or a list."""

import csv
import io
import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from messagepassing.arrays import Ints
from messagepassing.errors import InputError, blaming, printable, quoted
from messagepassing.formats import PathLike, as_evidence, listed_evidence
from messagepassing.formats.files import read_text
from messagepassing.model import Evidence, Model

SEPARATORS = ",;\t|"
HEADER_LINES = 50  # the header is among so many first lines
BLANKS = {"", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "?"}  # unless a state has such a label


class Column(NamedTuple):
    """Row k holds `values[codes[k]]`. The code −1 is a blank."""

    name: Any
    codes: np.ndarray
    values: Sequence[Any]

    def cells(self, rows: slice = slice(None)) -> np.ndarray:
        return np.fromiter([*self.values, None], object)[self.codes[rows]]


@dataclass(frozen=True, eq=False)
class Cases:
    """`states` has a row for each case and a column for each of the `variables`, with −1 for unobserved."""

    variables: Ints
    states: np.ndarray
    columns: Sequence[Column]  # as given, with those that name no variable
    places: Sequence[Any]  # each case's line, or its label in the DataFrame's index
    unit: str = "row"
    faults: dict[int, str] = field(default_factory=dict)  # the place and the cause, for each bad case
    frame: Any = None
    carried: Sequence[str] = ()  # the columns that name no variable

    def place(self, case: int) -> str:
        return printable(f"{self.unit} {self.places[case]}")


def as_cases(model: Model, rows: Any, evidence: Evidence | PathLike | None = None) -> Cases:
    """The rows, each with the `evidence` too. A table's bad rows are marked; a list's are refused."""
    if isinstance(rows, str | os.PathLike):
        with blaming(rows):
            cases = _read_csv(model, read_text(rows))
    elif hasattr(rows, "columns") and hasattr(rows, "iloc"):
        columns = [_factorised(name, cells) for name, cells in rows.items()]
        cases = _labelled(model, columns, rows.index, "row", {}, rows.copy())
    elif isinstance(rows, dict) or not isinstance(rows, Iterable):
        raise InputError(
            "rows must be a DataFrame, a CSV file's path, a list of evidence, or an array of states"
        )
    else:
        cases = _listed(model, rows)
    for variable, state in as_evidence(model, evidence).items():
        cases = _observing(model, cases, variable, state)
    return cases


def _listed(model: Model, rows: Iterable[Any]) -> Cases:
    observations = []
    for number, row in enumerate(rows):
        with blaming(f"row {number}"):
            if isinstance(row, list | tuple | np.ndarray):
                if len(row) != len(model.cardinalities):
                    raise InputError(
                        f"it has {len(row)} states, but the model has {len(model.cardinalities)} variables"
                    )
                row = listed_evidence(None if state == -1 else state for state in row)
            observations.append(np.array(list(as_evidence(model, row).items()), np.int32).reshape(-1, 2))
    pairs = np.concatenate([np.zeros((0, 2), np.int32), *observations])
    variables, columns = np.unique(pairs[:, 0], return_inverse=True)
    states = np.full((len(observations), len(variables)), -1, np.int32)
    states[np.repeat(np.arange(len(states)), list(map(len, observations))), columns] = pairs[:, 1]
    shown = [labelled_column(model, variable, own) for variable, own in zip(variables, states.T, strict=True)]
    return Cases(variables.astype(np.int64), states, shown, range(len(states)))


def labelled_column(model: Model, variable: int, states: np.ndarray) -> Column:
    labels = model.state_names[variable] if model.state_names else range(model.cardinalities[variable])
    return Column(model.variable_name(variable), states, labels)


def _observing(model: Model, cases: Cases, variable: int, state: int) -> Cases:
    if variable not in cases.variables:
        states = np.column_stack([cases.states, np.full(len(cases.states), state, np.int32)])
        return replace(cases, variables=np.append(cases.variables, variable), states=states)
    own = cases.states[:, cases.variables.tolist().index(variable)]
    cause = f"variable {model.variable_name(variable)} is observed in two states"
    for case in np.flatnonzero((own >= 0) & (own != state)).tolist():
        cases.faults.setdefault(case, f"{cases.place(case)}: {cause}")
    return replace(cases, states=np.where(cases.variables == variable, np.int32(state), cases.states))


def _factorised(name: Any, cells: Any) -> Column:
    try:
        codes, values = cells.factorize()
    except TypeError:  # a cell holds a list
        codes, values = cells.map(str, na_action="ignore").factorize()
    return Column(name, codes, values)


def _labelled(
    model: Model,
    columns: list[Column],
    places: Sequence[Any],
    unit: str,
    faults: dict[int, str],
    frame: Any = None,
) -> Cases:
    """Look each distinct cell up once."""
    named: dict[int, Column] = {}
    for column in columns:
        variable = _variable_named(model, column.name)
        if variable is not None and named.setdefault(variable, column) is not column:
            raise InputError(f"two columns name the variable {model.variable_name(variable)}")
    if not named:
        raise InputError(_no_header(model))
    states = np.empty((len(places), len(named)), np.int32)
    carried = [str(column.name) for column in columns if _variable_named(model, column.name) is None]
    cases = Cases(np.array(list(named), np.int64), states, columns, places, unit, faults, frame, carried)
    for own, (variable, column) in zip(states.T, named.items(), strict=True):
        found = [_state_labelled(model, variable, value) for value in column.values]
        own[:] = np.array([-1 if state is None else state for state in [*found, -1]])[column.codes]
        is_unknown = np.array([state is None for state in [*found, -1]])
        for case in np.flatnonzero(is_unknown[column.codes]).tolist():
            cause = _no_state(model, variable, column.values[column.codes[case]])
            faults.setdefault(
                case, f"{cases.place(case)}, column {printable(str(column.name).strip())}: {cause}"
            )
    return cases


def _variable_named(model: Model, name: Any) -> int | None:
    """A column's name is no index, unless the variables have no names."""
    word = str(name).strip()
    if model.variable_names:
        return model.variable_labels.named(word)
    return model.variable_labels.label(word) if word.isdigit() else None


def _state_labelled(model: Model, variable: int, cell: Any) -> int | None:
    """The state, or −1 for a blank, or None. A number is an index only where the states have no names."""
    labels, word = model.state_labels(variable), str(cell).strip()
    state = labels.label(word)
    return -1 if state is None and word.casefold() in BLANKS else state


def _no_state(model: Model, variable: int, cell: Any) -> str:
    known = model.state_labels(variable).known
    return printable(f"there is no state {quoted(str(cell).strip())} (it has {known})")


def _no_header(model: Model) -> str:
    return f"no column is named after a variable (the model has {model.variable_labels.known})"


def _read_csv(model: Model, text: str) -> Cases:
    headers = (_header(model, text, separator) for separator in SEPARATORS)
    count, _, header_line, separator = max(headers, key=lambda header: header[:2])
    if not count:
        raise InputError(f"line 1: {_no_header(model)}")
    records = (record for record in _records(text, separator) if record[0] >= header_line)
    _, _, names = next(records)
    width = len(names)
    codes, lines, faults = array("i"), array("q"), {}
    values: list[dict[str, int]] = [{} for _ in names]
    for line, last_line, cells in records:
        if len(cells) < width - (not names[-1].strip()) or any(map(str.strip, cells[width:])):
            place = f"line {line}" if line == last_line else f"lines {line} to {last_line}"
            faults[len(lines)] = f"{place}: it has {len(cells)} cells, and the header {width}"
        cells += [""] * (width - len(cells))
        codes.extend([seen.setdefault(cell, len(seen)) for seen, cell in zip(values, cells, strict=False)])
        lines.append(line)
    by_column = np.array(codes, np.int32).reshape(-1, width).T
    columns = [
        Column(name, own, list(seen)) for name, own, seen in zip(names, by_column, values, strict=True)
    ]
    columns = [column for column in columns if column.name.strip() or any(map(str.strip, column.values))]
    with blaming(f"line {header_line}"):
        return _labelled(model, columns, lines, "line", faults)


def _records(text: str, separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """The first line, the last line and the cells of each record, without the blank lines."""
    lines = ("\n" if line.isspace() and separator not in line else line for line in io.StringIO(text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells:
                yield line, reader.line_num, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: {error}; is a quote left open?") from None


def _header(model: Model, text: str, separator: str) -> tuple[int, int, int, str]:
    """The variables and the cells of the likeliest header, its line, and the separator.

    It is the first line to name a variable, unless a later one names more and is not a row of states.
    """
    best: dict[int, int] = {}
    width = header_line = 0
    start = "".join(islice(io.StringIO(text[: csv.field_size_limit()]), HEADER_LINES))
    for line, _, cells in _records(start, separator):
        found = ((_variable_named(model, cell), place) for place, cell in enumerate(cells))
        named = {variable: place for variable, place in found if variable is not None}
        is_data = len(cells) == width and all(
            _state_labelled(model, variable, cells[place]) is not None for variable, place in best.items()
        )
        if len(named) > len(best) and not is_data:
            best, width, header_line = named, len(cells), line
    return len(best), width, header_line, separator
