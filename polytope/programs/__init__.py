"""Explicit convex programs over a model's polytopes. Nothing imports cvxpy until it is used."""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "Consistency": "consistency",
    },
)
