"""Bounds for many rows of evidence at once, by the arithmetic of `contract` and of `eliminate_all`.

They start from the problem that is posed with no evidence. A row makes a zero of each state that it rules
out, which leaves the same V and marginals as posing its evidence. No step is recorded.
"""

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of, owners_of, ranges
from messagepassing.budget import Budget
from messagepassing.layout import Layout
from polytope.proof.derivation import Problem, require
from polytope.proof.rounding import Balls, sum_down, sum_up
from polytope.proof.rules.contraction import TreeContraction
from polytope.proof.rules.elimination import EliminationPlan, RowBounds
from polytope.proof.rules.marginals import normalised


class RowChecker:
    """For any tables on one posed problem's layout. Every row must observe the `fixed` variables.

    Those are cut out of the couplings, which makes `layout` narrower. Its last factor is the constant.
    `observed` has a state or −1 for each variable, in a column for each row.
    """

    def __init__(self, posed: Problem, fixed: Bools) -> None:
        full = posed.layout.extended(np.zeros(1, np.int64), np.zeros(0, np.int64))
        self.posed, self.fixed = posed.layout, fixed
        self.maximised: list[bool] = posed.maximised.tolist()
        cut = fixed[full.scope_variables]
        stays = ~cut | (full.slot_factors < full.variable_count)
        arities = np.bincount(full.slot_factors[stays], minlength=full.factor_count)
        states = np.where(fixed, 1, full.cardinalities)
        self.layout = layout = Layout(states, offsets_of(arities), full.scope_variables[stays])
        # An entry's source in the full tables, when each fixed variable is in state 0.
        self._sources = layout.weighted_states(np.arange(full.factor_count), full.strides[stays])
        self._sources += full.table_offsets[layout.entry_factors]
        self._cut_variables, self._cut_strides = full.scope_variables[cut], full.strides[cut, None]
        self._cut_offsets = offsets_of(np.bincount(full.slot_factors[cut], minlength=full.factor_count))
        self._own_states = ranges(0, states)[:, None]

    def plan(self, order: list[int], budget: Budget) -> EliminationPlan:
        require(sorted(order) == list(range(len(self.fixed))), "the order must list each variable once")
        states = self.layout.cardinalities.tolist()
        return EliminationPlan(states, self.maximised, self.layout.scopes(), order, budget)

    def eliminate(
        self, plan: EliminationPlan, tables: Balls, observed: Ints, wanted: Bools | None, budget: Budget
    ) -> RowBounds:
        """V, with a witness in the posed states, or with the marginals of the `wanted` variables."""
        require(wanted is None or not any(self.maximised), "a variable is maximised")
        places, rows = np.arange(self.layout.entry_count)[:, None], np.arange(observed.shape[1])
        found = plan.run(self.entries(tables, observed, places, rows), wanted is not None, budget)
        if found.witness is not None:
            is_observed = (observed >= 0) & (found.witness >= 0)
            return found._replace(witness=np.where(is_observed, observed, found.witness))
        if found.marginals and wanted is not None:
            lows, highs = (ends[wanted[self.layout.state_variables]] for ends in found.marginals)
            return found._replace(marginals=self._of_posed_states(lows, highs, observed, wanted))
        return found

    def contract(
        self, steps: Ints, tables: Balls, observed: Ints, wanted: Bools | None, budget: Budget
    ) -> RowBounds:
        """ln Z, and the marginals of the `wanted` variables. The row is a further, unsummed variable."""
        require(not any(self.maximised), "a variable is maximised")
        count, row = observed.shape[1], self.layout.variable_count
        varies = np.diff(self._cut_offsets) > 0
        varies[:row] |= (observed >= 0).any(axis=1) | (False if wanted is None else wanted)
        varies[-1] = True  # so that the last table has the rows, whatever is observed
        ends = self.layout.scope_offsets[1:][varies]
        variables = np.insert(self.layout.scope_variables, ends, row)
        layout = Layout(
            np.append(self.layout.cardinalities, count), offsets_of(self.layout.arities + varies), variables
        )
        repeats = np.where(varies, count, 1)[self.layout.entry_factors]
        entries = self.entries(tables, observed, owners_of(repeats), ranges(0, repeats))
        with np.errstate(over="raise", invalid="raise", divide="ignore", under="ignore"):
            tree = TreeContraction(layout, entries, steps[:, 0], steps[:, 1], budget, {row})
            total = tree.up(layout.factor_count if wanted is None else 1)
            lower = _shifted(total.lows(), sum_down(tree.arithmetic.shifts), -1)
            upper = _shifted(total.highs(), sum_up(tree.arithmetic.shifts), +1)
            if wanted is None:
                return RowBounds(lower, upper)
            weights = tree.down(1, np.flatnonzero(wanted))
            by_row = (ends.reshape(-1, count).T.ravel() for ends in (weights.lows(), weights.highs()))
            runs = offsets_of(np.tile(self.layout.cardinalities[wanted], count))
            lows, highs = (ends.reshape(count, -1).T for ends in normalised(next(by_row), next(by_row), runs))
        return RowBounds(lower, upper, marginals=self._of_posed_states(lows, highs, observed, wanted))

    def entries(self, tables: Balls, observed: Ints, places: Ints, rows: Ints) -> Balls:
        """The entry at each of the places of `layout`, as the row beside it sees it."""
        layout, sources = self.layout, self._sources[places]
        require((observed < self.posed.cardinalities[:, None]).all(), "a state is out of range")
        require((observed[self.fixed] >= 0).all(), "a fixed variable is not observed")
        if len(self._cut_variables):
            totals = np.zeros((len(self._cut_variables) + 1, observed.shape[1]), np.int64)
            np.cumsum(self._cut_strides * observed[self._cut_variables], axis=0, out=totals[1:])
            sources = sources + np.diff(totals[self._cut_offsets], axis=0)[layout.entry_factors[places], rows]
        chosen = np.where(self.fixed[:, None], -1, observed)[layout.state_variables]
        excluded = np.zeros(
            (layout.state_count + 1, observed.shape[1]), bool
        )  # the last is for the couplings
        excluded[:-1] = (chosen >= 0) & (chosen != self._own_states)
        zeros = excluded[np.minimum(places, layout.state_count), rows]
        middle, radius = tables.at(sources)
        return Balls(np.where(zeros, -np.inf, middle), np.where(zeros, 0.0, radius))

    def _of_posed_states(
        self, lows: Floats, highs: Floats, observed: Ints, wanted: Bools
    ) -> tuple[Floats, Floats]:
        """Marginals on the wanted states of `layout`, as marginals on the posed ones. Some are certain."""
        counts = self.posed.cardinalities[wanted]
        chosen = np.where(counts[:, None] > 1, observed[wanted], 0).repeat(counts, axis=0)
        states = ranges(0, counts)
        places = offsets_of(self.layout.cardinalities[wanted])[:-1].repeat(counts)
        places += states * ~self.fixed[wanted].repeat(counts)
        certain = chosen == states[:, None]
        return np.where(chosen < 0, lows[places], certain), np.where(chosen < 0, highs[places], certain)


def _shifted(ends: Floats, shift: float, side: int) -> Floats:
    sums = ends + shift
    return np.nextafter(sums, side * np.inf, out=sums, where=sums > -np.inf)
