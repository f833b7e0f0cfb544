"""A text of whitespace-separated numbers, converted in bulk and then consumed in order."""

import math
import operator
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from messagepassing.arrays import Floats, Ints
from messagepassing.errors import InputError, quoted
from messagepassing.formats.files import line_at
from messagepassing.validation import MAX_ENTRIES, MAX_LOG_MAGNITUDE, first_where

CHUNK = 2**16  # characters converted at once
NUMBER = re.compile(r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?", re.ASCII)
_INFINITY = re.compile(r"[-+]?inf(?:inity)?", re.ASCII | re.IGNORECASE)
_COMMENT = re.compile(r"^[ \t]*c(?!\S).*|#.*", re.MULTILINE | re.IGNORECASE)
_WORD = re.compile(r"\S+")
_SPACE = re.compile(r"\s")
_NOT_ZERO = re.compile(r"[-+0.]*+[1-9]")
_LONG_EXPONENT = re.compile(r"-\d\d\d")


def without_comments(text: str) -> str:
    """Empty each line that starts with the word c, and drop what follows a #."""
    end = text.find("\n", max(text.rfind(mark) for mark in "cC#") + 1)  # most files have none past the top
    end = len(text) if end < 0 else end
    head, count = _COMMENT.subn("", text[:end])
    return head + text[end:] if count else text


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
        self.log = log
        self.position = 0
        self._first_words: list[int] = []
        self._offsets: list[int] = []
        values = np.empty(len(text) // 2 + 1)  # pages that stay untouched cost nothing
        count = 0
        while start < len(text):
            space = _SPACE.search(text, start + CHUNK)
            end = space.start() if space else len(text)
            converted = _convert(text[start:end], log)
            self._first_words.append(count)
            self._offsets.append(start)
            values[count : count + len(converted)] = converted
            count += len(converted)
            start = end
        self.values = values[:count]

    @property
    def left(self) -> int:
        return len(self.values) - self.position

    def word(self, index: int) -> str:
        return self._match(index).group()

    def words(self) -> list[str]:
        return self._text[self._offsets[0] :].split() if self._offsets else []

    def line(self, index: int) -> str:
        """The line of a word, or of the last one if there are fewer."""
        offset = self._match(index).start() if index < len(self.values) else len(self._text.rstrip())
        return line_at(self._text, offset)

    def error(self, index: int, cause: str) -> InputError:
        return InputError(f"{self.line(index)}: {cause}")

    def count(self, what: str, limit: int = MAX_ENTRIES) -> int:
        """The next word, as a whole number from 0 to `limit`."""
        value = self.values[self.skip(1, what)]
        if not (0 <= value <= limit and value.is_integer()):
            raise self._not_whole(self.position - 1, what, 0, limit)
        return int(value)

    def skip(self, count: int, what: str) -> int:
        """Pass over `count` words, and give the index of the first."""
        if count > self.left:
            short = f": it needs {count:,} numbers and has {self.left:,}" if self.left > 0 else ""
            raise self.error(len(self.values), f"the file ends {'in' if short else 'before'} {what}{short}")
        self.position += count
        return self.position - count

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

    def no_entry(self, index: int, what: str) -> InputError:
        return self.error(index, f"{what}: {why_no_entry(self.word(index), log=self.log)}")

    def _match(self, index: int) -> re.Match[str]:
        chunk = bisect_right(self._first_words, index) - 1
        words = _WORD.finditer(self._text, self._offsets[chunk])
        return next(islice(words, index - self._first_words[chunk], None))


def _convert(chunk: str, log: bool) -> Floats:
    """`number` of each word. NumPy rounds correctly, but lets a number overflow or vanish in silence."""
    if chunk.isspace():
        return np.zeros(0)
    try:
        values = np.loadtxt([chunk.replace("\n", " ")], comments=None, ndmin=1)
    except ValueError:
        return np.array([number(word, log=log) for word in chunk.split()])
    may_vanish = not log and not values.all() and (_LONG_EXPONENT.search(chunk) or "0" * 200 in chunk)
    infinite = np.isinf(values)
    if may_vanish or (infinite.any() and infinite.sum() != chunk.lower().count("inf")):
        words = chunk.split()
        suspects = np.flatnonzero(infinite | (values == 0)).tolist()
        exact = {word: number(word, log=log) for word in {words[index] for index in suspects}}
        values[suspects] = [exact[words[index]] for index in suspects]
    return values


def spelled(values: ArrayLike, line_lengths: ArrayLike, blank_after: ArrayLike = ()) -> Iterator[bytes]:
    """Lines of these many numbers, each in the fewest digits that read back as the same double."""
    doubles, lengths = np.asarray(values, np.float64), np.asarray(line_lengths, np.int64)
    newlines = np.zeros(len(doubles), np.int8)
    newlines[np.cumsum(lengths[lengths > 0]) - 1] = 1
    newlines[np.asarray(blank_after, np.int64)] = 2
    for start in range(0, len(doubles), CHUNK):
        words = map(repr, doubles[start : start + CHUNK].tolist())
        gaps = np.array([" ", "\n", "\n\n"], object)[newlines[start : start + CHUNK]].tolist()
        yield "".join(map(operator.add, words, gaps)).replace(".0 ", " ").replace(".0\n", "\n").encode()
