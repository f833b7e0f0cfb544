"""Evidence and queries, from Python values or from files, by label or by index."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from messagepassing.arrays import Ints
from messagepassing.errors import InputError, blaming, quoted
from messagepassing.formats.files import PathLike, read_text
from messagepassing.formats.numbers import without_comments
from messagepassing.labels import Index, is_integer
from messagepassing.model import Evidence, Model, Query

_INDEX = re.compile(r"[0-9]{1,18}")
_index = lru_cache(maxsize=2**14)(Index)  # finding one is several times quicker than making it


class _Word(NamedTuple):
    text: str
    line: int

    @property
    def key(self) -> Index | str:
        """Digits are an index, as in the UAI layouts, even if the model has names made of digits."""
        return Index(self.text) if _INDEX.fullmatch(self.text) else self.text


def as_evidence(
    model: Model, evidence: Evidence | Iterable[tuple[int, int]] | PathLike | None, what: str = "the evidence"
) -> dict[int, int]:
    """Variable → state, in ascending order. Both are an `Index`, so resolving them again changes nothing.

    A mapping holds labels or indices. Pairs, such as a result's `evidence`, hold indices.
    """
    if isinstance(evidence, Mapping) and evidence and (plain := _plain_indices(model, evidence)):
        variables, states = (map(_index, indices.tolist()) for indices in plain)  # there may be a million
        return dict(zip(variables, states, strict=True))
    observed: dict[int, int] = {}
    if isinstance(evidence, str | os.PathLike):
        with blaming(evidence):
            observed = _parse_evidence(model, read_text(evidence))
    elif evidence is not None:
        given = evidence.items() if isinstance(evidence, Mapping) else _index_pairs(evidence)
        with blaming(what):
            for variable, state in given:
                _observe(model, observed, variable, state)
    return dict(sorted(observed.items()))


def listed_evidence(states: Iterable[Any]) -> Evidence:
    """A state for each variable, or None, as a mapping in which its whole numbers remain indices."""
    evidence = {}
    for variable, state in enumerate(states):
        is_whole = is_integer(type(state)) or (isinstance(state, float | np.floating) and state.is_integer())
        if state is not None:
            evidence[Index(variable)] = Index(state) if is_whole else state
    return evidence


def as_query(model: Model, query: Query | PathLike | None) -> tuple[int, ...]:
    """The query's variables in ascending order, each an `Index`."""
    return tuple(sorted(listed_query(model, query)))


def listed_query(model: Model, query: Query | PathLike | None) -> list[int]:
    """The query's variables in the order given. A range or an array of integers holds indices."""
    if isinstance(query, str | os.PathLike):
        with blaming(query):
            return _parse_query(model, read_text(query))
    if query is not None and not isinstance(query, Iterable):
        raise InputError(f"a query must list variables, or be a file's path, not {query!r:.60}")
    if isinstance(query, range) or (isinstance(query, np.ndarray) and is_integer(query.dtype.type)):
        query = map(Index, np.ravel(query))
    keys = [] if query is None else list(query)
    if any(isinstance(key, bool | np.bool_) for key in keys):
        raise InputError("a query lists variables, not a flag for each; use numpy.flatnonzero")
    variables = [model.variable_index(key) for key in keys]
    model.queried(variables)  # refuses a repeat
    return variables


def _observe(model: Model, observed: dict[int, int], key: object, value: object) -> None:
    """Add one observation. Beside a variable's index, 0 and 1 are indices too, not False and True."""
    variable = model.variable_index(key)
    by_index = isinstance(key, Index) or model.variable_labels.named(str(key)) is None
    if by_index and str(value) in ("0", "1") and model.state_labels(variable).are_truths:
        value = Index(str(value))
    state = model.state_index(variable, value)
    if observed.setdefault(variable, state) != state:
        raise InputError(f"variable {model.variable_name(variable)} is observed in two states")


def _plain_indices(model: Model, evidence: Evidence) -> tuple[Ints, Ints] | None:
    """The variables, ascending, and their states, if all are valid and none can have a second meaning."""
    keys: Iterable[Any] = evidence
    key_kinds, state_kinds = set(map(type, evidence)), set(map(type, evidence.values()))
    if key_kinds == {str} and not model.variable_labels.are_truths:
        keys = map(model.variable_labels.named, evidence)
    elif key_kinds != {Index} and (model.variable_names or not all(map(is_integer, key_kinds))):
        return None
    are_numbers = all(map(is_integer, state_kinds - {bool, np.bool_}))
    if state_kinds != {Index} and (model.state_names or not are_numbers):
        return None
    try:
        variables, states = np.fromiter(keys, np.int64), np.fromiter(evidence.values(), np.int64)
    except (OverflowError, TypeError):
        return None
    order = np.argsort(variables, kind="stable")
    variables, states = variables[order], states[order]
    if variables.min() < 0 or variables.max() >= model.layout.variable_count or not np.diff(variables).all():
        return None
    return (variables, states) if ((states >= 0) & (states < model.cardinalities[variables])).all() else None


def _index_pairs(evidence: Any) -> list[tuple[Index, Index]]:
    with suppress(TypeError, ValueError):
        pairs = list(evidence)
        if all(is_integer(type(variable)) and is_integer(type(state)) for variable, state in pairs):
            return [(Index(variable), Index(state)) for variable, state in pairs]
    forms = "map variables to states, list pairs of indices, or be a file's path"
    raise InputError(f"evidence must {forms}, not {evidence!r:.60}")


def _lines(model: Model, text: str) -> Iterable[tuple[int, str]]:
    """Numbered lines without comments. In a model with names, c may be a variable."""
    plain = re.sub(r"(?m)^[ \t]*#.*", "", text) if model.variable_names else without_comments(text)
    return ((number, line) for number, line in enumerate(plain.split("\n"), 1) if line.strip())


def _words(model: Model, text: str) -> list[_Word]:
    return [_Word(word, number) for number, line in _lines(model, text) for word in line.split()]


def _parse_evidence(model: Model, text: str) -> dict[int, int]:
    words = _words(model, text)
    if not words:
        raise InputError("line 1: the file is empty; to say that nothing is observed, write 0")
    observed: dict[int, int] = {}
    if isinstance(words[0].key, str) or (len(words) > 1 and words[1].text.startswith("=")):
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
    first, rest = words[0], words[1:]
    if int(first.text) > 1 and _sample_count(words) == first.key:
        raise InputError(f"line {first.line}: it holds {first.text} samples; put each in a file of its own")
    if len(rest) == 2 * int(first.text):
        return rest
    if first.key == 1 and len(rest) % 2 and rest[0].key == len(rest) // 2:
        return rest[1:]
    raise InputError(
        f"line {first.line}: it starts with {first.text} and {len(rest)} tokens follow, which fits neither "
        "layout: 'n' and n pairs of variable and state, or the same after a sample count of 1"
    )


def _sample_count(words: list[_Word]) -> int | None:
    """How many lists `n var state …` follow the first word, if that is all and each starts a line."""
    position = 1
    count = 0
    while position < len(words):
        pairs = words[position].key
        if isinstance(pairs, str) or words[position].line == words[position - 1].line:
            return None
        position += 1 + 2 * pairs
        count += 1
    return count if position == len(words) else None


def _parse_query(model: Model, text: str) -> list[int]:
    words = _words(model, text)
    if not words:
        raise InputError("line 1: the file is empty; a query starts with its number of variables")
    if isinstance(words[0].key, int):
        count = words.pop(0)
        if count.key != len(words):
            raise InputError(f"line {count.line}: it announces {count.text} variables and lists {len(words)}")
    listed: dict[int, None] = {}  # an ordered set
    for word in words:
        with blaming(f"line {word.line}"):
            variable = model.variable_index(word.key)
            if variable in listed:
                raise InputError(f"the query lists variable {model.variable_name(variable)} twice")
            listed[variable] = None
    return list(listed)
