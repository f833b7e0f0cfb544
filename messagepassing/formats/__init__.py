"""Readers and writers, as `docs/formats.md` describes them. They need only NumPy."""

from messagepassing.formats.files import PathLike, require_distinct, require_writable, write_atomically
from messagepassing.formats.models import as_model, convert, read, write
from messagepassing.formats.observations import as_evidence, as_query, listed_evidence, listed_query
from messagepassing.formats.results import read_result, write_result
from messagepassing.labels import Index
