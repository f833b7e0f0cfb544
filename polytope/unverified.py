"""The commands that prove nothing, and so live in `messagepassing`."""

from messagepassing import convert, infer

__all__ = ["convert", "infer"]
