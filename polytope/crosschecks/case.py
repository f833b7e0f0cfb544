"""The model that the pairs are run on, and the results that several of them share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from messagepassing.arrays import Bools
from messagepassing.budget import Budget, OverBudget
from messagepassing.elimination import bucket_tree, eliminate, elimination_order
from messagepassing.errors import InputError
from messagepassing.graph import FactorGraph
from messagepassing.inference import Beliefs, Settings, Stop
from messagepassing.methods import method_named
from messagepassing.model import Model
from messagepassing.regions import RegionGraph, bethe, region_graph
from messagepassing.tables import finite
from polytope.crosschecks.checks import Broken, Check, Skip
from polytope.programs.concavity import is_acyclic
from polytope.programs.solutions import ProgramSolution, Termination
from polytope.proof.verdict import Question, pose
from polytope.provers.partition import exact_sum

TOLERANCE = 1e-6  # on values, relative to their size; and on residuals
BELIEF_TOLERANCE = 1e-4
ORDINARY_COST = 1e3  # a larger cost counts only for its rounding errors, or no other error would show
ROUNDING_SHARE = 1e-8  # times the tolerance, this is some tens of rounding errors
ENTRIES_PER_SECOND = 10**8  # what exact elimination is expected to manage
LARGEST_JUNCTION_TREE = 30_000  # entries
Result = TypeVar("Result")


@dataclass(eq=False)
class Case:
    """`graph` has evidence applied, zeros for penalties and no impossible state. `budget` is a pair's."""

    graph: FactorGraph
    maximised: Bools | None = None
    seed: int = 0
    budget: Budget = field(default_factory=Budget)
    _known: dict[object, Any] = field(default_factory=dict)

    def settings(self, **fields: Any) -> Settings:
        return Settings(**{"seed": self.seed, "budget": self.budget, **fields})

    def shared(self, key: object, compute: Callable[[], Result]) -> Result:
        """Compute once. A failure is remembered too, so that it costs time only once."""
        if key not in self._known:
            try:
                self._known[key] = compute()
            except (Skip, OverBudget, InputError) as reason:
                self._known[key] = Skip(str(reason))
            except Broken as fault:
                self._known[key] = fault
        if isinstance(known := self._known[key], Skip | Broken):
            raise known
        return known

    def run(self, method: str, maximised: Bools | None = None, **options: Any) -> Beliefs:
        """A method's result with these options, which may be unconverged or cut short."""

        def compute() -> Beliefs:
            settings = self.settings(maximised=maximised, budget=self.budget.fraction(1 / 2))
            beliefs = method_named(method)(self.graph, settings, **options)
            if beliefs.stop is Stop.CONTRADICTION:
                if method == "mean-field":  # its start is a guess
                    raise Skip("mean-field found no assignment of positive weight")
                raise Broken(f"{method} finds the model infeasible, but its MAP value is {self.best:.8g}")
            return beliefs

        return self.shared((method, *options.items()), compute)

    @cached_property
    def model(self) -> Model:
        """The graph less its constant."""
        return Model(self.graph.layout, self.graph.theta, True)

    @property
    def exact(self) -> Beliefs:
        """ln Z and the marginals, from the checker, which reaches wider models than elimination.

        The marginals are the middles of intervals, of which `residual` is the largest radius.
        """

        def contract() -> Beliefs:
            problem = pose(self.model, Question("mar"), self.budget)
            if (bound := exact_sum(problem, marginals=True)) is None:
                raise Skip("the exact sum does not fit the time and memory")
            lower, upper, marginals, _ = bound.about(problem.origin)
            if upper == -math.inf or marginals is None:
                raise Skip("no assignment has positive weight")
            if not self.excess(upper, lower) <= TOLERANCE:
                raise Skip(f"the exact sum is too wide to tell: ln Z is known only to {upper - lower:.2g}")
            radius = float(np.ptp(marginals, axis=0).max(initial=0)) / 2
            return Beliefs(Stop.FINISHED, 0, radius, self.graph.constant + upper, np.mean(marginals, axis=0))

        return self.shared("ln Z", contract)

    @property
    def best(self) -> float:
        """The MAP value."""
        everything = np.ones(self.graph.layout.variable_count, bool)
        return number(self.shared("MAP", lambda: self.eliminated(everything)).value)

    def eliminated(self, maximised: Bools | None) -> Beliefs:
        layout = self.graph.layout
        searching = self.budget.fraction(1 / 4)
        order = elimination_order(layout, last=maximised, seed=self.seed, budget=searching, widest=32)
        if order.total > ENTRIES_PER_SECOND * self.budget.seconds_left:
            raise Skip(f"exact inference needs a table of 2^{order.log_largest:.0f} entries")
        result = eliminate(self.graph, bucket_tree(layout, order), maximised, False, self.budget)
        if result.value == -math.inf:
            raise Skip("no assignment has positive weight")
        return result

    @property
    def junction_tree(self) -> RegionGraph:
        def build() -> RegionGraph:
            order = elimination_order(self.graph.layout, budget=self.budget, widest=20)
            if order.total > LARGEST_JUNCTION_TREE:
                raise Skip(f"a junction tree has 2^{order.log_total:.0f} entries, too many for a program")
            return region_graph(self.graph, "junction-tree", self.budget)

        return self.shared("junction tree", build)

    @cached_property
    def is_forest(self) -> bool:
        return is_acyclic(bethe(self.graph))

    @cached_property
    def _largest_entry(self) -> float:
        costs = -finite(self.graph.theta)
        counted = np.where(costs <= ORDINARY_COST, np.abs(costs), ROUNDING_SHARE * costs)
        return float(counted.max(initial=1))

    def excess(self, value: float | None, over: float | None) -> float:
        """value − over, relative to the size of the values and of the model's entries."""
        value, over = number(value), number(over)
        sizes = [abs(each) for each in (value, over) if math.isfinite(each)]
        return (value - over) / max([self._largest_entry, *sizes])


Pair = Callable[[Case], Check]


def number(value: float | None) -> float:
    """NaN, which fails every identity, in place of a value that a method should have given."""
    return math.nan if value is None else value


def solved(solution: ProgramSolution) -> ProgramSolution:
    if solution.status is Termination.INFEASIBLE:
        raise Skip("no beliefs fit the model's zeros")
    if not solution.finished:
        raise Skip(f"the solver's result is {solution.status}")
    return solution
