"""What was proved, in words and in decimals that are rounded outward so that they still hold."""

from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, ROUND_FLOOR, Context, Decimal

QUANTITIES = {"map": "MAP value", "pr": "ln Z", "mar": "ln Z", "mmap": "marginal MAP value"}


def rounded(value: float | Decimal, side: int, digits: int = 12) -> str:
    """A bound in decimals, rounded up (side +1) or down (−1) so that it still holds."""
    context = Context(digits, ROUND_CEILING if side > 0 else ROUND_FLOOR, MIN_EMIN, MAX_EMAX, traps=[])
    exact = value if isinstance(value, Decimal) else Decimal.from_float(float(value))
    if not exact.is_finite():
        return str(float(exact))
    decimal = context.normalize(exact or Decimal(0))  # −0 is shown as 0
    return f"{decimal:f}" if -5 < decimal.adjusted() < digits else f"{decimal:e}"


def interval(lower: float | Decimal, upper: float | Decimal, digits: int = 12) -> str:
    return f"[{rounded(lower, -1, digits)}, {rounded(upper, +1, digits)}]"


def infeasibility(has_evidence: bool) -> str:
    return f"every assignment{' that fits the evidence' if has_evidence else ''} has weight zero"
