"""The memory that a program takes, and the size up to which cvxpy's solvers are the faster."""

from messagepassing import Budget, Layout
from messagepassing.arrays import Ints
from messagepassing.cycles import ProjectionGraph
from messagepassing.regions import RegionGraph

BYTES_PER_TERM = 2000  # what cvxpy and a solver hold for one non-zero of the constraints
BYTES_PER_PLACEMENT = 100  # for each factor, at each entry of the region that holds it
QUICK_TERMS = 40_000  # beyond about a second's work
MOST_TERMS = 250_000  # beyond them, a turn for cvxpy only takes time from a first-order method
QUICK_CUTTING = 3500  # links × (links per node)²: a 20 × 20 grid. Dense graphs take many degenerate rounds.
TERMS_PER_LINK = 4  # that the inequalities are expected to add


def require_room(regions: RegionGraph, budget: Budget) -> None:
    """Raise OverBudget unless a program over these regions fits. It reads only their sizes."""
    budget.require(_bytes(regions, False))


def fits_cvxpy(regions: RegionGraph, cycles: bool, budget: Budget) -> bool:
    return _terms(regions, cycles) <= MOST_TERMS and _bytes(regions, cycles) <= budget.memory


def suits_cvxpy(regions: RegionGraph, cycles: bool) -> bool:
    return _terms(regions, cycles) <= QUICK_TERMS


def suits_simplex(regions: RegionGraph, cycles: bool) -> bool:
    if cycles:
        projection = ProjectionGraph(regions.layout)
        if projection.link_count**3 > QUICK_CUTTING * len(projection.node_variables) ** 2:
            return False
    return suits_cvxpy(regions, cycles)


def term_count(layout: Layout, parents: Ints) -> float:
    """About the non-zeros of the consistency constraints: each entry, and each entry of each arc's parent."""
    return float(layout.sizes.sum(dtype=float) + layout.sizes[parents].sum(dtype=float))


def _terms(regions: RegionGraph, cycles: bool) -> float:
    links = ProjectionGraph(regions.layout).link_count if cycles else 0
    return term_count(regions.layout, regions.parents) + TERMS_PER_LINK * links


def _bytes(regions: RegionGraph, cycles: bool) -> float:
    placements = float(regions.layout.sizes[regions.homes].sum(dtype=float))
    return BYTES_PER_TERM * _terms(regions, cycles) + BYTES_PER_PLACEMENT * placements
