"""Cycle inequalities: the graph that they live on, and the searches for violated ones."""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "Cycles": "inequalities",
        "Network": "inequalities",
        "ProjectionGraph": "projection",
        "frustrated_cycles": "separation",
        "nearby_cycles": "separation",
        "violated_cycles": "separation",
    },
)
