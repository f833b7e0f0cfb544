"""Region graphs with counting numbers, and the convex combinations of forests that reweight them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "constructions": [
            "bethe",
            "cluster_graph",
            "convex",
            "from_regions",
            "junction_tree",
            "kikuchi",
            "repair",
            "short_loops",
        ],
        "forests": ["Forests", "checked_forests", "greedy_cover"],
        "specs": ["RegionSpec", "region_graph"],
        "structure": ["RegionGraph"],
        "validity": ["faults"],
    },
)
