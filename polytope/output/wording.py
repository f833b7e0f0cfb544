"""What was proved, in words and in decimals that are rounded outward so that they still hold."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

QUANTITIES = {"map": "MAP value", "pr": "ln Z", "mar": "ln Z", "mmap": "marginal MAP value"}


def rounded(value: float, side: int, digits: int = 12) -> str:
    """A bound in decimals, rounded up (side +1) or down (−1) so that it still holds."""
    if not math.isfinite(value):
        return str(value)
    context = Context(digits, ROUND_CEILING if side > 0 else ROUND_FLOOR)
    decimal = context.create_decimal_from_float(value + 0.0).normalize(context)
    return f"{decimal:f}" if -5 < decimal.adjusted() < digits else f"{decimal:e}"


def interval(lower: float, upper: float, digits: int = 12) -> str:
    return f"[{rounded(lower, -1, digits)}, {rounded(upper, +1, digits)}]"


def infeasibility(has_evidence: bool) -> str:
    return f"every assignment{' that fits the evidence' if has_evidence else ''} has weight zero"
