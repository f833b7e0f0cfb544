"""Time for the steps that cannot be interrupted. Their cost is counted in passes over a layout."""

from messagepassing import Budget, Layout
from messagepassing.speeds import speeds
from polytope.provers import tuning


def has_time_for(passes: float, layout: Layout, budget: Budget) -> bool:
    return _seconds(passes, layout) <= budget.seconds_left + tuning.RELAX_GRACE_SECONDS


def require_time_for(passes: float, layout: Layout, budget: Budget) -> None:
    """End the budget now, if the steps that must come would end long after it."""
    if not has_time_for(passes, layout, budget):
        raise budget.given_up()


def solving_budget(checking_passes: float, layout: Layout, budget: Budget) -> Budget:
    """The solver's share of the time that checking its duals leaves."""
    spare = max(budget.seconds_left - _seconds(checking_passes, layout), 0)
    return budget.within(tuning.RELAX_SOLVING_SHARE * spare)


def _seconds(passes: float, layout: Layout) -> float:
    reads = layout.entry_count + tuning.RELAX_READS_PER_SLOT * len(layout.scope_variables)
    return passes * reads * speeds().entry
