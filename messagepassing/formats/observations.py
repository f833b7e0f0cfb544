"""Evidence and queries, from Python values or from files, by index or by name."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from messagepassing.errors import InputError, blaming, notices, quoted
from messagepassing.formats.files import PathLike, read_text
from messagepassing.formats.numbers import without_comments
from messagepassing.model import Evidence, Model, Query

_INDEX = re.compile(r"[0-9]{1,18}")


class _Word(NamedTuple):
    text: str
    line: int

    @property
    def key(self) -> int | str:
        """Digits are an index, as in the UAI layouts, even if the model has names made of digits."""
        return int(self.text) if _INDEX.fullmatch(self.text) else self.text


def as_evidence(
    model: Model, evidence: Evidence | PathLike | None, what: str = "the evidence"
) -> dict[int, int]:
    """Variable index → state index, in ascending order, and checked against the model."""
    if isinstance(evidence, str | os.PathLike):
        with blaming(evidence):
            text = read_text(evidence)
            if not text.strip():
                notices.warning("%s: the file is empty, so nothing is observed", evidence)
            return dict(sorted(_parse_evidence(model, text).items()))
    if evidence is not None and not isinstance(evidence, Mapping):
        raise InputError(f"evidence must map variables to states, or be a file's path, not {evidence!r:.60}")
    with blaming(what):
        states = model.observed_states(evidence)
    variables = (states >= 0).nonzero()[0]
    return dict(zip(variables.tolist(), states[variables].tolist(), strict=True))


def as_query(model: Model, query: Query | PathLike | None) -> tuple[int, ...]:
    """Variable indices in ascending order, checked against the model."""
    if isinstance(query, str | os.PathLike):
        with blaming(query):
            return _parse_query(model, read_text(query))
    if query is not None and not isinstance(query, Iterable):
        raise InputError(f"a query must list variables, or be a file's path, not {query!r:.60}")
    return tuple(model.queried(() if query is None else query).nonzero()[0].tolist())


def _observe(model: Model, observed: dict[int, int], key: int | str, value: int | str) -> None:
    variable = model.variable_index(key)
    state = model.state_index(variable, value)
    if observed.setdefault(variable, state) != state:
        raise InputError(f"variable {model.variable_name(variable)} is observed in two states")


def _lines(model: Model, text: str) -> Iterable[tuple[int, str]]:
    """Numbered lines without comments. In a model with names, c may be a variable."""
    plain = re.sub(r"(?m)^[ \t]*#.*", "", text) if model.variable_names else without_comments(text)
    return ((number, line) for number, line in enumerate(plain.split("\n"), 1) if line.strip())


def _words(model: Model, text: str) -> list[_Word]:
    return [_Word(word, number) for number, line in _lines(model, text) for word in line.split()]


def _parse_evidence(model: Model, text: str) -> dict[int, int]:
    words, observed = _words(model, text), dict[int, int]()
    if words and (isinstance(words[0].key, str) or any(word.text.startswith("=") for word in words[1:2])):
        for number, line in _lines(model, text):
            with blaming(f"line {number}"):
                name, equals, value = line.partition("=")
                if not equals:
                    raise InputError(f"expected a count or NAME=STATE, not {quoted(line.strip())}")
                _observe(model, observed, name.strip(), value.strip())
        return observed
    pairs = _pairs(words)
    for variable, state in zip(pairs[::2], pairs[1::2], strict=True):
        with blaming(f"line {state.line}"):
            is_named = isinstance(variable.key, str)
            _observe(model, observed, variable.key, state.text if is_named else state.key)
    return observed


def _pairs(words: list[_Word]) -> list[_Word]:
    """The words after the count, in the layout `n var state …` or the older `1 n var state …`."""
    if not words:
        return []
    first, rest = words[0], words[1:]
    if len(rest) == 2 * int(first.text):
        return rest
    if first.key == 1 and len(rest) % 2 and rest[0].key == len(rest) // 2:
        return rest[1:]
    raise InputError(
        f"line {first.line}: it starts with {first.text} and {len(rest)} tokens follow, which fits neither "
        "layout: 'n' and n pairs of variable and state, or the same after a sample count of 1"
    )


def _parse_query(model: Model, text: str) -> tuple[int, ...]:
    words, queried = _words(model, text), set[int]()
    if not words:
        raise InputError("line 1: the file is empty; a query starts with its number of variables")
    if isinstance(words[0].key, int):
        count = words.pop(0)
        if count.key != len(words):
            raise InputError(f"line {count.line}: it announces {count.text} variables and lists {len(words)}")
    for word in words:
        with blaming(f"line {word.line}"):
            variable = model.variable_index(word.key)
            if variable in queried:
                raise InputError(f"the query lists variable {model.variable_name(variable)} twice")
            queried.add(variable)
    return tuple(sorted(queried))
