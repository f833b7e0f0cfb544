"""Text in and out of files: compression, size limits and atomic writes."""

import bz2
import gzip
import lzma
import os
import re
import shutil
import sys
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from messagepassing.errors import InputError

PathLike = str | os.PathLike[str]
Place = re.Match[str] | int  # a piece of a file's text, or the number of a line

MAX_TEXT = 4 * 10**9  # characters in a plain file
MAX_EXPANDED = 500 * 10**6  # characters that a compressed file may expand to
COMPRESSIONS = {".gz": gzip, ".xz": lzma, ".bz2": bz2}
BLOCK = 2**20
MAX_LINKS = 40  # in a row, as Linux allows


def line_at(text: str, offset: int) -> str:
    return f"line {text.count(chr(10), 0, offset) + 1}"


def error_at(place: Place, cause: str) -> InputError:
    line = f"line {place}" if isinstance(place, int) else line_at(place.string, place.start())
    return InputError(f"{line}: {cause}")


def read_text(path: PathLike) -> str:
    """The file's text, expanded if its name says so, with every line end as a newline."""
    blocks = []
    for block in _blocks(path, mode="rt", encoding="utf-8-sig", errors="replace"):
        if "\0" in block:
            raise InputError("it is not UTF-8 text (a compressed file must end in .gz, .xz or .bz2)")
        blocks.append(block)
    return "".join(blocks)


def read_bytes(path: PathLike) -> bytes:
    """The file's bytes, expanded if its name says so."""
    return b"".join(_blocks(path, mode="rb"))


def _blocks(path: PathLike, **opening: Any) -> Iterator[Any]:
    compression = COMPRESSIONS.get(Path(path).suffix.lower())
    opener = compression.open if compression else open
    limit, size = MAX_EXPANDED if compression else MAX_TEXT, 0
    try:
        with opener(path, **opening) as stream:
            while block := stream.read(BLOCK):
                yield block
                size += len(block)
                if size > limit:
                    kind = "a compressed file; expand it first" if compression else "a file"
                    raise InputError(f"it holds more than {limit / 1e6:,g} MB of text, the limit for {kind}")
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"cannot read it: {getattr(error, 'strerror', None) or error}") from None


def write_compressed(path: PathLike, pieces: Iterable[bytes]) -> None:
    """Write atomically, and compressed if the name says so."""
    compression = COMPRESSIONS.get(Path(path).suffix.lower())
    write_atomically(path, compression.compress(b"".join(pieces)) if compression else pieces)


def require_writable(path: PathLike) -> None:
    """Refuse now, rather than after a long run, a path that `write_atomically` could not write."""
    if os.path.isdir(path):
        raise InputError(f"{path}: cannot write it: it is a folder")
    with _scratch_file(path) as scratch:
        if (descriptor := _descriptor(path)) is not None:
            os.write(descriptor, b"")
        elif not _is_stream(path):
            scratch.touch(exist_ok=False)


def require_distinct(inputs: Iterable[object], outputs: Iterable[PathLike | None]) -> None:
    """Refuse an output that is, by any name, an input or another output. Inputs need not be paths."""
    taken = {_identity(path) for path in inputs if isinstance(path, str | os.PathLike)}
    for path in filter(None, outputs):
        if _identity(path) in taken:
            raise InputError(f"{path}: this command already uses that file; choose another to write to")
        taken.add(_identity(path))


def write_nothing(path: PathLike, reason: str) -> None:
    """Say why there is no file. One that an earlier run left is emptied, or it would pass for this run's."""
    if os.path.isfile(path):
        write_atomically(path, b"")
    warnings.warn(f"{path} was not written: {reason}", stacklevel=3)


def write_atomically(path: PathLike, content: bytes | str | Iterable[bytes]) -> None:
    """Leave either the whole new file or the old one. A pipe, a device or an open descriptor is added to."""
    encoded = content.encode() if isinstance(content, str) else content
    pieces = [encoded] if isinstance(encoded, bytes) else encoded
    with _scratch_file(path) as scratch:
        if is_added_to(path):
            descriptor = _descriptor(path)
            for printed in filter(None, (sys.stdout, sys.stderr)):
                printed.flush()
            with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
                stream.writelines(pieces)
        else:
            with open(scratch, "xb") as stream:
                if os.path.exists(path):
                    shutil.copymode(path, scratch)
                stream.writelines(pieces)
                stream.flush()
                os.fsync(stream.fileno())
            scratch.replace(os.path.realpath(path))


def is_added_to(path: PathLike) -> bool:
    """Whether writing adds to it, as to a pipe, a device or an open descriptor, and does not replace it."""
    return _descriptor(path) is not None or _is_stream(path)


def _identity(path: PathLike) -> object:
    """What all names of one file share, hard links included."""
    if not os.path.exists(path):
        return os.path.normcase(os.path.realpath(path))
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _descriptor(path: PathLike) -> int | None:
    """N, if the path is or links to /dev/fd/N, as /dev/stdout does. The file behind it is the caller's."""
    link = Path(path)
    for _ in range(MAX_LINKS):
        place = Path(os.path.realpath(link.parent), link.name).as_posix()
        if match := re.fullmatch(rf"(?:/dev|/proc/{os.getpid()}(?:/task/\d+)?)/fd/(\d{{1,9}})", place):
            return int(match[1])
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


def _is_stream(path: PathLike) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def _scratch_file(path: PathLike) -> Iterator[Path]:
    """An unused name beside the path's target, which is removed afterwards."""
    scratch = Path(os.path.realpath(path)).parent / f".{os.urandom(8).hex()}.part"
    try:
        yield scratch
    except BrokenPipeError:
        raise  # the reader has left, which is no fault of the input
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from None
    finally:
        if os.path.exists(scratch):
            scratch.unlink()
