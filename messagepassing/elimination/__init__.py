"""Elimination orders, junction trees, and exact inference in unverified floating point."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "bucket_elimination": ["eliminate", "exact", "warm_up"],
        "junction_trees": ["BucketTree", "JunctionTree", "bucket_tree", "junction_tree"],
        "orders": ["Order", "elimination_order", "measure_order"],
    },
)
