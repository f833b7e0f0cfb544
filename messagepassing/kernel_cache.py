"""Where compiled kernels are kept: in a folder named after the content of this package.

numba's own cache notices edits to a kernel's file only, so a kernel would outlive a fix to what it calls.
"""

import functools
import hashlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numba
import platformdirs

PACKAGE = Path(__file__).parent
KEY_LENGTH = 20
STALE_SECONDS = 30 * 24 * 3600  # the folders of other versions go once they have been unused for so long


@functools.cache
def cache_folder() -> Path | None:
    """In the first place that can be written, so that a read-only installation has one too."""
    for root in _roots():
        with suppress(OSError):
            folder = root / _content_key()
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()  # which also marks the folder as used
            for other in root.glob("[0-9a-f]" * KEY_LENGTH):
                if other.stat().st_mtime < time.time() - STALE_SECONDS:
                    shutil.rmtree(other, ignore_errors=True)
            return folder
    return None


def _roots() -> Iterator[Path]:
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, "polytope-kernels")
    yield platformdirs.user_cache_path("polytope") / "kernels"
    with suppress(OSError, AttributeError):  # Windows has no getuid
        # Loading a kernel runs its code, so a folder in a shared place must be this user's alone.
        private = Path(tempfile.gettempdir(), f"polytope-kernels-{os.getuid()}")
        private.mkdir(mode=0o700, exist_ok=True)
        status = private.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            yield private


def _content_key() -> str:
    digest = hashlib.sha256(f"{PACKAGE} {sys.version} {numba.__version__}".encode())
    for source in sorted(PACKAGE.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:KEY_LENGTH]
