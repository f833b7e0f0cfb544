"""The terms that name a relaxation. Each defines the number `optimum`: the relaxation's own maximum."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from messagepassing.model import Model
from polytope.proof.derivation import Interval, Problem, require
from polytope.proof.questions import Question, Term, Verdict


class Optimum(NamedTuple):
    """lower ≤ a relaxation's optimum ≤ upper, with None for a side that is not proved.

    Both are −inf if the relaxation is proved to have no point.
    """

    lower: float | None = None
    upper: float | None = None


@dataclass(frozen=True, eq=False)
class RelaxedVerdict(Verdict):
    relaxation: str  # as `relax` calls it
    definition: str  # what the name leaves open, in words
    optimum: Optimum


@dataclass(frozen=True, eq=False)
class Relaxed(Term):
    """What all these terms share. A subclass has a `KEY`, and lists its names with their tasks."""

    name: str

    TASKS: ClassVar[dict[str, str]]
    ABOVE_V: ClassVar[bool] = True  # whether V ≤ optimum on every model

    def posed(self, model: Model, question: Question, problem: Problem) -> Problem:
        require(self.name in self.TASKS, f"{self.name[:40]!r} is not one of {', '.join(self.TASKS)}")
        require(question.task == self.TASKS[self.name], "the relaxation is of another task")
        others = {term.KEY for term in question.terms if term is not self}
        require(others <= {"likelihood"}, "a relaxation goes with no other term but a likelihood")
        return problem

    def title(self) -> str:
        return self.name

    def definition(self) -> str:
        return ""

    def is_exact(self, model: Model, verdict: Verdict) -> bool:
        """Whether optimum = V."""
        return False

    def concluded(self, model: Model, interval: Interval, gap: float | None, verdict: Verdict) -> Verdict:
        lower, upper = map(float, (interval.findings or {}).get("optimum", (-math.inf, math.inf)))
        if self.ABOVE_V:
            lower = max(lower, verdict.lower)
        if self.is_exact(model, verdict):
            upper = min(upper, verdict.upper)
        has_lower = lower > -math.inf or upper == -math.inf
        optimum = Optimum(lower if has_lower else None, upper if upper < math.inf else None)
        return RelaxedVerdict(
            **vars(verdict), relaxation=self.title(), definition=self.definition(), optimum=optimum
        )


@dataclass(frozen=True, eq=False)
class NamedPolytope(Relaxed):
    """max constant + ⟨θ, b⟩ over the local, the cycle or the marginal polytope."""

    KEY = "relaxation"
    TASKS: ClassVar = dict.fromkeys(("local", "cycle", "marginal"), "map")

    def is_exact(self, model: Model, verdict: Verdict) -> bool:
        return self.name == "marginal"
