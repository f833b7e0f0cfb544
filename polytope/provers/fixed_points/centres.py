"""Solve the fixed-point equations near given beliefs. Newton's method also finds points that repel sweeps."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from messagepassing import Budget
from messagepassing.arrays import Floats, Ints
from messagepassing.sumproduct.newton import affordable
from polytope.proof.rules.message_equations import MessageEquations, Support
from polytope.proof.sparse_balls import SparseBalls
from polytope.provers import tuning

System = Callable[[Floats], tuple[Floats, sparse.csr_array]]  # residuals, and their derivatives
UNDERFLOW = 1e-300


def midpoints(matrix: SparseBalls, width: int) -> sparse.csr_array:
    return sparse.csr_array((matrix.values.middle, (matrix.rows, matrix.columns)), (matrix.height, width))


def zero_patterns(support: Support, beliefs: Floats) -> Iterator[Ints]:
    """Further zero messages to try: those that sustain themselves among the vanishing beliefs, then none.

    Round a loop of hard constraints, BP's messages can tend to zeros that arc consistency does not find.
    """
    if support.energy.is_plain and not support.possible.all():
        zero = support.ruled_out | (beliefs[support.message_entries] < tuning.FIXED_POINT_VANISHING)
        for combine in (np.logical_and, np.logical_or):
            while not np.array_equal(zero, following := combine(zero, support.next_zeros(zero))):
                support.energy.budget.require()
                zero = following
        if (further := zero & ~support.ruled_out).any():
            yield np.flatnonzero(further)
    yield np.zeros(0, np.int64)


def likeliest_entries(support: Support, zeros: Ints, beliefs: Floats) -> Ints:
    """A pivot for each inner region. Ratios to its likeliest entry are the best conditioned."""
    layout, inner = support.energy.layout, np.flatnonzero(support.energy.is_inner)
    scores = np.where(support.possible, np.nan_to_num(beliefs), -np.inf)
    scores[support.message_entries[zeros]] = -np.inf
    order = np.lexsort((-scores, layout.entry_factors))
    return order[layout.table_offsets[inner]] - layout.table_offsets[inner]


class CentreFinder:
    """Points of one system of equations. `beliefs` has a value for each entry, or NaN."""

    def __init__(self, equations: MessageEquations, beliefs: Floats, budget: Budget) -> None:
        self.equations, self.budget = equations, budget
        self.beliefs = beliefs[equations.support.message_entries]
        self.logs = np.log(np.nan_to_num(self.beliefs, nan=1.0).clip(UNDERFLOW))
        self.mixing = midpoints(equations.mixing, len(equations.numbers))
        self.identity = sparse.eye_array(equations.count, format="csr")
        is_small = 0 < equations.count <= tuning.FIXED_POINT_FACTORISED
        self.can_factorise = is_small and affordable(self._fixed_point(self.ratios(self.logs))[1].T, budget)

    def ratios(self, messages: Floats) -> Floats:
        """The unknowns' values. A message that underflowed starts small instead."""
        unknowns, logs = self.equations.unknowns, np.nan_to_num(messages, neginf=np.log(UNDERFLOW))
        return logs[unknowns] - logs[self.equations.pivot_messages[unknowns]]

    def polished(self, point: Floats) -> Floats:
        """The solution that Newton's method reaches from a point, if its steps can be afforded."""
        return _least_squares(self._fixed_point, point, self.budget) if self.can_factorise else point

    def fitted(self) -> Floats:
        """The messages that best meet the equations and give the beliefs, both at once.

        Neither would do alone: the equations have other solutions, and at strong couplings marginals hardly
        determine the messages.
        """
        known = np.nan_to_num(self.beliefs[self.equations.unknowns]).clip(0)
        weights = known / (known + tuning.FIXED_POINT_TRUSTED)
        return _least_squares(partial(self._with_beliefs, weights), self.ratios(self.logs), self.budget)

    def _fixed_point(self, point: Floats) -> tuple[Floats, sparse.csr_array]:
        return self._linearised(point)[:2]

    def _with_beliefs(self, weights: Floats, point: Floats) -> tuple[Floats, sparse.csr_array]:
        """With the further equations ν + m = ln b."""
        residuals, slopes, sums, conditionals = self._linearised(point)
        unknowns = self.equations.unknowns
        misfits = weights * (point + self.ratios(sums - self.logs))
        moves = self.identity + conditionals[unknowns] - conditionals[self.equations.pivot_messages[unknowns]]
        misfit_slopes = sparse.diags_array(weights) @ moves
        return np.append(residuals, misfits), sparse.vstack([slopes, misfit_slopes], "csr")

    def _linearised(self, point: Floats) -> tuple[Floats, sparse.csr_array, Floats, sparse.csr_array]:
        sums, derivatives = self.equations.sums(point)
        conditionals = midpoints(derivatives, len(point))
        residuals = self.equations.residuals(point, sums).middle
        return residuals, self.mixing @ conditionals - self.identity, sums.middle, conditionals


def _least_squares(system: System, point: Floats, budget: Budget) -> Floats:
    """Levenberg–Marquardt, which becomes Newton's method near a solution."""
    least, damping, most = tuning.FIXED_POINT_DAMPINGS
    residuals, slopes = system(point)
    for _ in range(tuning.FIXED_POINT_STEPS):
        if np.abs(residuals).max() <= tuning.FIXED_POINT_ACCURACY or damping > most:
            break
        budget.require()
        normal = (slopes.T @ slopes + damping * sparse.eye_array(len(point))).tocsc()
        try:
            factors = linalg.splu(
                normal, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
            )
        except RuntimeError:  # singular in floating point
            damping *= 100
            continue
        moved = point - factors.solve(slopes.T @ residuals)
        new_residuals, new_slopes = system(moved)
        before, after = residuals @ residuals, new_residuals @ new_residuals
        if abs(after - before) <= tuning.FIXED_POINT_STALL * before:
            break
        if after < before:
            point, residuals, slopes = moved, new_residuals, new_slopes
            damping = max(damping / 10, least)
        else:
            damping *= 100
    return point
