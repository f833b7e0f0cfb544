"""Readers and writers, as `docs/formats.md` describes them. They need only NumPy."""

from messagepassing.formats.files import PathLike, require_writable, write_atomically
from messagepassing.formats.models import FORMATS, as_model, read
from messagepassing.formats.observations import as_evidence, as_query

__all__ = [
    "FORMATS",
    "PathLike",
    "as_evidence",
    "as_model",
    "as_query",
    "read",
    "require_writable",
    "write_atomically",
]
