from .inequalities import Cycles as Cycles, Network as Network
from .projection import ProjectionGraph as ProjectionGraph
from .separation import (
    frustrated_cycles as frustrated_cycles,
    nearby_cycles as nearby_cycles,
    violated_cycles as violated_cycles,
)
