"""The commands that prove nothing, and so live in `messagepassing`."""

from messagepassing import convert, infer, sample

__all__ = ["convert", "infer", "sample"]
