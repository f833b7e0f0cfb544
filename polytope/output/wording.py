"""What was proved, in words and in decimals that are rounded outward so that they still hold."""

import math
from collections.abc import Collection, Iterable
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from itertools import islice

import messagepassing

QUANTITIES = {"map": "MAP value", "pr": "ln Z", "mar": "ln Z", "mmap": "marginal MAP value"}
SHOWN = 20  # variables listed before the rest is left to --json


def rounded(value: float, side: int, digits: int = 12) -> str:
    """A bound in decimals, rounded up (side +1) or down (−1) so that it still holds."""
    if not math.isfinite(value):
        return str(value)
    context = Context(digits, ROUND_CEILING if side > 0 else ROUND_FLOOR)
    decimal = context.create_decimal_from_float(value + 0.0).normalize(context)
    return f"{decimal:f}" if -5 < decimal.adjusted() < digits else f"{decimal:e}"


def interval(lower: float, upper: float, digits: int = 12) -> str:
    return f"[{rounded(lower, -1, digits)}, {rounded(upper, +1, digits)}]"


def listed(words: Iterable[str], count: int) -> str:
    return " ".join(islice(words, SHOWN)) + (f" … ({count:,} in all; see --json)" if count > SHOWN else "")


def states_text(model: "messagepassing.Model", pairs: Collection[tuple[int, int]]) -> str:
    words = (f"{model.variable_name(v)}={model.state_name(v, state)}" for v, state in pairs)
    return listed(words, len(pairs))


def infeasibility(has_evidence: bool) -> str:
    return f"every assignment{' that fits the evidence' if has_evidence else ''} has weight zero"
