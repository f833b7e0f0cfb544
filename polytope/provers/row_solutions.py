"""What `solve_rows` returns: a solution for each row when it is asked for, and all the answers as a table."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from messagepassing import InputError, Model
from messagepassing.arrays import Bools, Ints, flattened
from messagepassing.cases import Cases, labelled_column
from messagepassing.display import listed
from messagepassing.errors import printable
from messagepassing.formats import Index, PathLike, write_atomically
from polytope.output.folders import csv_text
from polytope.output.wording import QUANTITIES, infeasibility
from polytope.proof.questions import Question
from polytope.proof.rules.elimination import RowBounds
from polytope.provers.prepared import query_of
from polytope.provers.solution import Solution

WRITTEN_CELLS = 200_000  # at a time
KEPT_SOLUTIONS = 256
SHOWN_NOTES = 5


@dataclass(frozen=True)
class InvalidRow:
    """It stands in for the solution of a row that could not be read, of which nothing is proved."""

    error: str  # the place and the cause
    status: str = "invalid"
    lower: float = -math.inf
    upper: float = math.inf
    estimate: None = None
    assignment: None = None
    named_assignment: None = None
    marginals: None = None
    certificate: None = None

    def __str__(self) -> str:
        return f"invalid: {self.error}"

    def marginal(self, *variables: object) -> Any:
        raise InputError(self.error)


class Answers:
    """What is proved of each distinct row, on each array's last axis. One more is for invalid rows."""

    def __init__(self, model: Model, question: Question, count: int) -> None:
        self.model, self.task = model, question.task
        everything = list(map(Index, range(len(model.cardinalities))))
        query: Any = query_of(question)
        self.is_chosen = question.task == "mar" and query is not None
        self.scopes: list[tuple[int, ...]] = []
        if question.task == "mar":
            self.scopes = query or [(variable,) for variable in everything]
        self.maximised = everything if question.task == "map" else list(question.query or ())
        self.statuses = np.array(["open"] * count + ["invalid"], object)
        self.notes: dict[int, str] = {}
        self.interrupted = False  # during the search for one row
        self.ends = np.tile([[-np.inf], [np.inf]], count + 1)
        self.ends[:, -1] = np.nan
        states = sum(model.cardinalities[list(scope)].prod() for scope in self.scopes)
        self.marginals = np.full((3, states, count + 1), np.nan)  # estimates, lows and highs
        self.assignments = np.full((len(self.maximised), count + 1), -1, np.int32)

    def record_block(self, numbers: Ints, found: RowBounds, closed: Bools) -> None:
        solved = closed & (found.upper > -np.inf)
        self.ends[:, numbers[closed]] = found.lower[closed], found.upper[closed]
        if found.marginals:
            lows, highs = (ends[:, solved] for ends in found.marginals)
            self.marginals[:, :, numbers[solved]] = (lows + highs) / 2, lows, highs
        if found.witness is not None:
            self.assignments[:, numbers[solved]] = found.witness[self.maximised][:, solved]
        self.statuses[numbers[solved]] = "solved"
        self.statuses[numbers[closed & ~solved]] = "infeasible"

    def record(self, number: int, solution: Solution) -> None:
        self.ends[:, number] = solution.lower, solution.upper
        if solution.marginals:
            marginals = [solution.marginal(*scope) for scope in self.scopes]
            for kept, name in zip(self.marginals, ("estimate", "lower", "upper"), strict=True):
                kept[:, number] = flattened(getattr(marginal, name).ravel() for marginal in marginals)
        if solution.assignment is not None:
            self.assignments[:, number] = np.array(solution.assignment, object)[self.maximised]
        if solution.status == "bounded":
            self.notes[number] = f"stopped: {solution.error or solution.stop}"
        self.statuses[number] = str(solution.status)
        self.interrupted |= solution.interrupted

    def columns(self, numbers: Ints) -> Iterator[tuple[str, np.ndarray]]:
        """The answers for some rows, with a name for each column."""
        model = self.model
        for variable, states in zip(self.maximised, self.assignments, strict=True):
            cells = labelled_column(model, variable, states[numbers]).cells()
            yield f"best {model.variable_name(variable)}", cells
        for place, event in enumerate(self._events()):
            for kept, ending in zip(self.marginals, ("", " lower", " upper"), strict=True):
                yield f"P({event}){ending}", kept[place, numbers]
        for ends, ending in zip(self.ends, ("lower", "upper"), strict=True):
            yield f"{QUANTITIES[self.task]} {ending}", ends[numbers]

    def _events(self) -> Iterator[str]:
        model = self.model
        for scope in self.scopes:
            states = (range(model.cardinalities[variable]) for variable in scope)
            for joint in itertools.product(*states):
                pairs = zip(scope, joint, strict=True)
                yield ", ".join(
                    f"{model.variable_name(v)}={model.state_name(v, state)}" for v, state in pairs
                )


class RowSolutions(Sequence):
    """A solution for each row, made when it is read. `to_frame` and `write` give all answers at once."""

    def __init__(
        self,
        cases: Cases,
        numbers: Ints,
        answers: Answers,
        solution: Callable[[int], Solution],
        seconds: float,
        shared: dict[str, str],
    ) -> None:
        """`shared` words the parts of the question that hold in every row, which the table does not show."""
        self._cases, self._numbers, self._answers, self._solve = cases, numbers, answers, solution
        self._recent: dict[int, Solution] = {}
        self.seconds, self._shared = seconds, shared
        unreached = np.flatnonzero(answers.statuses == "open")
        self.interrupted = answers.interrupted or bool(len(unreached))
        answers.statuses[unreached] = "bounded"
        answers.notes |= dict.fromkeys(unreached.tolist(), "stopped: interrupted")

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, row: int) -> Solution | InvalidRow: ...
    @overload
    def __getitem__(self, row: slice) -> list[Solution | InvalidRow]: ...
    def __getitem__(self, row: int | slice) -> Any:
        if isinstance(row, slice):
            return [self[each] for each in range(len(self))[row]]
        row = range(len(self))[row]
        number = int(self._numbers[row])
        if number < 0:
            return InvalidRow(self._cases.faults[row])
        if number not in self._recent:
            if len(self._recent) >= KEPT_SOLUTIONS:
                del self._recent[next(iter(self._recent))]
            self._recent[number] = self._solve(number)
        return self._recent[number]

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, list) and len(other) == len(self) and list(self) == other)

    def __add__(self, other: Sequence) -> list:
        return [*self, *other]

    def __radd__(self, other: Sequence) -> list:
        return [*other, *self]

    def __repr__(self) -> str:
        return "\n".join(self.summary())

    @property
    def statuses(self) -> list[str]:
        """solved, bounded, infeasible or invalid, for each row."""
        return self._answers.statuses[self._numbers].tolist()

    def summary(self) -> Iterator[str]:
        """The count of each status, what all rows share, what may be misread, and the first unsolved rows."""
        statuses = self.statuses
        counts = ", ".join(f"{count:,} {status}" for status, count in Counter(statuses).most_common())
        total = "1 row" if len(self) == 1 else f"{len(self):,} rows"
        yield f"{total}: {counts}" if counts else total
        for part, text in self._shared.items():
            if text:
                yield printable(f"  {part} in every row: {text}")
        for doubt, names in self._cases.doubts.items():
            if names:
                yield f"  {doubt}: {printable(listed(map(repr, names), len(names)))}"
        if blank := np.count_nonzero((self._cases.states < 0).all(axis=1) & (self._numbers >= 0)):
            yield f"  rows with nothing observed: {blank:,}"
        unsolved = [row for row, status in enumerate(statuses) if status != "solved"]
        for row in unsolved[:SHOWN_NOTES]:
            yield f"  {statuses[row]}: {self._note(row)}"
        if len(unsolved) > SHOWN_NOTES:
            yield f"  … and {len(unsolved) - SHOWN_NOTES:,} more"

    def to_frame(self) -> Any:
        """A pandas DataFrame: the columns that were given, then each row's status, answer and bounds."""
        try:
            import pandas
        except ImportError:
            raise ImportError("to_frame needs pandas; without it, use write(path) for a CSV file") from None
        given = self._cases.frame
        if given is None:
            cells = {place: column.cells() for place, column in enumerate(self._cases.columns)}
            given = pandas.DataFrame(cells, index=pandas.RangeIndex(len(self)))
            given.columns = [column.name for column in self._cases.columns]
        answers = pandas.DataFrame(self._answer_columns(slice(None)), index=given.index, copy=False)
        return pandas.concat([given, answers], axis=1)

    def write(self, path: PathLike) -> None:
        """The same table as a CSV file."""
        write_atomically(path, (text.encode(errors="replace") for text in self.csv_pieces()))

    def csv_pieces(self) -> Iterator[str]:
        yield csv_text([self.column_names])
        yield from map(csv_text, self.blocks())

    @property
    def column_names(self) -> list[str]:
        return [*(str(column.name) for column in self._cases.columns), *self._answer_columns(slice(0))]

    def blocks(self) -> Iterator[Iterator[tuple]]:
        """The table's rows, some at a time."""
        step = 1 + WRITTEN_CELLS // len(self.column_names)
        for start in range(0, len(self), step):
            rows = slice(start, start + step)
            columns = [
                *(column.cells(rows) for column in self._cases.columns),
                *self._answer_columns(rows).values(),
            ]
            yield zip(*(column.tolist() for column in columns), strict=True)

    def _answer_columns(self, rows: slice) -> dict[str, np.ndarray]:
        """A name that the user's table has already gets an underscore."""
        numbers = self._numbers[rows]
        statuses, notes = self._answers.statuses[numbers], np.full(len(numbers), "", object)
        for place in np.flatnonzero(statuses != "solved").tolist():
            notes[place] = self._note(range(len(self))[rows][place])
        taken, columns = {str(column.name) for column in self._cases.columns}, {}
        for name, cells in (("status", statuses), *self._answers.columns(numbers), ("note", notes)):
            while name in taken or name in columns:
                name += "_"
            columns[name] = cells
        return columns

    def _note(self, row: int) -> str:
        number = int(self._numbers[row])
        if number < 0:
            return self._cases.faults[row]
        return f"{self._cases.place(row)}: {self._answers.notes.get(number) or infeasibility(True)}"
