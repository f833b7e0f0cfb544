"""A report's stages, in order. Each gets a share of the time that the earlier ones left."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from messagepassing import Budget, InputError, Layout, OverBudget
from messagepassing.budget import clock
from messagepassing.threads import finishes, in_background
from polytope.provers.relaxations.pacing import has_time_for

SEARCHES = {"MAP": 9.0, "ln Z and marginals": 7.0}
KIKUCHI_METHODS = ("gbp", "double-loop")
METHODS = {
    "bp": "Belief propagation",
    "trw": "Tree-reweighted BP",
    "mean-field": "Naive mean field",
    "gibbs": "Gibbs sampling",
    "ais": "Annealed importance sampling",
    "gbp": "Generalised BP",
    "double-loop": "Double-loop Kikuchi",
}
WEIGHTS = {
    **SEARCHES,
    "local relaxation": 3.0,
    "cycle relaxation": 5.0,
    "marginal relaxation": 1.0,
    "violated cycles": 0.5,
    "trw relaxation": 3.0,
    "trw-cycle relaxation": 2.0,
    **dict.fromkeys(METHODS, 0.7),
    "cross-checks": 4.0,
}
LEAST_SECONDS = 0.05
SETUP_PASSES = 40  # over the model, which a stage makes whatever its time limit
GRACE_SECONDS = 0.5
OVERRUN_SHARE = 1 / 3  # of the time left, by which a stage may pass its own share


@dataclass(frozen=True)
class NoResult:
    """In place of a stage's result: why it was skipped, or the fault that crashed it."""

    skipped: str | None = None
    error: str | None = None


def crashed(what: str, error: Exception) -> NoResult:
    warnings.warn(f"{what} failed: {error!r}", RuntimeWarning, 3, source=error)
    return NoResult(error=repr(error))


@dataclass
class Stages:
    budget: Budget
    announce: Callable[[str], None]
    interrupted: bool = False
    errors: list[str] = field(default_factory=list)
    layout: Layout | None = None  # that the stages work on, once it is known

    def run(self, stage: str, work: Callable[[float], Any], unless: str = "") -> Any:
        """The result of `work(its share in seconds)`, or NoResult. `unless` is a reason to skip it."""
        self.announce(stage)
        left = self.budget.seconds_left
        if self.interrupted:
            return NoResult("the run was interrupted")
        can_start = self.layout is None or has_time_for(SETUP_PASSES, self.layout, self.budget)
        if unless or left < LEAST_SECONDS or not can_start:
            return NoResult(unless or "the time limit left no room for it")
        to_come = list(WEIGHTS.values())[list(WEIGHTS).index(stage) :]
        share = max(left * WEIGHTS[stage] / sum(to_come), LEAST_SECONDS)
        try:
            # `solve` answers Ctrl-C itself, with its proof so far, if it is on this thread.
            result = work(share) if stage in SEARCHES else _on_own_thread(work, share, left)
        except (InputError, OverBudget) as refusal:
            return NoResult(str(refusal))
        except KeyboardInterrupt:
            self.interrupted = True
            return NoResult("the run was interrupted")
        except Exception as error:  # the other stages' results still hold
            result = crashed(f"the report's stage {stage!r}", error)
        self.interrupted = getattr(result, "interrupted", False)
        if fault := getattr(result, "error", None):
            self.errors.append(f"{stage}: {fault}")
        return result


def _on_own_thread(work: Callable[[float], Any], share: float, left: float) -> Any:
    """The work is left behind if a library call keeps it far past its share of the time."""
    deadline = clock() + min(share + max(left * OVERRUN_SHARE, GRACE_SECONDS), left + GRACE_SECONDS)
    working = in_background(lambda: work(share))
    if not finishes(working, lambda: clock() > deadline):
        raise OverBudget("it overran its share of the time")
    return working.result()
