"""Independent routes to the same answer, held against each other."""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "Crosscheck": "running",
        "certify_fixed_point": "fixed_points",
        "crosscheck": "running",
        "membership": "realisability",
    },
)
