"""The semidefinite relaxation of max sᵀ C s over spins, with hypermetric inequalities, in low rank.

Each spin becomes a unit vector (Burer and Monteiro 2003), in single precision. Convergence is not proved,
and no bound needs it: any multipliers ≥ 0 give one, with a diagonal that one eigenvalue repairs.
"""

import math
from typing import NamedTuple

import numpy as np

from messagepassing import Budget
from messagepassing.arrays import Floats, Singles
from messagepassing.budget import polled_calls
from messagepassing.fields.lanes import aligned_zeros
from messagepassing.maxcut.augmented_mixing import BLOCK, Dynamics, Motion, fold_inequalities, iterate
from messagepassing.maxcut.hypermetric import Hypermetrics, violated

# The numbers of this block come from an evolution strategy on max-cut and QUBO models of 80 to 200 nodes.
TIGHTENING = Dynamics(inertia=0.45, friction=1.1, penalty=21.0, rate=0.48, floor=0.4)
SETTLING = Dynamics(inertia=0.65, friction=0.16, penalty=13.0, rate=0.0, floor=0.55)
ROUND_ITERATIONS = 10
SEARCHES, NEW_INEQUALITIES = 14, 9  # for each node in a round
NOISE = 0.08  # the length of a shake of each vector, without which lost dimensions would not come back
COOLING_ROUNDS = 15  # after so many, the noise has fallen by half

RANK_PER_ROOT, MOST_RANK = 3.6, 4 * BLOCK  # the inequalities need far more than the √2 of the plain program
CHEAP_SEARCH_NODES = 250  # a search takes time linear in the nodes, so beyond these there are no more of them
NEGLIGIBLE = 1e-6  # of the mean strength: single precision cannot tell a weaker node from a free one
LEAST_SCALE = 1e-100
MOST_MULTIPLIER = 1e3  # of a warm start, in mean strengths
MULTIPLIER_BITS = 20  # with 14, their rounding is what keeps many a leaf open
EIGENVALUE_MARGIN, ENTRY_MARGIN = 1e-12, 1e-14  # so that Cholesky's method succeeds on any machine
PARALLEL = 0.98  # the mean |cosine| from which the vectors are taken to stand for one set of spins
CHALLENGE_ROUNDS = 50  # if these prove nothing, the spins have close rivals, which a split separates
FIRST_MARGIN = 0.15  # of each coupling; well above the errors of the multipliers
RELENTING = 3.0  # the log of what a margin loses in a round, if its vectors contradict the spins


class SpinDual(NamedTuple):
    """Diag(diagonal) − C − Σ_c λ_c b_c b_cᵀ is positive definite, for λ = whole multipliers · 2^exponent."""

    pool: Hypermetrics
    exponent: int
    diagonal: Floats

    @property
    def bound(self) -> float:
        """In floating point."""
        return float(self.diagonal.sum() - math.ldexp(self.pool.multipliers.sum(), self.exponent))


def rank_for(count: int) -> int:
    blocks = math.ceil(RANK_PER_ROOT * math.sqrt(count) / BLOCK)
    return min(BLOCK * blocks, MOST_RANK)


def random_vectors(count: int) -> Singles:
    """A cold start for so many nodes."""
    return np.random.default_rng(0).standard_normal((count, rank_for(count)), np.float32)


class _Challenge:
    """Each coupling that some spins satisfy is weakened by a margin, and each other is strengthened.

    Multipliers that nearly prove the spins optimal even so have room to spare under the true couplings,
    and prove it exactly there. Without that room they would need more digits than a single has.
    """

    def __init__(self, singles: Singles, spins: Floats) -> None:
        self.spins = spins
        self._products = np.outer(spins, spins).astype(np.float32)
        self.margins = np.float32(FIRST_MARGIN) * np.abs(singles) * self._products
        self.rounds = 0

    def relent(self, vectors: Singles) -> None:
        """Lower the margins that let a rival of the spins win."""
        contradictions = (1 - self._products * (vectors @ vectors.T)) / 2
        self.margins *= np.exp(-RELENTING * contradictions)
        self.rounds += 1


class LowRankRelaxation:
    """C is symmetric with a diagonal of 0. `estimate` is the latest Lagrangian, which is no bound."""

    def __init__(self, matrix: Floats, vectors: Singles, pool: Hypermetrics) -> None:
        self._matrix = matrix
        lengths = np.linalg.norm(matrix, axis=1)
        self._scale = max(float(lengths.mean()), LEAST_SCALE)
        self._singles = (matrix / self._scale).astype(np.float32)
        self._strengths = np.maximum(lengths / self._scale, NEGLIGIBLE)
        self._nodes = np.flatnonzero(self._strengths > NEGLIGIBLE)

        rows = (aligned_zeros(vectors.size, np.float32).reshape(vectors.shape) for _ in range(3))
        self.vectors, velocities, pulls = rows
        self.vectors[:] = vectors
        self.masses = self._strengths.astype(np.float32)
        self._motion = Motion(self.vectors, velocities, pulls, self.masses, self.masses.copy())
        self._pool = pool.priced(np.minimum(pool.multipliers / self._scale, MOST_MULTIPLIER))
        self._forces = self._pool.multipliers
        self.random = np.random.default_rng(len(matrix))
        self.rounds = 0
        self.estimate = math.inf
        self._challenge: _Challenge | None = None

    @property
    def is_challenged(self) -> bool:
        return self._challenge is not None

    @property
    def pool(self) -> Hypermetrics:
        return self._pool.priced(self._pool.multipliers * self._scale)

    def tighten(self, budget: Budget) -> None:
        """One round: renew the inequalities, shake the vectors, and iterate."""
        if self._challenge:
            self._challenge.relent(self.vectors)
            if self._challenge.rounds > CHALLENGE_ROUNDS:
                self._challenge = None
        if self.rounds and len(self._nodes) >= 3:
            self._renew_pool()
        self._shake(NOISE / (1 + self.rounds / COOLING_ROUNDS))
        self._iterate(TIGHTENING, ROUND_ITERATIONS, budget)
        self.rounds += 1

    def settle(self, iterations: int, budget: Budget) -> None:
        """Let the vectors come to rest at the present multipliers. A dual is only as good as their rest."""
        self._iterate(SETTLING, iterations, budget)

    def challenge(self, spins: Floats) -> None:
        """For some rounds, seek only a proof that these spins are optimal. `estimate` then means nothing."""
        self._challenge = _Challenge(self._singles, spins)
        self._pool = self._pool.tight_at(spins)
        self._forces = self._pool.multipliers

    def dual(self) -> SpinDual:
        """The forces, with the diagonal at which the vectors would be at rest."""
        forces = self._forces * self._scale
        exponent = math.frexp(max(forces.max(initial=0.0), NEGLIGIBLE * self._scale))[1] - MULTIPLIER_BITS
        whole = np.rint(np.ldexp(forces, -exponent))
        pool = self._pool.priced(whole).only(np.flatnonzero(whole))
        if self._challenge:
            return self._dual_at(self._challenge.spins[:, None], pool, exponent)

        dual = self._dual_at(self.vectors.astype(np.float64), pool, exponent)
        cosines = self.vectors @ self.vectors[np.argmax(self.masses)]
        if np.average(np.abs(cosines), weights=self._strengths) < PARALLEL:
            return dual
        spins = np.where(cosines > 0, 1.0, -1.0)
        exact = self._dual_at(spins[:, None], pool.tight_at(spins), exponent)  # if the relaxation is tight
        return min(dual, exact, key=lambda one: one.bound)

    def _dual_at(self, vectors: Floats, pool: Hypermetrics, exponent: int) -> SpinDual:
        """The nodes' fields, raised in proportion to their strengths until the matrix is just definite."""
        lagrangian = np.zeros_like(self._matrix)
        fold_inequalities(pool, 2.0**exponent, lagrangian)
        lagrangian += self._matrix
        fields = np.einsum("ij,ij->i", lagrangian @ vectors, vectors)
        roots = np.sqrt(self._strengths)
        values = np.linalg.eigvalsh((np.diag(fields) - lagrangian) / np.outer(roots, roots))
        shift = EIGENVALUE_MARGIN * max(values[-1], -values[0], self._scale) - values[0]
        diagonal = fields + shift * self._strengths + ENTRY_MARGIN * np.abs(lagrangian).sum(axis=1)
        return SpinDual(pool, exponent, diagonal)

    def _renew_pool(self) -> None:
        kept = self._pool.only(np.flatnonzero(self._pool.multipliers))
        count = min(len(self._nodes), CHEAP_SEARCH_NODES)
        seed = int(self.random.integers(2**62))
        found = violated(self.vectors, self._nodes, kept, SEARCHES * count, NEW_INEQUALITIES * count, seed)
        if self._challenge:
            found = found.tight_at(self._challenge.spins)
        self._pool = kept.extended(found)

    def _shake(self, length: float) -> None:
        uniform = self.random.random(self.vectors.shape, np.float32) - 0.5  # of variance 1/12
        self.vectors += length * math.sqrt(12 / len(uniform[0])) * uniform
        self.vectors /= np.linalg.norm(self.vectors, axis=1, keepdims=True)

    def _iterate(self, dynamics: Dynamics, iterations: int, budget: Budget) -> None:
        self._forces = np.zeros(len(self._pool.sizes))
        for call in polled_calls(iterations, len(self._forces) + len(self._nodes) ** 2 // 16, budget):
            matrix = self._singles - self._challenge.margins if self._challenge else self._singles.copy()
            value = iterate(matrix, self._motion, self._pool, self._forces, dynamics, len(call))
            self.estimate = value * self._scale
