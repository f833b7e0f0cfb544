"""The memory that a program takes."""

from messagepassing import Budget
from messagepassing.regions import RegionGraph

BYTES_PER_TERM = 2000  # what cvxpy and a solver hold for one non-zero of the constraints
BYTES_PER_PLACEMENT = 100  # for each factor, at each entry of the region that holds it


def require_room(regions: RegionGraph, budget: Budget) -> None:
    """Raise OverBudget unless a program over these regions fits. It reads only their sizes."""
    sizes = regions.layout.sizes
    terms = sizes.sum(dtype=float) + sizes[regions.parents].sum(dtype=float)
    budget.require(BYTES_PER_TERM * terms + BYTES_PER_PLACEMENT * sizes[regions.homes].sum(dtype=float))
