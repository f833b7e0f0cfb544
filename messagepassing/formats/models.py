"""Models to and from files, in the format that the file's name or the caller gives."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from messagepassing.errors import InputError
from messagepassing.formats import maxcut, uai
from messagepassing.formats.files import COMPRESSIONS, PathLike, blaming, read_text
from messagepassing.model import Model

FORMATS: dict[str, Callable[[str, str], Model]] = {
    "uai": uai.parse,
    "lg": partial(uai.parse, log=True),
    "mc": maxcut.parse,
}
_ALIASES = {"maxcut": "mc", "max-cut": "mc", "libdai": "fg"}


def read(path: PathLike, format: str | None = None) -> Model:
    """Read a model, which may be compressed. `format` overrides the file's suffix."""
    with blaming(path):
        text = read_text(path)
        return FORMATS[_format_of(path, format)](text, str(path))


def as_model(model: Model | PathLike) -> Model:
    if isinstance(model, Model):
        return model
    if isinstance(model, str | os.PathLike):
        return read(model)
    raise InputError(f"a model must be a Model or a file's path, not a {type(model).__name__}")


def _format_of(path: PathLike, format: str | None) -> str:
    suffixes = [suffix.lower() for suffix in Path(path).suffixes if suffix.lower() not in COMPRESSIONS]
    name = (format or "".join(suffixes[-1:])).lower().removeprefix(".")
    name = _ALIASES.get(name, name)
    if name not in FORMATS:
        cause = f"there is no format {format!r}" if format else "its name does not tell its format"
        raise InputError(f"{cause}: give --format as one of {', '.join(FORMATS)}")
    return name
