"""The normal form that every algorithm works on."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, frozen, ranges
from messagepassing.budget import Budget
from messagepassing.layout import Layout
from messagepassing.model import Evidence, Model
from messagepassing.restriction import Restriction, restrict, states_allowed
from messagepassing.structured import StructuredModel


@dataclass(frozen=True, eq=False)
class FactorGraph:
    """θ(x) = constant + Σ_f theta[entry of x in f], with −inf for an exact zero.

    Factor v < variable_count is variable v's own table, so a state's flat index is also its entry.
    Each later factor, a coupling, has two or more variables in ascending order.
    """

    layout: Layout
    theta: Floats
    constant: float = 0.0

    def __post_init__(self) -> None:
        frozen(self.theta)

    @staticmethod
    def of(
        model: Model, evidence: Evidence | None = None, *, summing: bool = False, budget: Budget | None = None
    ) -> tuple["FactorGraph", Restriction]:
        """The model with evidence applied and equal scopes merged, and the way back to it.

        Variables keep their numbers: an observed one has one state and is in no coupling.
        Structured factors add helper variables at the end, which the way back leaves out. A large noisy-OR's
        helpers must be summed, so it is refused unless the caller says that it is `summing` them.
        With a `budget`, a model whose working copies would not fit is refused first.
        """
        observed = model.observed_states(evidence)
        way_back: Restriction
        if isinstance(model, StructuredModel):
            decomposition = model.decomposition(summing, budget)
            if not summing:
                decomposition.require_maximisable(observed)
            way_back, logs = decomposition.restricted(observed), decomposition.log_entries
        else:
            if budget:
                budget.require_tables(model.layout.entry_count)
            way_back, logs = restrict(model.layout, states_allowed(model.layout, observed)), model.log_entries
        sums = way_back.add_up(logs)
        return FactorGraph(way_back.new, sums[:-1], float(sums[-1])), way_back

    def restricted(self, kept: Bools, *, drop_fixed: bool = False) -> tuple["FactorGraph", Restriction]:
        """The graph over the kept states, and the way back."""
        way_back = restrict(self.layout, kept, drop_fixed=drop_fixed)
        sums = way_back.add_up(self.theta)
        return FactorGraph(way_back.new, sums[:-1], self.constant + float(sums[-1])), way_back

    @property
    def unary(self) -> Floats:
        return self.theta[: self.layout.state_count]

    @property
    def has_zeros(self) -> bool:
        return bool(self.theta.min(initial=0) == -np.inf)

    @property
    def is_pairwise(self) -> bool:
        return bool(self.layout.arities.max(initial=0) <= 2)

    @property
    def is_binary(self) -> bool:
        return bool(self.layout.cardinalities.max(initial=0) <= 2)

    @cached_property
    def arcs(self) -> tuple[Ints, Ints]:
        """(couplings, variables): an arc for each slot of each coupling, in slot order.

        A flat array of messages holds, for each arc in turn, a value for each state of its variable.
        """
        count = self.layout.variable_count
        return self.layout.slot_factors[count:], self.layout.scope_variables[count:]

    def best_responses(self, assignment: Ints, variables: Ints) -> Ints:
        """The assignment with each of the variables, no two of them neighbours, moved to its best state."""
        moved = assignment.copy()
        moved[variables] = 0
        scores = self.conditional_scores(np.maximum(moved, 0), variables)
        moved[variables] = self.layout.best_states(scores)[variables]
        return moved

    def conditional_scores(self, assignment: Ints, variables: Ints) -> Floats:
        """For each state of the variables, the sum of its factors if its variable alone moved there."""
        layout = self.layout
        slots = np.flatnonzero(np.isin(layout.scope_variables, variables))
        owners, strides = layout.scope_variables[slots], layout.strides[slots]
        counts = layout.cardinalities[owners]
        selected = layout.selected_entries(assignment)[layout.slot_factors[slots]]
        firsts = selected - strides * assignment[owners]
        entries = np.repeat(firsts, counts) + np.repeat(strides, counts) * ranges(0, counts)
        states = ranges(layout.state_offsets[owners], counts)
        return np.bincount(states, self.theta[entries], layout.state_count).astype(np.float64, copy=False)

    def score(self, assignment: Ints) -> float:
        """θ(x) in floating point."""
        entries = self.layout.selected_entries(np.asarray(assignment))
        return self.constant + math.fsum(self.theta[entries].data)
