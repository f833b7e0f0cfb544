"""Cycle inequalities: the graph that they live on, and the searches for violated ones."""

from messagepassing.cycles.inequalities import Cycles, Network
from messagepassing.cycles.projection import ProjectionGraph
from messagepassing.cycles.separation import frustrated_cycles, nearby_cycles, violated_cycles
