from .constructions import (
    bethe as bethe,
    cluster_graph as cluster_graph,
    convex as convex,
    from_regions as from_regions,
    kikuchi as kikuchi,
    repair as repair,
)
from .forests import Forests as Forests, greedy_cover as greedy_cover
from .specs import RegionSpec as RegionSpec, region_graph as region_graph
from .structure import RegionGraph as RegionGraph, faults as faults
