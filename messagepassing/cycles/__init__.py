"""Cycle inequalities: the graph that they live on, and the searches for violated ones."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "inequalities": ["Cycles", "Network"],
        "projection": ["ProjectionGraph"],
        "separation": ["frustrated_cycles", "nearby_cycles", "violated_cycles"],
    },
)
