"""Text in and out of files: compression, size limits and atomic writes."""

import bz2
import gzip
import io
import lzma
import os
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from messagepassing.errors import InputError

PathLike = str | os.PathLike[str]

MAX_TEXT = 4 * 10**9  # characters in a plain file
MAX_EXPANDED = 500 * 10**6  # characters that a compressed file may expand to
COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
BLOCK = 2**20


def line_at(text: str, offset: int) -> str:
    return f"line {text.count(chr(10), 0, offset) + 1}"


def read_text(path: PathLike) -> str:
    """The file's text, expanded if its name says so, with every line end as a newline."""
    opener = COMPRESSIONS.get(Path(path).suffix.lower(), open)
    limit, blocks = MAX_TEXT if opener is open else MAX_EXPANDED, []
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as stream:
            for block in iter(partial(stream.read, min(BLOCK, limit)), ""):
                if "\0" in block:
                    raise InputError("it is not UTF-8 text (a compressed file must end in .gz, .xz or .bz2)")
                blocks.append(block)
                if (len(blocks) - 1) * len(blocks[0]) + len(block) > limit:
                    kind = "a file" if opener is open else "a compressed file; expand it first"
                    raise InputError(f"it holds more than {limit / 1e6:,g} MB of text, the limit for {kind}")
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"cannot read it: {getattr(error, 'strerror', None) or error}") from None
    return "".join(blocks)


def write_compressed(path: PathLike, pieces: Iterable[bytes]) -> None:
    """Write atomically, and compressed if the name says so."""
    opener = COMPRESSIONS.get(Path(path).suffix.lower())
    if opener is None:
        write_atomically(path, pieces)
        return
    buffer = io.BytesIO()
    with opener(buffer, "wb") as stream:
        stream.writelines(pieces)
    write_atomically(path, buffer.getvalue())


def require_writable(path: PathLike) -> None:
    """Refuse now, rather than after a long run, a path that `write_atomically` could not write."""
    if os.path.isdir(path):
        raise InputError(f"{path}: cannot write it: it is a folder")
    if not _is_stream(path):
        with _scratch_file(path) as scratch:
            scratch.touch(exist_ok=False)


def require_distinct(inputs: Iterable[object], outputs: Iterable[PathLike | None]) -> None:
    """Refuse an output that would replace an input or another output. Inputs need not be paths."""
    taken = {Path(path).resolve() for path in inputs if isinstance(path, str | os.PathLike)}
    for path in filter(None, outputs):
        if Path(path).resolve() in taken:
            raise InputError(f"{path}: this command already uses that file; choose another to write to")
        taken.add(Path(path).resolve())


def write_atomically(path: PathLike, content: bytes | str | Iterable[bytes]) -> None:
    """Leave either the whole new file or the old one. A pipe or a device is written in place."""
    encoded = content.encode() if isinstance(content, str) else content
    pieces = [encoded] if isinstance(encoded, bytes) else encoded
    with _scratch_file(path) as scratch:
        if _is_stream(path):
            with open(path, "wb") as stream:
                stream.writelines(pieces)
            return
        with open(scratch, "xb") as stream:
            if os.path.exists(path):
                scratch.chmod(stat.S_IMODE(os.stat(path).st_mode))
            stream.writelines(pieces)
            stream.flush()
            os.fsync(stream.fileno())
        scratch.replace(os.path.realpath(path))


def _is_stream(path: PathLike) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def _scratch_file(path: PathLike) -> Iterator[Path]:
    """An unused name beside the path's target, which is removed afterwards."""
    scratch = Path(os.path.realpath(path)).parent / f".{os.urandom(8).hex()}.part"
    try:
        yield scratch
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from None
    finally:
        if os.path.exists(scratch):
            scratch.unlink()
