"""Elimination orders, junction trees, and exact inference in unverified floating point."""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "BucketTree": "trees",
        "JunctionTree": "trees",
        "Order": "orders",
        "bucket_tree": "trees",
        "eliminate": "passes",
        "elimination_order": "orders",
        "exact": "passes",
        "junction_tree": "trees",
        "measure_order": "orders",
        "warm_up": "passes",
    },
)
