"""The commands that prove nothing, and so live in `messagepassing`."""

from messagepassing.formats import convert
from messagepassing.methods import infer

__all__ = ["convert", "infer"]
