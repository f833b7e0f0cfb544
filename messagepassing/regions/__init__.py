"""Region graphs with counting numbers, and the convex combinations of forests that reweight them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "constructions": ["bethe", "cluster_graph", "convex", "from_regions", "kikuchi", "repair"],
        "forests": ["Forests", "greedy_cover"],
        "specs": ["RegionSpec", "region_graph"],
        "structure": ["RegionGraph", "faults"],
    },
)
