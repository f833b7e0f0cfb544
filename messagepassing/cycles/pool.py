"""The cut pool that every cutting-plane loop keeps: cycle inequalities, each with a multiplier and an age."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.cycles.inequalities import Cycles


@dataclass(frozen=True, eq=False)
class CutPool:
    """It is immutable, so the leaves of a search can share one."""

    cycles: Cycles = field(default_factory=Cycles.joined)
    multipliers: Floats = field(default_factory=lambda: np.zeros(0))
    idle_rounds: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # in a row with multiplier 0

    def __len__(self) -> int:
        return len(self.cycles)

    def __getitem__(self, chosen: Ints | Bools) -> CutPool:
        return CutPool(self.cycles[chosen], self.multipliers[chosen], self.idle_rounds[chosen])

    def plus(self, found: Cycles) -> CutPool:
        """With those of the inequalities that it lacks appended, each with a multiplier of 0."""
        return self.extended(found.without(self.cycles))

    def extended(self, new: Cycles) -> CutPool:
        """The same, for inequalities that it is known to lack."""
        return CutPool(
            Cycles.joined(self.cycles, new),
            np.append(self.multipliers, np.zeros(len(new))),
            np.append(self.idle_rounds, np.zeros(len(new), np.int64)),
        )

    def priced(self, multipliers: Floats) -> CutPool:
        """After a round that gave these multipliers."""
        return CutPool(self.cycles, multipliers, np.where(multipliers > 0, 0, self.idle_rounds + 1))

    def binding(self, least: float = 0.0) -> CutPool:
        """The inequalities whose multipliers exceed `least`."""
        return self[self.multipliers > least]
