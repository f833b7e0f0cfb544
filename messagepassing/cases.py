"""Tables of cases: a row of evidence for each, from a DataFrame, a CSV file or a list."""

import csv
import io
import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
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
LOST_IN_PANDAS = {"None", "NA", "N/A", "n/a", "NULL", "null", "NaN", "nan"}  # `read_csv` makes them blanks
CARRIED = "not variables, and carried through"
MAYBE_LOST = "blanks are unobserved, but pandas may have made them from a label (see keep_default_na)"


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
    doubts: dict[str, list[str]] = field(default_factory=dict)  # what may be misread, and in which columns

    def place(self, case: int) -> str:
        return printable(f"{self.unit} {self.places[case]}")


def as_cases(model: Model, rows: Any, evidence: Evidence | PathLike | None = None) -> Cases:
    """The rows, each with the `evidence` too. A table's bad rows are marked; a list's are refused."""
    if isinstance(rows, str | os.PathLike):
        with blaming(rows):
            cases = _read_csv(model, read_text(rows))
    elif hasattr(rows, "columns") and hasattr(rows, "iloc"):
        cases = _of_frame(model, rows)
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
            if isinstance(row, list | tuple | np.ndarray) and not _lists_pairs(row):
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


def _lists_pairs(row: Sequence[Any] | np.ndarray) -> bool:
    """As a solution's `evidence` does."""
    return not isinstance(row, np.ndarray) and all(isinstance(item, list | tuple) for item in row)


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


def _of_frame(model: Model, frame: Any) -> Cases:
    """A level of the index counts as a column if it is named after a variable that no column is."""
    columns = [_factorised(name, cells) for name, cells in frame.items()]
    taken = {None, *(_variable_named(model, column.name) for column in columns)}
    levels = [
        _factorised(name, frame.index.get_level_values(level))
        for level, name in enumerate(frame.index.names)
        if name is not None and _variable_named(model, name) not in taken
    ]
    cases = _labelled(model, columns + levels, frame.index, "row", {})
    lost = [str(column.name) for column in columns + levels if _may_have_lost_a_label(model, column)]
    return replace(cases, columns=columns, frame=frame.copy(), doubts=cases.doubts | {MAYBE_LOST: lost})


def _may_have_lost_a_label(model: Model, column: Column) -> bool:
    variable = _variable_named(model, column.name)
    if variable is None or not (column.codes < 0).any():
        return False
    at_risk = LOST_IN_PANDAS.intersection(model.state_labels(variable).names)
    return not at_risk.issubset(map(str, column.values))


def _factorised(name: Any, cells: Any) -> Column:
    try:
        codes, values = cells.factorize()
    except TypeError:  # a cell holds a list
        codes, values = cells.map(str, na_action="ignore").factorize()
    return Column(name, codes, values)


def _labelled(
    model: Model, columns: list[Column], places: Sequence[Any], unit: str, faults: dict[int, str]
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
    variables = np.array(list(named), np.int64)
    cases = Cases(variables, states, columns, places, unit, faults, doubts={CARRIED: carried})
    for own, (variable, column) in zip(states.T, named.items(), strict=True):
        found = [_state_labelled(model, variable, value) for value in column.values]
        found.append(-1)  # for the code of a blank
        own[:] = np.array([-1 if state is None else state for state in found])[column.codes]
        is_unknown = np.array([state is None for state in found])
        heading = printable(str(column.name).strip())
        for case in np.flatnonzero(is_unknown[column.codes]).tolist():
            cause = _no_state(model, variable, column.values[column.codes[case]])
            faults.setdefault(case, f"{cases.place(case)}, column {heading}: {cause}")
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
    header = _header(model, text)
    records = (record for record in _records(text, header.separator) if record.line >= header.line)
    names = next(records).cells
    width = len(names)
    least_width = width if names[-1].strip() else width - 1  # the header may end in a separator
    codes, lines, faults = array("i"), array("q"), {}
    values: list[dict[str, int]] = [{} for _ in names]
    for line, last_line, cells in records:
        if last_line is None:
            faults[len(lines)] = f"line {line}: a quote is left open, and takes in all later lines"
        elif len(cells) < least_width or any(map(str.strip, cells[width:])):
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
    with blaming(f"line {header.line}"):
        return _labelled(model, columns, lines, "line", faults)


class _Record(NamedTuple):
    line: int
    last_line: int | None  # None if the text ends inside a quote
    cells: list[str]


def _records(text: str, separator: str) -> Iterator[_Record]:
    """Without the blank lines."""
    lines = ("\n" if line.isspace() and separator not in line else line for line in io.StringIO(text))
    further_line = text.count("\n") + 1 + (not text.endswith("\n"))  # only an open quote runs on into it
    reader = csv.reader(chain(lines, [""]), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells:
                yield _Record(line, reader.line_num if reader.line_num < further_line else None, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: {error}; is a quote left open?") from None


class _Header(NamedTuple):
    """A line that could be the header."""

    line: int
    separator: str
    places: dict[int, int]  # of the variables that it names
    width: int  # up to its last cell that is not blank

    @property
    def merit(self) -> tuple[int, int]:
        return len(self.places), self.width


def _header(model: Model, text: str) -> _Header:
    """The line above the first case that names the most variables.

    Where numbers name variables, a case could pass for a header, so no earlier line may name one.
    """
    start = "".join(islice(io.StringIO(text[: csv.field_size_limit()]), HEADER_LINES))
    is_numbered = not model.variable_names or any(map(str.isdigit, model.variable_names))
    headers = [each for separator in SEPARATORS for each in _headers(model, start, separator, is_numbered)]
    if not headers:
        raise InputError(f"line 1: {_no_header(model)}")
    if not is_numbered:
        return max(headers, key=lambda header: header.merit)
    first = max(headers, key=lambda header: (-header.line, header.merit))
    for other in headers:
        if other.separator == first.separator and other.line > first.line:
            raise InputError(f"line {first.line} or line {other.line} could be the header; remove one")
    return first


def _headers(model: Model, text: str, separator: str, is_numbered: bool) -> Iterator[_Header]:
    """Each line above the first case that makes a better header than those before it."""
    best = None
    for line, _, cells in _records(text, separator):
        found = ((_variable_named(model, cell), place) for place, cell in enumerate(cells))
        places = {variable: place for variable, place in found if variable is not None}
        width = max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)
        if best and width:
            is_case = width <= best.width if is_numbered else _is_case(model, best, cells)
            if is_case:
                return
        header = _Header(line, separator, places, width)
        if places and (best is None or header.merit > best.merit):
            best = header
            yield header


def _is_case(model: Model, header: _Header, cells: list[str]) -> bool:
    """Whether the cells observe a variable of the header, and none is a state that the model lacks."""
    if len(cells) < header.width:
        return False
    states = {_state_labelled(model, variable, cells[place]) for variable, place in header.places.items()}
    return None not in states and states != {-1}
