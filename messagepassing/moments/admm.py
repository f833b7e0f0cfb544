"""Linearised ADMM (Chambolle and Pock 2011) for the relaxations `sdp`, `sdp-cycle` and `log-det`.

    max ⟨θ, b⟩ + [½ ln det]    over consistent beliefs b and the free places of the moment matrix Y
    subject to                 b ≥ 0,   Y ⪰ 0,   [the cycle inequalities]

A primal step keeps b consistent by one sparse solve. A dual step projects on each constraint apart, which
takes an eigendecomposition for Y ⪰ 0 and another for the determinant.

`maxproduct.semidefinite_admm` also keeps the free places non-negative, and leaves out wider factors. That is
another relaxation, which needs no sparse solve, and suits a search that wants only a rough bound.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import helmert, pinvh

from messagepassing import Budget
from messagepassing.arrays import Floats
from messagepassing.budget import clock
from messagepassing.cycles import Cycles, ProjectionGraph, nearby_cycles, violated_cycles
from messagepassing.cycles.inequalities import CutPool
from messagepassing.cycles.separation import NEARBY, UNLIMITED
from messagepassing.moments.anderson import Anderson
from messagepassing.moments.indices import FREE, MomentIndices, with_constants
from messagepassing.moments.points import MomentDuals, MomentPoint, noise
from messagepassing.moments.projection import ConsistentProjection
from messagepassing.penalties import HARMFUL
from messagepassing.regions import RegionGraph
from messagepassing.tables import slacks

BYTES_PER_PLACE = 1000  # of Y: the iterates, their history, and the eigenvectors
BYTES_PER_NONZERO = 400  # of the consistency matrix and of its factors
CORNER = 0.25  # the weight of Y's constant coordinate, over the root of the number of variables
SIGN_WEIGHT = 4.0  # of b ≥ 0, beside a weight of 1 for each place of Y
CUT_WEIGHT = 4.0  # of an inequality, spread over its entries
OVER_RELAXATION = 1.8  # any below 2 converges
ROUND = 50  # iterations between changes of the penalty and of the inequalities
REACHES = (
    NEARBY,
    16 * NEARBY,
    UNLIMITED,
)  # each search finds other inequalities
IDLE_ROUNDS = 3  # after which an inequality may be dropped
VIOLATION_WEIGHT = 0.2  # in balancing the residuals; a lower penalty prices the inequalities sooner
IMBALANCE = 5.0  # of the residuals, from which the penalty moves; each move loses the history
LARGEST_CHANGE = 2.0  # of the penalty in one round
STRIDE = 5  # iterations between extrapolations, each of which costs about one
BARRIER_SHIFT = 1e-3  # keeps the barrier finite at what cannot be positive
BARRIER_WEIGHT = 1e-2  # any gives the same centre; this one suits a penalty of 1
CONVERGED = 1e-8  # both relative residuals


class _Iterate(NamedTuple):
    """The primal variables, and the multipliers over the penalty. Y's constant is scaled by the corner."""

    beliefs: Floats
    moments: Floats
    signs: Floats
    cone: Floats
    determinant: Floats
    cuts: Floats


class MomentAdmm:
    """If `centring`, it ignores the costs, and seeks a point at which all that can be positive is."""

    def __init__(
        self,
        regions: RegionGraph,
        indices: MomentIndices,
        budget: Budget,
        *,
        cycles: bool = False,
        log_det: bool = False,
        centring: bool = False,
    ) -> None:
        layout = regions.layout
        nonzeros = layout.sizes[regions.parents].sum(dtype=float)
        budget.require(BYTES_PER_PLACE * indices.order**2 + BYTES_PER_NONZERO * nonzeros)
        self._indices, self._consistency = indices, regions.consistency
        self._log_det, self._centring = log_det, centring
        self._projection = ProjectionGraph(layout) if cycles else None
        if self._projection:
            self._projection.require_room(budget)
        self._support = self._consistency.support(regions.theta > -np.inf)
        slack = slacks(layout, np.where(self._support, regions.theta, -np.inf))
        self._costs = -np.minimum(slack, HARMFUL) * self._support  # a cap only relaxes the program
        self._costs *= not centring

        corner = max(1.0, CORNER * math.sqrt(layout.variable_count))
        scales = np.append(np.ones(layout.state_count), corner)
        self._scales = np.outer(scales, scales)
        self._places = np.flatnonzero(indices.entries != FREE)
        self._place_scales = self._scales.flat[self._places]
        self._sources = indices.entries.ravel()[self._places] % (layout.entry_count + 3)
        uniform = np.append(1 / layout.cardinalities[layout.state_variables], 1.0)
        self._basis = _orthonormal_basis(layout.cardinalities.tolist(), uniform * scales)
        if log_det:
            self._contrasts, self._noise, self._uncentred = _centred_numbers(indices, uniform, corner)

        beliefs = self._support / layout.sizes[layout.entry_factors]
        moments = self._filled(np.outer(uniform, uniform) * self._scales, beliefs)
        zeros = np.zeros_like(moments)
        self._latest = self._iterate = _Iterate(beliefs, moments, 0 * beliefs, zeros, zeros, np.zeros(0))
        self._duals = np.zeros(len(self._consistency.right_side))
        self._gaussian = np.eye(indices.numbering.shape[1])
        typical = np.median(-self._costs[self._costs < 0]) if self._costs.any() else 1.0
        self._penalty = float(max(typical, log_det))
        self._set_cuts(CutPool())
        self._seconds_each = 0.0
        self.violation_weight = VIOLATION_WEIGHT  # a caller who wants a feasible point may raise it
        self.iterations = 0
        self.residual = math.inf

    @property
    def finished(self) -> bool:
        return self.residual <= CONVERGED

    @property
    def point(self) -> MomentPoint:
        minimal = np.ix_(self._indices.minimal, self._indices.minimal)
        return MomentPoint(self._latest.beliefs, (self._latest.moments / self._scales)[minimal])

    @property
    def duals(self) -> MomentDuals:
        latest, penalty = self._latest, self._penalty
        form = -penalty * (latest.cone + latest.determinant) * self._scales
        cuts = self._cuts.priced(-penalty * self._cut_weights * latest.cuts)
        precision = pinvh(self._gaussian) if self._log_det else None
        return MomentDuals(form, penalty * self._duals, cuts, precision)

    def advance(self, budget: Budget) -> bool:
        """One round, or else False. An eigendecomposition is not begun if it would pass the deadline."""
        if self.iterations and self._projection:
            self._separate(self._projection, budget)
        for _ in range(ROUND // STRIDE):
            start = self._iterate
            for _ in range(STRIDE):
                if budget.seconds_left <= self._seconds_each:
                    return False
                previous = self._relaxed_step()
            self._iterate = _Iterate(*self._anderson.following(start, self._iterate))
        self._measure(previous)
        return True

    def _relaxed_step(self) -> _Iterate:
        """Returns the iterate that it started from."""
        started, previous = clock(), self._iterate
        self._latest = self._step(previous)
        both = zip(previous, self._latest, strict=True)
        self._iterate = _Iterate(*(old + OVER_RELAXATION * (new - old) for old, new in both))
        self._seconds_each = clock() - started
        self.iterations += 1
        return previous

    def _step(self, old: _Iterate) -> _Iterate:
        pull = old.cone + old.determinant
        gradient = self._gathered(pull) + SIGN_WEIGHT * old.signs - self._costs / self._penalty
        gradient += self._rows.T @ (self._cut_weights * old.cuts)
        beliefs, self._duals = self._projector(old.beliefs - self._steps * gradient, self._duals)
        moments = self._filled(old.moments - pull / (1 + self._log_det), beliefs)

        ahead, moments_ahead = 2 * beliefs - old.beliefs, 2 * moments - old.moments
        signs = old.signs + ahead - self._positive_part(old.signs + ahead) * self._support
        cuts = np.minimum(old.cuts + self._rows @ ahead - self._least, 0)
        cone = self._outside_cone(old.cone + moments_ahead)
        determinant = (
            self._determinant_step(old.determinant + moments_ahead) if self._log_det else old.determinant
        )
        return _Iterate(beliefs, moments, signs, cone, determinant, cuts)

    def _outside_cone(self, matrix: Floats) -> Floats:
        """The matrix less the nearest one that is positive semidefinite and sums right over each variable."""
        basis = self._basis
        values, vectors = np.linalg.eigh(basis.T @ (basis.T @ matrix).T)
        values = self._positive_part(values)
        roots = basis @ (vectors[:, values > 0] * np.sqrt(values[values > 0]))
        return matrix - roots @ roots.T

    def _positive_part(self, values: Floats) -> Floats:
        """The nearest t ≥ 0, or if centring the proximal point under the barrier −weight · ln(t + shift)."""
        if self._centring:
            shifted = values + BARRIER_SHIFT
            values = (shifted + np.sqrt(shifted**2 + 4 * BARRIER_WEIGHT / self._penalty)) / 2 - BARRIER_SHIFT
        return np.maximum(values, 0)

    def _determinant_step(self, matrix: Floats) -> Floats:
        """The matrix less its proximal point under −½ ln det, which moves each eigenvalue apart."""
        contrasts = self._contrasts
        values, vectors = np.linalg.eigh(contrasts.T @ (contrasts.T @ matrix).T + self._noise)
        roots = np.sqrt(values**2 + 2 / self._penalty) + np.abs(values)
        moved = np.where(values > 0, roots / 2, 1 / (self._penalty * roots))  # of 2·penalty·t·(t − value) = 1
        uncentred = self._uncentred @ vectors
        self._gaussian = uncentred * moved @ uncentred.T
        pulled = contrasts @ (vectors / np.sqrt(2 * self._penalty * moved))
        return -(pulled @ pulled.T)

    def _filled(self, moments: Floats, beliefs: Floats) -> Floats:
        """Write the beliefs into the known places."""
        moments.flat[self._places] = with_constants(beliefs)[self._sources] * self._place_scales
        return moments

    def _gathered(self, matrix: Floats) -> Floats:
        """The adjoint of `_filled`."""
        weights = matrix.take(self._places) * self._place_scales
        return np.bincount(self._sources, weights, len(self._costs) + 3)[:-3].astype(np.float64, copy=False)

    def _set_cuts(self, cuts: CutPool) -> None:
        """Each belief's step is 1 over the total weight of the constraints that pull on it."""
        self._cuts, self._anderson = cuts, Anderson()
        self._rows, self._least = sparse.csr_array((0, len(self._costs))), np.zeros(0)
        if self._projection and len(cuts):
            self._rows, self._least = self._projection.rows(cuts.cycles)
        self._cut_weights = CUT_WEIGHT / np.maximum(abs(self._rows).sum(axis=1), 1)
        weights = (1 + self._log_det) * self._gathered(self._scales) + SIGN_WEIGHT
        self._steps = self._support / (weights + CUT_WEIGHT * abs(self._rows).sum(axis=0))
        self._projector = ConsistentProjection(self._consistency, self._steps)

    def _separate(self, projection: ProjectionGraph, budget: Budget) -> None:
        """Drop the inequalities that have been idle, and add those that are violated."""
        cuts = self._cuts.priced(-self._latest.cuts)
        kept = cuts.idle_rounds < IDLE_ROUNDS
        cut = projection.cut_probabilities(self._latest.beliefs).clip(0, 1)
        search = partial(nearby_cycles, projection.network, cut, self.residual, budget=budget)
        found = Cycles.joined(*map(search, REACHES)).without(cuts.cycles)
        if not len(found):  # the idle ones are not worth losing the extrapolation's history
            self._cuts = cuts
            return
        cuts = cuts[kept].extended(found)
        added = np.zeros(len(cuts) - kept.sum())
        self._iterate, self._latest = (
            each._replace(cuts=np.append(each.cuts[kept], added)) for each in (self._iterate, self._latest)
        )
        self._set_cuts(cuts)

    def _measure(self, previous: _Iterate) -> None:
        """Find the residuals, and move the penalty towards the value that balances them."""
        steps = [np.linalg.norm(new - old) for old, new in zip(previous, self._latest, strict=True)]
        sizes = [np.linalg.norm(each) for each in self._latest]
        unsettled = math.hypot(*steps[:2]) / (math.hypot(*sizes[2:]) + 1 / self._penalty)
        violated = math.hypot(*steps[2:]) / math.hypot(*sizes[:2])
        self.residual = max(unsettled, violated)
        if self._projection:
            cut = self._projection.cut_probabilities(self._latest.beliefs).clip(0, 1)
            if self.finished and len(violated_cycles(self._projection.network, cut, 10 * CONVERGED)):
                self.residual = 10 * CONVERGED
        violated *= self.violation_weight
        if max(unsettled, violated) > IMBALANCE * min(unsettled, violated) > 0:
            self._anderson = Anderson()
            change = float(np.clip((violated / unsettled) ** 0.25, 1 / LARGEST_CHANGE, LARGEST_CHANGE))
            self._penalty *= change
            self._duals = self._duals / change
            self._iterate, self._latest = (
                _Iterate(*each[:2], *(multipliers / change for multipliers in each[2:]))
                for each in (self._iterate, self._latest)
            )


def _orthonormal_basis(cardinalities: list[int], uniform: Floats) -> sparse.csr_array:
    """Of the vectors z that sum right: contrasts between each variable's states, and the uniform one."""
    contrasts = sparse.block_diag([*(helmert(count).T for count in cardinalities), np.zeros((1, 0))])
    return sparse.hstack([contrasts, uniform[:, None] / np.linalg.norm(uniform)], format="csr")


def _centred_numbers(
    indices: MomentIndices, uniform: Floats, corner: float
) -> tuple[sparse.csr_array, Floats, Floats]:
    """Orthonormal columns that give (x, 1) centred and scaled, the noise on that scale, and the way back."""
    numbers = np.zeros((indices.order, indices.numbering.shape[1]))
    numbers[indices.minimal] = indices.numbering
    means = uniform @ numbers
    model = indices.model
    owned = model.state_variables[:, None] == np.flatnonzero(model.cardinalities > 1)
    numbers[:-1, :-1] -= owned * means[:-1]
    norms = np.linalg.norm(numbers, axis=0)
    uncentred = np.diag(norms)
    uncentred[:, -1] = means / corner
    return sparse.csr_array(numbers / norms), noise(indices) / norms**2, uncentred
