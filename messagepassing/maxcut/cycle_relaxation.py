"""The cycle relaxation of a maximum cut, solved by cutting planes without a simplex basis.

With the pool's inequalities A·cut ≥ b, any multipliers λ ≥ 0 bound the maximum by

    constant + Σ_links max(0, w + Aᵀλ) − bᵀλ.

They come from the proximal method of multipliers. A step maximises w·x − |x − cut|²/2τ over the pool,
roughly: by one sweep of coordinate descent on λ (Hildreth 1957), with x = clip(cut + τ·(w + Aᵀλ)).
Unlike coordinate descent on the bound itself, the proximal term leaves no corner to stall in. With a
single sweep for each step, convergence is not proved. Where many cycles share a link it takes two things:
a sweep goes forwards and then backwards, and that link's τ is shorter.
"""

import copy
import math
from typing import NamedTuple, Self

import numpy as np

from messagepassing import Budget
from messagepassing.arrays import Floats, Indices
from messagepassing.budget import polled_calls
from messagepassing.cycles import Cycles, nearby_cycles
from messagepassing.cycles.inequalities import CutPool
from messagepassing.cycles.separation import NEARBY, UNLIMITED
from messagepassing.kernels import kernel
from messagepassing.maxcut.contraction import MaxCut

STEP, MAX_STEP = 3.0, 1e9  # the range of τ, times a typical weight
ADAPT = 0.3  # τ aims at this multiple of how far the point moves for each unit that the multipliers do
CROWDED = 2  # a link in more than this many times its share of the pool takes shorter steps
OVERSHOOT = 1.5  # of each step
SWEEPS = 12  # in a round

LOCAL_ROUNDS = 4  # before the first exact search; from then on every other search is exact
FIRST_TOLERANCE, LAST_TOLERANCE = 0.3, 1e-6  # of separation
FEW = 0.02  # the tolerance is halved when an exact search grows the pool by less than this share
NEW_ITEMS_PER_LINK = 2  # the most that a round adds to the pool
MAX_IDLE_ROUNDS = 4  # that an inequality stays in the pool with a multiplier of 0

MAX_WINDOW = 100  # rounds over which `progress` can look back
FRACTIONAL = 0.01  # how far from 0 and 1 a link must be to be branched on
LEAST_STAKE = 0.01  # of a link, in typical weights


class PackedPool(NamedTuple):
    """Inequality c has `items[offsets[c] : offsets[c + 1]]`, each 2 · link + odd."""

    offsets: Indices
    items: Indices
    rates: Floats  # the change of each multiplier for a unit of violation
    multipliers: Floats


class CycleRelaxation:
    """`cut` is a nearly feasible point, and `bound` the value of the pool's multipliers in floating point.

    Arrays are replaced and never changed, so a shallow copy is independent.
    """

    def __init__(self, maxcut: MaxCut, pool: CutPool) -> None:
        self.maxcut = maxcut
        self.pool = pool
        self.cut = np.zeros(maxcut.network.link_count)
        self.free = np.ones(len(self.cut), bool)
        self._rounds = 0
        self._history: tuple[float, ...] = ()  # the best bound after each of the last rounds
        self._step, self._tolerance = STEP / maxcut.scale, FIRST_TOLERANCE
        self._evaluate()
        self.cut = (self._reduced > 0).astype(np.float64)

    def tighten(self, budget: Budget) -> None:
        """One round: drop idle inequalities, add violated ones, and take some steps."""
        self._renew_pool(budget)
        cut, multipliers = self.cut, self.pool.multipliers
        self._iterate(budget)
        self._evaluate()
        # Lengthen τ while the point creeps under multipliers that have settled, as it does near a tie.
        moved = np.sqrt(np.square(self.cut - cut).sum())
        changed = np.sqrt(np.square(self.pool.multipliers - multipliers).sum())
        factor = 2.0 if ADAPT * moved > self._step * changed else 0.5
        self._step = min(max(self._step * factor, STEP / self.maxcut.scale), MAX_STEP / self.maxcut.scale)
        self._rounds += 1
        best = min(self.bound, self._history[-1]) if self._history else self.bound
        self._history = (*self._history[-MAX_WINDOW:], best)

    def progress(self, window: int) -> float:
        """How far the bound fell in the last rounds; infinite until there have been so many."""
        return self._history[-window - 1] - self._history[-1] if len(self._history) > window else math.inf

    def branching_link(self) -> int | None:
        """A heavy fractional link between groups of nodes that each have much fractional weight at stake."""
        maxcut, network = self.maxcut, self.maxcut.network
        doubts = np.minimum(self.cut, 1 - self.cut)
        if doubts.max(initial=0) < FRACTIONAL:
            return None
        stakes = doubts * (np.abs(maxcut.weights) / maxcut.scale + LEAST_STAKE)
        roots, _ = maxcut.merged(np.flatnonzero(doubts < FRACTIONAL / 10), self.cut > 0.5)
        groups = roots[network.ends]
        at_stake = np.bincount(groups.ravel(), np.repeat(stakes, 2))[groups]
        return int(np.argmax(doubts * (doubts >= FRACTIONAL) * stakes * at_stake.prod(axis=1)))

    def fixing(self, link: int, cut: int) -> Self:
        """A copy in which one more link is held at 0 or 1."""
        child = copy.copy(self)
        child.cut, child.free = self.cut.copy(), self.free.copy()
        child.cut[link], child.free[link] = cut, False
        child._step, child._tolerance = STEP / self.maxcut.scale, FIRST_TOLERANCE
        child.bound, child._history = math.inf, ()
        return child

    def _renew_pool(self, budget: Budget) -> None:
        network = self.maxcut.network
        kept = np.flatnonzero(self.pool.idle_rounds <= MAX_IDLE_ROUNDS)
        # Runs of equal length let the processor predict the kernel's loops.
        by_length = np.argsort(self.pool.cycles.lengths[kept].astype(np.uint8), kind="stable")
        pool = self.pool[kept[by_length]]
        exact = self._rounds % 2 == 1 and self._rounds > LOCAL_ROUNDS
        reach = UNLIMITED if exact else NEARBY
        found = nearby_cycles(network, self.cut, self._tolerance, reach, budget=budget)
        found = _deepest(found.without(pool.cycles), self.cut, NEW_ITEMS_PER_LINK * network.link_count)
        if exact and len(found) <= FEW * len(pool):
            self._tolerance = max(self._tolerance / 2, LAST_TOLERANCE)
        self.pool = pool.extended(found)

    def _iterate(self, budget: Budget) -> None:
        cycles = self.pool.cycles
        uses = np.bincount(cycles.links, minlength=len(self.cut))
        crowding = np.maximum(uses / (CROWDED * (1 + uses.mean())), 1)
        steps = self._step * self.free / crowding
        curvatures = cycles.totals(steps[cycles.links])
        rates = 1 / np.where(curvatures > 0, curvatures, self._step)
        items = (2 * cycles.links + cycles.odd).astype(np.uint32)
        packed = PackedPool(cycles.offsets.astype(np.uint32), items, rates, self.pool.multipliers.copy())
        cut = self.cut.copy()
        aim = self.cut + steps * self._reduced
        for call in polled_calls(SWEEPS, len(items) + len(cut), budget):
            _sweep(packed, steps, cut, aim, len(call))
        self.cut = np.clip(cut, 0.0, 1.0)
        self.pool = self.pool.priced(packed.multipliers)

    def _evaluate(self) -> None:
        cycles, multipliers = self.pool.cycles, self.pool.multipliers
        weights = self.maxcut.weights
        shares = np.repeat(multipliers, cycles.lengths)
        rewards = np.bincount(2 * cycles.links + cycles.odd, shares, 2 * len(weights))
        if_cut, if_whole = rewards[::2], rewards[1::2]
        self._reduced = weights + if_cut - if_whole
        best = np.where(self.free, self._reduced > 0, self.cut)
        gains = if_whole + best * self._reduced
        self.bound = float(self.maxcut.constant + gains.sum() - multipliers.sum())


def _deepest(cycles: Cycles, cut: Floats, room: int) -> Cycles:
    """The inequalities whose planes lie furthest from the point, up to `room` items in all."""
    if len(cycles.links) <= room:
        return cycles
    order = np.argsort(cycles.slacks(cut) / np.sqrt(cycles.lengths))
    return cycles[np.sort(order[np.cumsum(cycles.lengths[order]) <= room])]


@kernel
def _sweep(pool: PackedPool, steps: Floats, cut: Floats, aim: Floats, sweeps: int) -> None:
    """Proximal steps, which keep aim = cut + steps · (w + Aᵀλ)."""
    offsets, items, rates, multipliers = pool
    one = np.uint32(1)
    count = len(multipliers)
    for _ in range(sweeps):
        for turn in range(2 * count):
            cycle = min(turn, 2 * count - 1 - turn)
            slack = -1.0
            for index in range(offsets[cycle], offsets[cycle + 1]):
                item = items[index]
                slack += abs(min(1.0, max(0.0, aim[item >> one])) - (item & one))
            change = max(-multipliers[cycle], -slack * rates[cycle])
            if change != 0:
                multipliers[cycle] += change
                for index in range(offsets[cycle], offsets[cycle + 1]):
                    item = items[index]
                    aim[item >> one] += (1.0 - 2.0 * (item & one)) * change * steps[item >> one]
        for link in range(len(cut)):
            move = OVERSHOOT * (min(1.0, max(0.0, aim[link])) - cut[link])
            aim[link] += move
            cut[link] += move
