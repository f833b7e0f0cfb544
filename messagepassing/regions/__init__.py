"""Region graphs with counting numbers, and the convex combinations of forests that reweight them."""

from messagepassing.regions.constructions import bethe, cluster_graph, convex, from_regions, kikuchi, repair
from messagepassing.regions.forests import Forests, greedy_cover
from messagepassing.regions.specs import RegionSpec, region_graph
from messagepassing.regions.structure import RegionGraph, faults
