"""Shares one time limit among a report's stages. What one stage leaves goes to the later ones."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from messagepassing.budget import OverBudget, clock
from messagepassing.errors import InputError

LEAST_SECONDS = 0.05


@dataclass(frozen=True)
class Skipped:
    """In place of a stage's result."""

    reason: str


INTERRUPTED = Skipped("the run was interrupted")


class Schedule:
    def __init__(self, seconds: float, weights: dict[str, float], announce: Callable[[str], None]) -> None:
        self.seconds, self.interrupted = seconds, False
        self._deadline, self._waiting, self._announce = clock() + seconds, dict(weights), announce

    def run(self, stage: str, work: Callable[..., Any], unless: str = "") -> Any:
        """The result of `work(time_limit=its share)`, or Skipped. `unless` is a reason to skip it."""
        self._announce(stage)
        left, total = self._deadline - clock(), sum(self._waiting.values())
        share = left * self._waiting.pop(stage) / total
        if self.interrupted:
            return INTERRUPTED
        if reason := unless or "the time limit left no room for it" * (left < LEAST_SECONDS):
            return Skipped(reason)
        try:
            result = work(time_limit=max(share, LEAST_SECONDS))
            self.interrupted = getattr(result, "interrupted", False)
        except (InputError, OverBudget) as refusal:
            result = Skipped(str(refusal).replace("`", ""))
        except Exception as error:  # the other stages' results still hold
            warnings.warn(f"the report's stage {stage!r} failed: {error!r}", RuntimeWarning, 2, source=error)
            result = Skipped(f"it failed with {error!r}")
        except KeyboardInterrupt:
            result, self.interrupted = INTERRUPTED, True
        return result
