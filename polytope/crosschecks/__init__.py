"""Independent routes to the same answer, held against each other."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "fixed_points": ["certify_fixed_point"],
        "realisability": ["membership"],
        "pairs": ["Crosscheck", "crosscheck"],
    },
)
