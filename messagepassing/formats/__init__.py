"""Readers and writers, as `docs/formats.md` describes them. They need only NumPy."""

from messagepassing.formats.files import PathLike, require_distinct, require_writable, write_atomically
from messagepassing.formats.models import FORMATS, Conversion, as_model, convert, read, write
from messagepassing.formats.observations import as_evidence, as_query, listed_evidence, listed_query
from messagepassing.formats.results import Answer, read_result, write_result
from messagepassing.labels import Index

__all__ = [
    "FORMATS",
    "Answer",
    "Conversion",
    "Index",
    "PathLike",
    "as_evidence",
    "as_model",
    "as_query",
    "convert",
    "listed_evidence",
    "listed_query",
    "read",
    "read_result",
    "require_distinct",
    "require_writable",
    "write",
    "write_atomically",
    "write_result",
]
