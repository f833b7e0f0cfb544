"""A text of whitespace-separated numbers, converted in bulk and then consumed in order."""

import math
import operator
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from messagepassing.arrays import Bools, Floats, Ints, offsets_of
from messagepassing.errors import InputError, quoted
from messagepassing.formats.files import error_at, line_at
from messagepassing.layout import Layout
from messagepassing.validation import MAX_ENTRIES, MAX_LOG_MAGNITUDE, are_entries, first_where, layout_fault

CHUNK = 2**16  # characters converted at once
NUMBER = re.compile(r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?", re.ASCII)
_INFINITY = re.compile(r"[-+]?inf(?:inity)?", re.ASCII | re.IGNORECASE)
_COMMENT = re.compile(r"^[ \t]*c(?!\S).*|#.*", re.MULTILINE | re.IGNORECASE)
_WORD = re.compile(r"\S+")
_NOT_ZERO = re.compile(r"[-+0.]*+[1-9]")
_LONG_EXPONENT = re.compile(r"-0*+(?:\d{4}|[2-9]\d\d)")  # below 1e-323 needs this, or 100 zeros in a row


def without_comments(text: str) -> str:
    """Empty each line that starts with the word c, and drop what follows a #."""
    end = text.find("\n", max(text.rfind(mark) for mark in "cC#") + 1)  # most files have none past the top
    end = len(text) if end < 0 else end
    head, count = _COMMENT.subn("", text[:end])
    return head + text[end:] if count else text


def opening_word(text: str, what: str, keywords: Sequence[str]) -> re.Match[str]:
    rule = f"{what} starts with {', '.join(keywords[:-1])} or {keywords[-1]}"
    word = _WORD.search(text)
    if not word:
        raise InputError(f"line 1: the file is empty; {rule}")
    if word[0].upper() not in keywords:
        raise error_at(word, f"{rule}, not {quoted(word[0])}")
    return word


def number(word: str, *, log: bool = False) -> float:
    """The nearest double, or NaN if the word is no number or would overflow or, for a weight, vanish."""
    if not NUMBER.fullmatch(word):
        return float(word) if _INFINITY.fullmatch(word) else math.nan
    value = float(word)
    return math.nan if math.isinf(value) or (value == 0 and not log and _NOT_ZERO.match(word)) else value


def why_no_entry(word: str, *, log: bool = False) -> str:
    """The cause, for a word whose value `are_entries` refuses."""
    if not (NUMBER.fullmatch(word) or _INFINITY.fullmatch(word)):
        hint = " (write decimals with a point, and put spaces between numbers)" if "," in word else ""
        return f"{quoted(word)} is not a number{hint}"
    if log:
        return f"{quoted(word)} is beyond ±{MAX_LOG_MAGNITUDE:g}, the limit for a log-weight"
    if word.startswith("-"):
        return f"the weight {quoted(word)} is negative (a file of logs must be named .LG)"
    return f"the weight {quoted(word)} does not fit in a double: give its natural log in a .LG file"


class Numbers:
    """The words of `text[start:]` as doubles. One that `number` refuses is NaN, and an error only if used."""

    def __init__(self, text: str, start: int = 0, *, log: bool = False) -> None:
        self._text = text
        self._start = start
        self._log = log
        doubles = array("d")  # grows in place, whereas joining the chunks would double the memory
        for chunk in re.compile(rf"(?s)\S.{{0,{CHUNK}}}\S*").finditer(text, start):
            doubles.frombytes(_convert(chunk[0], log).tobytes())
        self.values = np.frombuffer(doubles)
        self.position = 0

    @property
    def left(self) -> int:
        return len(self.values) - self.position

    def word(self, index: int) -> str:
        return self._match(index).group()

    def words(self, indices: Ints) -> list[str]:
        """Many words, in one pass over the text."""
        every = self._text[self._start :].split() if len(indices) else []
        return [every[index] for index in indices]

    def line(self, index: int) -> str:
        """The line of a word, or of the last one if there are fewer."""
        offset = self._match(index).start() if index < len(self.values) else len(self._text.rstrip())
        return line_at(self._text, offset)

    def error(self, index: int, cause: str) -> InputError:
        return InputError(f"{self.line(index)}: {cause}")

    def count(self, what: str, limit: int = MAX_ENTRIES) -> int:
        """The next word, as a whole number from 0 to `limit`."""
        return self.integer(what, 0, limit)

    def integer(self, what: str, low: int, high: int) -> int:
        value = self.values[self.skip(1, what)]
        if not (low <= value <= high and value.is_integer()):
            raise self._not_whole(self.position - 1, what, low, high)
        return int(value)

    def skip(self, count: int, what: str) -> int:
        """Pass over `count` words, and give the index of the first."""
        if count > self.left:
            short = f": it needs {count:,} numbers and has {self.left:,}" if self.left > 0 else ""
            raise self.error(len(self.values), f"the file ends {'in' if short else 'before'} {what}{short}")
        self.position += count
        return self.position - count

    def require_end(self, what: str) -> None:
        if self.left:
            raise self.error(self.position, f"the file goes on after {what}")

    def tables(self, sizes: Ints, owner: str, wrong_size: str) -> Bools:
        """Pass over tables that each start with their size, and mark the words that are their entries.

        `wrong_size` is a message with places for the table's number, its size and the word found.
        """
        end = len(self.values)
        bounds = self.position + offsets_of(sizes + 1)
        heads = bounds[: np.searchsorted(bounds[:-1], end)]
        if (k := first_where(self.values[heads] != sizes[: len(heads)])) is not None:
            raise self.error(heads[k], wrong_size.format(k, sizes[k], quoted(self.word(heads[k]))))
        if (k := first_where(bounds[1:] > end)) is not None:
            self.position = min(int(bounds[k]) + 1, end)
            self.skip(sizes[k], f"the table of {owner} {k}")
        is_entry = np.zeros(end, bool)
        is_entry[self.position : bounds[-1]] = True
        is_entry[heads] = False
        self.position = int(bounds[-1])
        return is_entry

    def entries(self, words: Ints | Bools, what: Callable[[int], str]) -> Floats:
        """These words, as the entries of tables. `what(k)` describes the kth."""
        values = self.values[words]
        if (k := first_where(~are_entries(values, log=self._log))) is not None:
            index = np.arange(len(self.values))[words][k]
            raise self.error(index, f"{what(k)}: {why_no_entry(self.word(index), log=self._log)}")
        return values

    def whole(self, indices: Ints, what: Callable[[int], str], low: int, high: int | Ints) -> Ints:
        """These words, as whole numbers from `low` to `high`. `what(k)` describes the kth."""
        values = self.values[indices]
        fits = (values >= low) & (values <= high) & (values == np.floor(values))
        if (k := first_where(~fits)) is not None:
            raise self._not_whole(indices[k], what(k), low, np.broadcast_to(high, values.shape)[k])
        return values.astype(np.int64)

    def _not_whole(self, index: int, what: str, low: int, high: int) -> InputError:
        cause = f"{what} must be a whole number from {low:,} to {high:,}, not {quoted(self.word(index))}"
        return self.error(index, cause)

    def check_scopes(self, layout: Layout, starts: Ints) -> None:
        """Refuse a malformed layout, given the word at which each factor starts."""
        if fault := layout_fault(layout):
            factor, cause = fault
            raise self.error(self.position - 1 if factor is None else starts[factor], cause)

    def _match(self, index: int) -> re.Match[str]:
        return next(islice(_WORD.finditer(self._text, self._start), index, None))


def _convert(chunk: str, log: bool) -> Floats:
    """`number` of each word. NumPy rounds correctly, but lets a number overflow or vanish in silence."""
    with suppress(ValueError):
        values = np.loadtxt([chunk.replace("\n", " ")], comments=None, ndmin=1)
        may_vanish = not log and not values.all() and (_LONG_EXPONENT.search(chunk) or "0" * 100 in chunk)
        infinities = np.isinf(values).sum()
        overflows = infinities and infinities != chunk.lower().count("inf")
        if not (may_vanish or overflows):
            return values
    return np.array([number(word, log=log) for word in chunk.split()])


def spelled(values: ArrayLike, line_lengths: ArrayLike) -> Iterator[bytes]:
    """Lines of these many numbers, each in the fewest digits that read back as the same double."""
    doubles, lengths = np.asarray(values, np.float64), np.asarray(line_lengths, np.int64)
    ends_line = np.zeros(len(doubles), bool)
    ends_line[np.cumsum(lengths[lengths > 0]) - 1] = True
    for start in range(0, len(doubles), CHUNK):
        words = map(repr, doubles[start : start + CHUNK].tolist())
        gaps = np.where(ends_line[start : start + CHUNK], "\n", " ").tolist()
        yield "".join(map(operator.add, words, gaps)).replace(".0 ", " ").replace(".0\n", "\n").encode()
