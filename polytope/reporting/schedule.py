"""Shares one time limit among a report's stages. What one stage leaves goes to the later ones."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial
from typing import Any

from messagepassing.budget import OverBudget, clock
from messagepassing.errors import InputError
from messagepassing.threads import in_background

LEAST_SECONDS = POLL_SECONDS = 0.05
GRACE_SECONDS = 0.5
OVERRUN_SHARE = 1 / 3  # of the time left, by which a stage may pass its own share


@dataclass(frozen=True)
class Skipped:
    """In place of a stage's result."""

    reason: str


INTERRUPTED = Skipped("the run was interrupted")


class Schedule:
    def __init__(self, seconds: float, weights: dict[str, float], announce: Callable[[str], None]) -> None:
        self.seconds, self.interrupted = seconds, False
        self._deadline = clock() + seconds
        self._waiting = dict(weights)
        self._announce = announce

    def run(self, stage: str, work: Callable[..., Any], unless: str = "") -> Any:
        """The result of `work(time_limit=its share)`, or Skipped. `unless` is a reason to skip it."""
        self._announce(stage)
        left, total = self._deadline - clock(), sum(self._waiting.values())
        share = left * self._waiting.pop(stage) / total
        if self.interrupted:
            return INTERRUPTED
        if unless or left < LEAST_SECONDS:
            return Skipped(unless or "the time limit left no room for it")
        patience = min(share + max(left * OVERRUN_SHARE, GRACE_SECONDS), left + GRACE_SECONDS)
        try:
            return _within(patience, partial(work, time_limit=max(share, LEAST_SECONDS)))
        except (InputError, OverBudget) as refusal:
            return Skipped(str(refusal).replace("`", ""))
        except Exception as error:  # the other stages' results still hold
            warnings.warn(f"the report's stage {stage!r} failed: {error!r}", RuntimeWarning, 2, source=error)
            return Skipped(f"it failed with {error!r}")
        except KeyboardInterrupt:
            self.interrupted = True
            return INTERRUPTED


def _within(seconds: float, work: Callable[[], Any]) -> Any:
    """Work on another thread, which is left behind if a library call keeps it far past its time."""
    deadline, working = clock() + seconds, in_background(work)
    while not wait([working], POLL_SECONDS).done:
        if clock() > deadline:
            raise OverBudget("it overran its share of the time")
    return working.result()
