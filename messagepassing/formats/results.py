"""UAI result files. In them, and nowhere else, Z is in log10; Merlin's hold its natural log."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from messagepassing.arrays import Floats
from messagepassing.errors import InputError, blaming, quoted
from messagepassing.formats.files import PathLike, read_text, write_compressed
from messagepassing.formats.numbers import NUMBER, Numbers, number, opening_word, without_comments
from messagepassing.formats.observations import listed_query
from messagepassing.model import Model, Query

LN_10 = math.log(10)
TASKS = ("PR", "MAR", "MAP", "MPE", "MMAP")
_MARK = re.compile(rf"(?<!\S)(?:{'|'.join(TASKS)}|-BEGIN-)(?!\S)", re.IGNORECASE)
_REMARK = re.compile(r"\([^()\n]*+\)|^STATUS\s++.*", re.MULTILINE)  # Merlin's, such as Z itself
_LOG_AND_WEIGHT = re.compile(r"\s*+([^\s(]++)[ \t]*+\(([^()\n]*+)\)")
_NAN = re.compile(r"[-+]?nan", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Answer:
    """What a result file claims. `rounding` is half its last digit, in the units of the claim."""

    task: str  # pr, mar, map or mmap
    log_z: float | None = None  # natural log
    marginals: Floats | None = None  # one for each state
    assignment: tuple[int | None, ...] | None = None  # None for a summed variable
    rounding: float | Floats = 0.0


def read_result(path: PathLike, model: Model, query: Query | PathLike | None = None) -> Answer:
    """The last solution in the file, which must fit the model.

    Merlin's MMAP lists states only, and needs the `query` in the order that Merlin was given.
    """
    queried = None if query is None else listed_query(model, query)
    with blaming(path):
        remarked = without_comments(read_text(path))
        text = _REMARK.sub(lambda remark: re.sub(r"\S", " ", remark[0]), remarked)
        opening_word(text, "a result", TASKS)
        marks = list(_MARK.finditer(text))
        task = [mark[0].lower() for mark in marks if not mark[0].startswith("-")][-1]
        start = marks[-1].end()
        numbers = Numbers(text, start, log=True)
        if task == "pr":
            answer = _partition_function(numbers, _log_of_base(remarked[start:]))
        elif task == "mar":
            answer = _marginals(numbers, model, text[start:].split())
        elif task == "mmap":
            answer = _partial_assignment(numbers, model, queried)
        else:
            answer = _assignment(numbers, model)
        numbers.require_end("the solution")
        return answer


def write_result(
    path: PathLike,
    task: str,
    *,
    log_z: float | None = None,
    assignment: Sequence[int | None] | None = None,
    marginals: Iterable[ArrayLike] | None = None,
) -> None:
    """Write the answer that `task` calls for. `log_z` is a natural log."""
    words: list[object]
    if task == "pr" and log_z is not None:
        words = [_in_full(log_z / LN_10)]
    elif task == "mar" and marginals is not None:
        tables = [np.ravel(table).tolist() for table in marginals]
        words = [len(tables), *(word for table in tables for word in (len(table), *map(_in_full, table)))]
    elif task == "map" and assignment is not None:
        words = [len(assignment), *assignment]
    elif task == "mmap" and assignment is not None:
        pairs = [f"{variable} {state}" for variable, state in enumerate(assignment) if state is not None]
        words = [len(pairs), *pairs]
    else:
        raise InputError(f"{path}: there is no answer to the task {task} to write")
    write_compressed(path, [f"{task.upper()}\n{' '.join(map(str, words))}\n".encode()])


def _in_full(value: float) -> str:
    """With trailing zeros, since a short number would be taken as rounded."""
    return f"{value:#.17g}"


def _skip_sample_count(numbers: Numbers, is_there: bool) -> None:
    if is_there and numbers.left and numbers.values[0] == 1:
        numbers.position += 1


def _count_variables(numbers: Numbers, model: Model) -> int:
    count, wanted = numbers.count("the number of variables"), model.layout.variable_count
    if count != wanted:
        raise numbers.error(numbers.position - 1, f"it has {count} variables, but the model has {wanted}")
    return count


def _log_of_base(solution: str) -> float:
    """Merlin writes `ln Z (Z)`. Z may overflow, so such a log is natural unless Z shows it to be log10."""
    match = _LOG_AND_WEIGHT.match(solution)
    if not match or not (NUMBER.fullmatch(match[2]) or match[2] == "inf"):
        return LN_10
    value, weight = number(match[1], log=True), number(match[2])
    is_log10 = 0 < weight < math.inf and abs(math.log10(weight) - value) < abs(math.log(weight) - value)
    return LN_10 if is_log10 else 1.0


def _partition_function(numbers: Numbers, log_of_base: float) -> Answer:
    _skip_sample_count(numbers, numbers.left == 2)
    index = numbers.skip(1, "log10 Z")
    word, value = numbers.word(index), float(numbers.values[index])
    if math.isnan(value) and not _NAN.fullmatch(word):
        raise numbers.error(index, f"log10 Z must be a number, not {quoted(word)}")
    rounding = 0.5 * 10.0 ** _digits(word)[1] if math.isfinite(value) else 0.0
    return Answer("pr", log_z=value * log_of_base, rounding=rounding * log_of_base)


def _marginals(numbers: Numbers, model: Model, words: list[str]) -> Answer:
    _skip_sample_count(numbers, numbers.left == 2 + model.layout.variable_count + model.layout.state_count)
    _count_variables(numbers, model)
    is_entry = numbers.tables(model.cardinalities, "variable", "variable {} has {} states, not {}")
    for index in np.flatnonzero(is_entry & np.isnan(numbers.values)).tolist():
        if not _NAN.fullmatch(words[index]):
            raise numbers.error(index, f"a probability must be a number, not {quoted(words[index])}")
    values = numbers.values[is_entry]
    return Answer("mar", marginals=values, rounding=_rounding(set(compress(words, is_entry)), values))


def _assignment(numbers: Numbers, model: Model) -> Answer:
    _skip_sample_count(numbers, numbers.left == 2 + model.layout.variable_count)
    count = _count_variables(numbers, model)
    words = numbers.skip(count, "the assignment") + np.arange(count)
    states = numbers.whole(words, "the state of variable {}".format, 0, model.cardinalities - 1)
    return Answer("map", assignment=tuple(states.tolist()))


def _partial_assignment(numbers: Numbers, model: Model, query: Sequence[int] | None) -> Answer:
    states_only = numbers.left > 1 and numbers.values[0] == numbers.left - 1
    _skip_sample_count(numbers, not states_only and numbers.left % 2 == 0)
    count = numbers.count("the number of query variables")
    if not states_only:
        words = numbers.skip(2 * count, "the pairs of variable and state") + 2 * np.arange(count) + 1
        variables = numbers.whole(words - 1, lambda _: "a variable", 0, model.layout.variable_count - 1)
    elif query is not None and len(query) == count:
        words = numbers.skip(count, "the states") + np.arange(count)
        variables = np.array(query)
    else:
        raise numbers.error(0, f"it lists states only, as Merlin does: give its --query of {count} variables")
    highest = model.cardinalities[variables] - 1
    states = numbers.whole(words, lambda k: f"the state of variable {variables[k]}", 0, highest)
    assignment: list[int | None] = [None] * model.layout.variable_count
    for word, variable, state in zip(words, variables.tolist(), states.tolist(), strict=True):
        if assignment[variable] is not None:
            raise numbers.error(int(word), f"variable {variable} is listed twice")
        assignment[variable] = state
    return Answer("mmap", assignment=tuple(assignment))


def _digits(word: str) -> tuple[int, int]:
    """The number of significant digits, and the power of ten of the last."""
    mantissa, _, exponent = word.lower().partition("e")
    whole, _, decimals = mantissa.partition(".")
    place = float(exponent or 0) - len(decimals)
    return len((whole + decimals).lstrip("+-0")), int(min(max(place, -300), 300))


def _rounding(words: set[str], values: Floats) -> Floats:
    """Half the last digit of each probability, at the precision of the file as a whole.

    Printers drop trailing zeros, so beside 0.123456 the words 0.5 and 1 stand for six digits too.
    """
    printed = [_digits(word) for word in words if NUMBER.fullmatch(word)]
    significant = max([1, *(digits for digits, _ in printed)])
    finest = min((place for _, place in printed), default=0)
    if finest >= 0:
        return np.zeros(len(values))  # nobody rounds probabilities to whole numbers
    with np.errstate(divide="ignore"):
        leading = np.floor(np.log10(np.where(np.abs(values) <= 1, np.abs(values), 1)))
    return 0.5 * 10.0 ** np.maximum(np.minimum(leading, -1) - significant + 1, finest)
