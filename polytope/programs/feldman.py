"""Feldman's decoding LP, solved adaptively (Taghavi and Siegel 2008): only violated inequalities are added.

max gains · x  over 0 ≤ x ≤ 1,  with  Σ_{N \\ S} x_i − Σ_S x_i ≥ 1 − |S|  for each inequality so far
"""

import numpy as np

from messagepassing import Budget, Layout
from messagepassing.arrays import Floats, flattened, offsets_of
from messagepassing.codes.checks import Code
from messagepassing.codes.inequalities import VIOLATION, Inequalities, violated
from polytope.programs.cutting import quiet_highs, run_highs


class DecodingProgram:
    """`point` is the optimum so far, with a number for each variable. `multipliers` has one for each row."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.point = (code.gains > 0).astype(float)
        self.multipliers = np.zeros(0)
        self.rounds = 0
        self._added: list[Inequalities] = []
        self._columns = np.full(len(code.gains), -1, np.int32)  # a bit joins when an inequality first has it
        self._bits = np.zeros(0, np.int64)
        self._highs = quiet_highs()
        self._highs.setOptionValue("presolve", "off")

    @property
    def is_integral(self) -> bool:
        return bool(np.abs(self.point - np.rint(self.point)).max(initial=0) <= VIOLATION)

    def solve(self, budget: Budget) -> bool:
        """Add inequalities until the point lies in every check's polytope. Returns whether it got there."""
        while (cuts := violated(self.code.checks, self.point)).words.factor_count:
            if not self.add(cuts, budget):
                return False
        return True

    def add(self, cuts: Inequalities, budget: Budget) -> bool:
        """Solve again with further inequalities. Returns whether there is an optimum, and it was reached."""
        highs, words, count = self._highs, cuts.words, cuts.words.factor_count
        new = np.unique(words.scope_variables[self._columns[words.scope_variables] < 0])
        self._columns[new] = len(self._bits) + np.arange(len(new))
        self._bits = np.append(self._bits, new)
        nothing = np.zeros(0)
        costs, zeros = -self.code.gains[new], np.zeros(len(new))
        highs.addCols(len(new), costs, zeros, zeros + 1, 0, nothing, nothing, nothing)
        least, most = 1.0 - np.bincount(words.slot_factors, cuts.ones, count), np.full(count, np.inf)
        columns, signs = self._columns[words.scope_variables], np.where(cuts.ones, -1.0, 1.0)
        highs.addRows(count, least, most, len(signs), words.scope_offsets, columns, signs)
        self._added.append(cuts)
        self.multipliers = np.append(self.multipliers, np.zeros(count))
        self.rounds += 1
        if not run_highs(highs, budget):
            return False
        solution = highs.getSolution()
        self.point[self._bits] = solution.col_value
        self.multipliers = np.maximum(solution.row_dual, 0)
        return True

    def binding(self) -> tuple[Inequalities, Floats]:
        """The inequalities that have a positive multiplier, and those multipliers."""
        words = _joined([cuts.words for cuts in self._added])
        sources = _joined([cuts.sources for cuts in self._added])
        ones = flattened((cuts.ones for cuts in self._added), bool)
        kept = np.flatnonzero(self.multipliers)
        cuts = Inequalities(words.only(kept), ones[words.slots_of(kept)], sources.only(kept))
        return cuts, self.multipliers[kept]

    def rewards(self) -> Floats:
        """What the multipliers add to the gain at each slot of the checks, if no inequality is of a sum."""
        cuts, multipliers = self.binding()
        checks = self.code.checks.layout
        terms = np.where(cuts.ones, -1, 1) * multipliers[cuts.words.slot_factors]
        slots = checks.slots_of(cuts.sources.scope_variables)
        return np.bincount(slots, terms, len(checks.scope_variables)).astype(np.float64)


def _joined(layouts: list[Layout]) -> Layout:
    arities = flattened((layout.arities for layout in layouts), np.int64)
    members = flattened((layout.scope_variables for layout in layouts), np.int64)
    return Layout(np.zeros(0, np.int64), offsets_of(arities), members)
