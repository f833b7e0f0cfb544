"""What users are told about their input: the one exception that blames it, and notices."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

MAX_CAUSE = 300  # characters of a message, which may quote a file
MAX_QUOTED = 40  # characters of one word

notices = logging.getLogger("messagepassing")


class InputError(ValueError):
    """Bad input. The message is one line that names the place and the cause."""


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Put a place, such as a file's name, before the message of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {printable(str(error)[:MAX_CAUSE])}") from None


def quoted(word: str) -> str:
    """A word from a file, made short and printable for a one-line message."""
    return repr(word if len(word) <= MAX_QUOTED else word[: MAX_QUOTED - 3] + "…")


def shown(value: object) -> str:
    """A caller's Python value, made short for a one-line message."""
    return " ".join(repr(value).split())[:MAX_QUOTED]


def printable(text: str) -> str:
    """The text with ? for each character that could act as a terminal code."""
    return "".join(character if character.isprintable() else "?" for character in text)
