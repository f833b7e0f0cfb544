"""Failures that explain themselves, and leave the model on disk."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from messagepassing.errors import InputError
from messagepassing.formats import write, write_atomically
from messagepassing.model import Model

FOLDER_VARIABLE = "POLYTOPE_FAILURES"
SHOWN_ENTRIES = 64  # a model with no more is printed in the message


def failure(
    model: Model, lines: Sequence[str], evidence: Mapping[int, int], query: Sequence[int] | None = None
) -> AssertionError:
    lines = [*lines, *_described(model)]
    try:
        lines.append(f"saved as {_save(model, evidence, query)}")
    except (InputError, OSError) as error:
        lines.append(f"the model could not be saved: {error}")
    return AssertionError("\n  ".join(lines))


@contextlib.contextmanager
def failing_if_malformed(
    model: Model, evidence: Mapping[int, int], query: Sequence[int] | None = None
) -> Iterator[None]:
    """An answer of the wrong shape is a fault of the code under test, like any other."""
    __tracebackhide__ = True
    try:
        yield
    except InputError as error:
        raise failure(model, [f"cannot be checked: {error}"], evidence, query) from None


def _described(model: Model) -> Iterator[str]:
    if len(model.entries) + model.layout.variable_count > SHOWN_ENTRIES:
        yield repr(model)
        return
    yield f"cardinalities {model.cardinalities.tolist()}"
    for factor in range(model.layout.factor_count):
        table = model.layout.table(model.entries, factor).tolist()
        yield f"{'logs' if model.is_log else 'weights'} on {model.layout.scope(factor).tolist()}: {table}"


def _save(model: Model, evidence: Mapping[int, int], query: Sequence[int] | None) -> str:
    """The files are named by their content, so that no failure overwrites another's."""
    folder = Path(os.environ.get(FOLDER_VARIABLE) or _temporary_folder())
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{model.digest[:12]}.{'LG' if model.is_log else 'uai'}"
    write(Model(model.layout, model.entries, model.is_log), path)
    words = [str(path)]
    question = {"evidence": [*evidence.items()] or None, "query": query}
    for option, items in question.items():
        if items is not None:
            companion = path.with_suffix(f".{hash(tuple(items)) % 16**6:06x}.{option}")
            write_atomically(companion, " ".join(map(str, [len(items), *np.ravel(items)])) + "\n")
            words.append(f"--{option} {companion}")
    return " ".join(words)


@functools.cache
def _temporary_folder() -> str:
    return tempfile.mkdtemp(prefix="polytope-failures-")
