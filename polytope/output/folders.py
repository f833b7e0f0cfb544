"""Output folders: a distinct name for each input's files, and tables that a spreadsheet reads as data."""

import csv
import hashlib
import io
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from messagepassing import InputError
from messagepassing.formats import require_writable, write_atomically
from polytope.output.serialising import plain

MAX_NAME_BYTES = 160
FORMULA_STARTS = ("=", "+", "-", "@")
NEGATIVE_NUMBER = re.compile(r"-[0-9]*+[.,]?[0-9]*+(?<=[0-9])(?:[eE][-+]?[0-9]+)?")


def one_or_many(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot make this folder: {error.strerror}") from None
    require_writable(path / ".probe")


def distinct_names(inputs: Sequence[Sequence[Path]]) -> list[str]:
    """For each group of files, their names joined by +, with a hash of their paths if that is not enough.

    Names that differ only in letter case count as equal, as they do on some file systems.
    """
    names = ["+".join(path.name for path in paths) for paths in inputs]
    counts = Counter(name.casefold() for name in names)
    for index, (name, paths) in enumerate(zip(names, inputs, strict=True)):
        short = os.fsencode(name)[:MAX_NAME_BYTES].decode(errors="ignore")
        if counts[name.casefold()] > 1 or short != name:
            places = b"\0".join(os.fsencode(os.path.abspath(path)) for path in paths)
            names[index] = f"{short}-{hashlib.sha256(places).hexdigest()[:12]}"
    return names


def write_csv(path: Path, columns: Sequence[str], rows: Sequence[Any]) -> None:
    """A line for each dict or dataclass. A number that is not finite is left out, as it is in JSON."""
    records = (row if isinstance(row, dict) else vars(row) for row in rows)
    lines = ([plain(record[column]) for column in columns] for record in records)
    write_atomically(path, csv_text([columns, *lines]).encode(errors="replace"))


def csv_text(lines: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, line) for line in lines)
    return text.getvalue()


def _inert(value: object) -> object:
    """Text that would run as a formula gets a leading apostrophe. A negative number is no formula."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    is_formula = isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS)
    return f"'{value}" if is_formula and not NEGATIVE_NUMBER.fullmatch(str(value)) else value
