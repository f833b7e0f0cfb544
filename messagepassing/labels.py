"""Which variable or state a user's value means."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from decimal import Decimal
from numbers import Integral

from messagepassing.errors import InputError

LISTED_NAMES = 8  # in a message
_DIGITS = re.compile(r"[0-9]{1,18}")
_NUMBER = re.compile(r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d{1,3})?", re.ASCII | re.IGNORECASE)
_TRUTHS = {"false": Decimal(0), "true": Decimal(1)}


class Index(int):
    """A position counted from 0, which is never taken for a label.

    Resolved evidence and queries are made of these, so they keep their meaning in any container.
    """

    __slots__ = ()


def is_integer(kind: type) -> bool:
    return issubclass(kind, Integral) and kind is not bool


class Labels:
    """The names of a model's variables, or of one variable's states. There may be none."""

    def __init__(self, names: Sequence[str], count: int) -> None:
        self.names = names
        self.count = count
        self._by_name = _positions(names)
        self._by_folded_name = _positions([name.casefold() for name in names])
        self._by_value = _positions([_value(name) for name in names])
        self.are_truths = self._by_folded_name.keys() == _TRUTHS.keys()
        numbers = ((k, Decimal(name)) for k, name in enumerate(names) if _NUMBER.fullmatch(name))
        self._are_shifted = any(number != k for k, number in numbers)

    @property
    def known(self) -> str:
        """The first names, or the range of indices, for a message."""
        known = ", ".join(self.names[:LISTED_NAMES]) + (", …" if len(self.names) > LISTED_NAMES else "")
        return known or (f"0 to {self.count - 1}" if self.count else "none")

    def named(self, word: str) -> int | None:
        """The name as written or, where that is unambiguous, in any letter case."""
        return self._by_name.get(word, self._by_folded_name.get(word.casefold()))

    def find(self, key: object, owner: str, kind: str) -> Index:
        """The label that `key` spells or equals, or else its index.

        An integer that could be either is refused. So is one that is no label, where the labels
        are numbers other than their own indices. '@2' and `Index(2)` can only be indices.
        """
        word = str(key)
        label = None if isinstance(key, Index) else self.label(word)
        digits = word.removeprefix("@")
        index = int(digits) if _DIGITS.fullmatch(digits) and int(digits) < self.count else None
        hint = f"give '@{digits}' for the {kind} at that index"
        if label is not None:
            could_be_index = is_integer(type(key)) or self.are_truths
            if could_be_index and index not in (None, label):
                choice = f"give {self.names[label]!r} for the label, or {hint}, {self.names[int(digits)]!r}"
                raise InputError(f"{owner}: {word} could be a label or an index; {choice}")
            return Index(label)
        is_explicit = isinstance(key, Index) or word != digits
        if index is not None and (is_explicit or not self._are_shifted):
            return Index(index)
        cause = f"{owner} has no {kind} {word} (it has {self.known})"
        raise InputError(cause if index is None else f"{cause}; {hint}")

    def label(self, word: str) -> int | None:
        """The label that the word spells or equals. Only where there are no names is that an index."""
        label, value = self.named(word), _value(word)
        if label is not None or value is None:
            return label
        if self.names:
            return self._by_value.get(value)
        return int(value) if 0 <= value < self.count and value == int(value) else None


def _value(word: str) -> Decimal | None:
    """2, 2.0 and 2e0 are one value. As in Python, True is 1 and False is 0."""
    return Decimal(word) if _NUMBER.fullmatch(word) else _TRUTHS.get(word.casefold())


def _positions(keys: Sequence[Hashable]) -> dict[Hashable, int]:
    """The position of each key that occurs once."""
    counts = Counter(keys)
    return {key: position for position, key in enumerate(keys) if counts[key] == 1}
