"""The terms that name a relaxation. Each defines the number `optimum`: the relaxation's own maximum."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, ClassVar, NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, owners_of
from messagepassing.display import Row
from messagepassing.model import Model
from messagepassing.structured import StructuredModel
from polytope.output.wording import interval as interval_text, rounded
from polytope.proof.derivation import Interval, Problem, require, require_indices
from polytope.proof.questions import OPTIONAL, Question, Term, Verdict
from polytope.proof.rules.feasibility import Polytope
from polytope.proof.rules.likelihoods import require_no_other_term
from polytope.proof.rules.shifts import require_room, with_scopes


class Optimum(NamedTuple):
    """lower ≤ a relaxation's optimum ≤ upper, with None for a side that is not proved.

    Both are −inf if the relaxation is proved to have no point.
    """

    lower: float | None = None
    upper: float | None = None

    def text(self) -> str:
        if self.upper == -math.inf:
            return "none: the relaxation is proved to have no point"
        if self.lower is None:
            return "not proved" if self.upper is None else f"at most {rounded(self.upper, +1)}"
        if self.upper is None:
            return f"at least {rounded(self.lower, -1)}"
        return f"in {interval_text(self.lower, self.upper)}"


@dataclass(frozen=True, eq=False)
class RelaxedVerdict(Verdict):
    relaxation: str  # as `relax` calls it
    definition: str  # what the name leaves open, in words
    optimum: Optimum
    parameters: dict[str, Any] | None = field(repr=False, metadata=OPTIONAL)  # the term's arrays

    def lines(self, *details: Row) -> Iterator[str]:
        """The optimum comes first. The status and the interval that follow are those of V."""
        yield f"relaxation {full_name(self.relaxation, self.definition)}: optimum {self.optimum.text()}"
        if self.parameters:
            details = ("parameters", f"{', '.join(self.parameters)} (see --json)"), *details
        yield from super().lines(*details)


def full_name(title: str, definition: str) -> str:
    return f"{title} ({definition})" if definition else title


@dataclass(frozen=True, eq=False)
class Relaxed(Term):
    """What all these terms share. A subclass has a `KEY`, and lists its names with their tasks."""

    name: str

    TASKS: ClassVar[dict[str, str]]
    ABOVE_V: ClassVar[bool] = True  # whether V ≤ optimum on every model

    def posed(self, model: Model, question: Question, problem: Problem) -> Problem:
        require(self.name in self.TASKS, f"{self.name[:40]!r} is not one of {', '.join(self.TASKS)}")
        require(question.task == self.TASKS[self.name], "the relaxation is of another task")
        require_no_other_term(question, self)
        if question.task == "map" and isinstance(model, StructuredModel):
            # A sum over helpers can exceed the maximum over any polytope, so V ≤ optimum would fail.
            observed = model.observed_states(dict(question.evidence))
            model.decomposition(summing=False).require_maximisable(observed)
        return problem

    def title(self) -> str:
        return self.name

    def details(self) -> str:
        return ""

    def definition(self, model: Model) -> str:
        """What the title leaves open. Structured factors are relaxed as their chains of small tables."""
        phrases = [self.details()]
        if isinstance(model, StructuredModel):
            helpers = len(model.decomposition(summing=self.TASKS[self.name] != "map").helper_owners)
            phrases += [f"with {_counted(helpers, 'helper variable')}"] if helpers else []
        return ", ".join(filter(None, phrases))

    def parameters(self) -> dict[str, Any] | None:
        """The fields that neither the title nor the definition states in full."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)} or None

    def concluded(self, model: Model, interval: Interval, gap: float | None, verdict: Verdict) -> Verdict:
        lower, upper = map(float, (interval.findings or {}).get("optimum", (-math.inf, math.inf)))
        if self.ABOVE_V:
            lower = max(lower, verdict.lower)
        has_lower = lower > -math.inf or upper == -math.inf
        optimum = Optimum(lower if has_lower else None, upper if upper < math.inf else None)
        return RelaxedVerdict(
            **vars(verdict),
            relaxation=self.title(),
            definition=self.definition(model),
            optimum=optimum,
            parameters=self.parameters(),
        )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@dataclass(frozen=True, eq=False)
class Polyhedral(Relaxed):
    """optimum = max of constant + ⟨θ, b⟩ + Σ_r κ_r H(b_r) over a polytope's b that are 0 at each zero."""

    def polytope(self, problem: Problem) -> Polytope:
        return Polytope.local(problem, cycles=self.name.endswith("cycle"))

    def counting(self, problem: Problem) -> Floats | None:
        """The double nearest to κ, for each table of the polytope. None stands for all 0."""
        return None

    def is_exact(self, problem: Problem) -> bool:
        """Whether optimum = V."""
        return False


@dataclass(frozen=True, eq=False)
class NamedPolytope(Polyhedral):
    """The linear program over the local, the cycle or the marginal polytope."""

    KEY = "relaxation"
    TASKS: ClassVar = dict.fromkeys(("local", "cycle", "marginal"), "map")

    def polytope(self, problem: Problem) -> Polytope:
        require(self.name != "marginal", "the marginal polytope has no listed constraints")
        return super().polytope(problem)

    def is_exact(self, problem: Problem) -> bool:
        return self.name == "marginal"


@dataclass(frozen=True, eq=False)
class Reweighted(Polyhedral):
    """The tree-reweighted free energy of equally likely forests. `members` is as in the rule `mixture`."""

    forests: int
    members: Bools

    KEY = "reweighted"
    TASKS: ClassVar = dict.fromkeys(("trw", "trw-cycle"), "pr")

    def posed(self, model: Model, question: Question, problem: Problem) -> Problem:
        layout = problem.layout
        couplings = layout.scopes()[layout.variable_count :]
        require(0 < self.forests <= max(len(couplings), 1), "the number of forests is out of range")
        require(len(self.members) == self.forests * len(couplings), "each coupling needs its flags")
        require(self._uses().all(), "a coupling is in no forest")
        for forest in self.members.reshape(self.forests, -1):
            problem.budget.require()
            require(_is_forest(compress(couplings, forest)), "a forest has a cycle")
        return super().posed(model, question, problem)

    def details(self) -> str:
        return _counted(self.forests, "forest")

    def counting(self, problem: Problem) -> Floats:
        count, uses = problem.layout.variable_count, self._uses()
        couplings, variables = problem.graph.arcs
        own = self.forests - np.bincount(variables, uses[couplings - count], count)
        return np.append(own, uses) / self.forests

    def _uses(self) -> Ints:
        return self.members.reshape(self.forests, -1).sum(axis=0)


def _is_forest(scopes: Iterable[list[int]]) -> bool:
    """Whether each scope joins variables that the earlier ones leave apart."""
    leaders: dict[int, int] = {}

    def root(variable: int) -> int:
        while (leader := leaders.get(variable, variable)) != variable:
            leaders[variable] = leaders.get(leader, leader)
            variable = leaders[variable]
        return variable

    for scope in scopes:
        roots = set(map(root, scope))
        if len(roots) < len(scope):
            return False
        leaders.update(dict.fromkeys(roots, min(roots)))
    return True


@dataclass(frozen=True, eq=False)
class RegionEnergy(Polyhedral):
    """A region graph's free energy. Factor f agrees with region `homes[f]`, and a parent with its child."""

    arities: Ints
    variables: Ints
    numbers: Floats  # κ
    homes: Ints
    parents: Ints
    children: Ints

    KEY = "regions"
    TASKS: ClassVar = {"region": "pr"}
    ABOVE_V = False

    def posed(self, model: Model, question: Question, problem: Problem) -> Problem:
        fits = np.all(self.arities > 0) and sum(self.arities.tolist()) == len(self.variables)
        require(fits, "the arities do not fit")
        require_indices(self.variables, problem.layout.variable_count, "a variable")
        ascending = (np.diff(self.variables) > 0) | (np.diff(owners_of(self.arities)) > 0)
        require(ascending.all(), "a scope is not in ascending order")
        require(len(self.numbers) == len(self.arities), "each region needs a counting number")
        require(len(self.homes) == problem.layout.factor_count, "each factor needs a home")
        require(len(self.parents) == len(self.children), "each arc needs a parent and a child")
        require_indices(
            np.concatenate([self.homes, self.parents, self.children]), len(self.arities), "a region"
        )
        layout, parents, children, _ = self.polytope(problem)
        require(
            np.all(layout.arities[children] <= layout.arities[parents]), "a child is wider than its parent"
        )
        require_room(problem.budget, layout, parents)
        layout.projection(parents, children)  # it raises ValueError unless each child lies inside its parent
        return super().posed(model, question, problem)

    def details(self) -> str:
        return _counted(len(self.arities), "region")

    def polytope(self, problem: Problem) -> Polytope:
        first = problem.layout.factor_count
        parents = first + np.append(self.homes, self.parents)
        children = np.append(np.arange(first), first + self.children)
        return Polytope(with_scopes(problem, self.arities, self.variables), parents, children)

    def counting(self, problem: Problem) -> Floats:
        return np.append(np.zeros(len(self.homes)), self.numbers)
