"""Hand a plan, with its weights and shifts, to the checker."""

import numpy as np

from messagepassing.arrays import Floats, owners_of
from messagepassing.mini_buckets.plans import Plan
from polytope.proof.derivation import Problem
from polytope.proof.rules.buckets import WHOLE, Elimination, mini_buckets


def checked(
    problem: Problem, plan: Plan, weights: Floats | None = None, shifts: Floats | None = None
) -> Elimination:
    """The checker's elimination. The first member of each match gives up what the others gain."""
    layout, leaders = plan.layout, plan.match_shifts[:-1]
    gainers = np.setdiff1d(np.arange(plan.first_shift, len(plan.homes)), leaders)
    losers = leaders[owners_of(np.diff(plan.match_shifts) - 1)]
    weights = plan.even_weights if weights is None else weights
    places = layout.entries_of(gainers) - layout.table_offsets[plan.first_shift]
    shares = np.floor(weights * WHOLE).astype(np.int64)
    shares[shares == 0] = 1
    heaviest = np.lexsort((-weights, plan.steps))[plan.firsts[:-1]]
    shares[heaviest] += WHOLE - np.add.reduceat(shares, plan.firsts[:-1])
    return mini_buckets(
        problem,
        plan.order[plan.steps],
        shares,
        plan.homes[: plan.first_shift],
        np.column_stack([plan.homes[gainers], plan.homes[losers]]).ravel(),
        layout.arities[gainers],
        np.argsort(plan.order)[layout.scope_variables[layout.slots_of(gainers)]],
        np.zeros(len(places)) if shifts is None else shifts[places],
    )
