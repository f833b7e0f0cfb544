"""Provers for ln Z and marginals: exact where that is in reach, and bounds that tighten where it is not."""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__, {"exact_sum": "exact", "prove_sum": "proving", "warm_up": "proving"}
)
