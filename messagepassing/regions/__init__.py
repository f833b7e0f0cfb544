"""Region graphs with counting numbers, and the convex combinations of forests that reweight them."""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "Forests": "forests",
        "RegionGraph": "structure",
        "RegionSpec": "specs",
        "bethe": "constructions",
        "checked_forests": "forests",
        "cluster_graph": "constructions",
        "convex": "constructions",
        "faults": "validity",
        "from_regions": "constructions",
        "greedy_cover": "forests",
        "heaviest_forest": "forests",
        "junction_tree": "constructions",
        "kikuchi": "constructions",
        "region_graph": "specs",
        "repair": "constructions",
        "short_loops": "constructions",
    },
)
