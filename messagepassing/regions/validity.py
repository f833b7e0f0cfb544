"""Whether a region graph counts each variable and each factor once."""

from collections.abc import Iterator

import numpy as np

from messagepassing.connectivity import components
from messagepassing.regions.structure import RegionGraph
from messagepassing.scopes import slots_holding

TOLERANCE = 1e-9  # on a sum of counting numbers


def faults(regions: RegionGraph) -> list[str]:
    """A line for each variable and factor at fault; none if the region graph is valid.

    The regions that hold a variable must be connected, and each factor must lie in a region. Unless the
    graph is `reweighted`, the counting numbers must add up to 1 over the regions that hold a variable, and
    over a factor's home with its ancestors.
    """
    return [*_variable_faults(regions), *_factor_faults(regions)]


def _variable_faults(regions: RegionGraph) -> Iterator[str]:
    layout, variables = regions.layout, regions.layout.scope_variables
    below = layout.slots_of(regions.children)
    parents = np.repeat(regions.parents, layout.arities[regions.children])
    above = slots_holding(layout, parents, variables[below])
    _, firsts = np.unique(components(below, above, len(variables)), return_index=True)
    pieces = np.bincount(variables[firsts], minlength=layout.variable_count)
    totals = np.bincount(variables, regions.counting[layout.slot_factors], layout.variable_count)
    miscounted = (np.abs(totals - 1) > TOLERANCE) & (not regions.reweighted)
    for variable in np.flatnonzero(((pieces != 1) | miscounted) & (layout.cardinalities > 1)):
        if pieces[variable] == 0:
            yield f"variable {variable}: no region holds it"
        elif pieces[variable] > 1:
            yield f"variable {variable}: its regions fall into {pieces[variable]} groups that no arcs connect"
        else:
            yield f"variable {variable}: its regions' counting numbers add up to {totals[variable]:g}, not 1"


def _factor_faults(regions: RegionGraph) -> Iterator[str]:
    layout = regions.graph.layout
    totals = np.append(regions.counting + regions.ancestors @ regions.counting, 0)[regions.homes]
    miscounted = (np.abs(totals - 1) > TOLERANCE) & (not regions.reweighted)
    for factor in np.flatnonzero(((regions.homes < 0) | miscounted) & (layout.arities > 1)):
        name = f"the factor on variables {', '.join(map(str, layout.scope(int(factor))))}"
        if regions.homes[factor] < 0:
            yield f"{name}: no region contains it"
        else:
            yield f"{name}: its regions' counting numbers add up to {totals[factor]:g}, not 1"
