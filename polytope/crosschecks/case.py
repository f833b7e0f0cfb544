"""The model that the pairs are run on, and the results that several of them share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np

from messagepassing import Beliefs, Budget, FactorGraph, InputError, Model, OverBudget, Settings, Stop
from messagepassing.arrays import Bools, Floats
from messagepassing.budget import BYTES_PER_ENTRY
from messagepassing.elimination import Order, bucket_tree, eliminate, elimination_order
from messagepassing.methods import method_named
from messagepassing.regions import RegionGraph, bethe, convex, greedy_cover, region_graph
from messagepassing.speeds import speeds
from messagepassing.sumproduct.gbp import RegionBeliefs
from messagepassing.tables import finite
from polytope.crosschecks.checks import TOLERANCE, Broken, Check, Skip, Unconverged, finding
from polytope.crosschecks.reuse import Reused
from polytope.programs import ProgramSolution, Termination, is_acyclic
from polytope.programs.room import require_room
from polytope.proof.questions import Question
from polytope.proof.verdict import pose
from polytope.provers.partition import exact_sum

ORDINARY_COST = 1e3  # a larger cost counts only for its rounding errors, or no other error would show
ROUNDING_SHARE = 1e-8  # times the tolerance, this is some tens of rounding errors
ELIMINATION_READS = 5  # of each entry of a clique, in exact elimination
LARGEST_JUNCTION_TREE = 30_000  # entries
MOST_WALKS = 10**6  # of three steps, from which the loops of four are found
KEPT_BYTES_PER_ENTRY = 200  # of the model, in all the beliefs, messages and regions that pairs share
MOST_KEPT_SHARE = 0.25  # of the memory
COPY_BYTES_PER_SLOT = 100  # in a prover's working copies, beside those of the entries
ORDER_BYTES_PER_SLOT = 150  # in the search for an elimination order
INFEASIBLE = "no assignment has positive weight"
Function = TypeVar("Function", bound=Callable[..., Any])


def shared(compute: Function) -> Function:
    """Compute once for each case and arguments. A failure is remembered too, so it costs time only once."""

    @wraps(compute)
    def remembered(case: "Case", *arguments: object) -> object:
        key = compute, arguments
        if key not in case.known:
            try:
                case.known[key] = compute(case, *arguments)
            except (Skip, Broken, OverBudget, InputError) as failure:
                case.known[key] = _bare(failure)
        if isinstance(case.known[key], Exception):
            raise _bare(case.known[key])
        return case.known[key]

    return cast(Function, remembered)


@dataclass(eq=False)
class Case:
    """`graph` has evidence applied, zeros for penalties and no impossible state. `budget` is a pair's."""

    graph: FactorGraph
    maximised: Bools | None = None
    seed: int = 0
    budget: Budget = field(default_factory=Budget)
    known: dict[object, Any] = field(default_factory=dict)
    reused: Reused = field(default_factory=Reused)

    def begin_pair(self, budget: Budget) -> None:
        """Give the next pair the memory that shared results leave. If they could take too much, they go."""
        kept = KEPT_BYTES_PER_ENTRY * self.graph.layout.entry_count
        if kept > MOST_KEPT_SHARE * budget.memory:
            self.known = {key: value for key, value in self.known.items() if _holds_no_array(value)}
            kept = 0
        self.budget = budget.within(memory=budget.memory - kept)

    def budget_beside_copy(self) -> Budget:
        """What is left for a prover, which makes working copies of the model for itself."""
        layout = self.graph.layout
        tables = BYTES_PER_ENTRY * layout.entry_count
        copies = tables + COPY_BYTES_PER_SLOT * len(layout.scope_variables)
        self.budget.require(copies + tables)  # a prover refuses to start with less than `tables`
        return self.budget.within(memory=self.budget.memory - copies)

    def settings(self, iterations: int | None = None) -> Settings:
        return Settings(iterations, seed=self.seed, budget=self.budget)

    @shared
    def run(self, method: str, regions: str | None = None, /) -> Beliefs:
        """A method's result, which may be unconverged or cut short."""
        options = {} if regions is None else {"regions": self.regions(regions)}
        maximised = self.maximised if method == "hybrid" else None
        settings = Settings(seed=self.seed, maximised=maximised, budget=self.budget.fraction(1 / 2))
        result = method_named(method)(self.graph, settings, **options)
        if result.stop is not Stop.CONTRADICTION:
            return result
        raise Broken(f"{method} finds the model infeasible, but its MAP value is {self.best:.8g}")

    def fixed_point(self, method: str, regions: str = "bethe") -> tuple[Beliefs, Floats]:
        """A method's converged result, and its belief in each entry of its regions."""
        result = self.run(method, regions) if method in ("gbp", "double-loop") else self.run(method)
        beliefs = result.region_beliefs if isinstance(result, RegionBeliefs) else result.factor_beliefs
        if result.stop is Stop.TIME_LIMIT or beliefs is None:
            raise Skip(f"{method} did not converge in time")
        if not result.converged:
            note = f"it did not converge in {result.iterations:,} iterations"
            raise Unconverged(finding(math.nan, note))  # it has no answer whose distance could be given
        return result, beliefs

    @cached_property
    def model(self) -> Model:
        """The graph less its constant."""
        return Model(self.graph.layout, self.graph.theta, True)

    @property
    @shared
    def exact(self) -> Beliefs:
        """ln Z and the marginals, from the checker, which reaches wider models than elimination.

        The marginals are the middles of intervals, of which `residual` is the largest radius.
        """
        if self.reused.exact is not None:
            return self.reused.exact
        problem = pose(self.model, Question("mar"), self.budget_beside_copy())
        if (bound := exact_sum(problem, marginals=True)) is None:
            raise Skip("the exact sum does not fit the time and memory")
        lower, upper, marginals, *_ = bound.about(problem.origin)
        if upper == -math.inf or marginals is None:
            raise Skip(INFEASIBLE)
        if not self.excess(upper, lower) <= TOLERANCE:
            raise Skip(f"the exact sum is too wide to tell: ln Z is known only to {upper - lower:.2g}")
        radius = float(np.ptp(marginals, axis=0).max(initial=0)) / 2
        return Beliefs(Stop.FINISHED, 0, radius, self.graph.constant + upper, np.mean(marginals, axis=0))

    @property
    @shared
    def best(self) -> float:
        """The MAP value."""
        if self.reused.best is not None:
            return self.reused.best
        return self.eliminated(np.ones(self.graph.layout.variable_count, bool))

    def eliminated(self, maximised: Bools | None) -> float:
        layout = self.graph.layout
        order = self._order(self.budget.fraction(1 / 4), 32, last=maximised, seed=self.seed)
        if ELIMINATION_READS * speeds().entry * order.total > self.budget.seconds_left:
            raise Skip(f"exact inference needs a table of 2^{order.log_largest:.0f} entries")
        value = eliminate(self.graph, bucket_tree(layout, order), maximised, False, self.budget).value
        if value == -math.inf:
            raise Skip(INFEASIBLE)
        return number(value)

    def _order(self, budget: Budget, widest: int, last: Bools | None = None, seed: int = 0) -> Order:
        layout = self.graph.layout
        budget.require_memory(ORDER_BYTES_PER_SLOT * len(layout.scope_variables))
        return elimination_order(layout, last=last, seed=seed, budget=budget, widest=widest)

    @shared
    def regions(self, name: str, /) -> RegionGraph:
        layout = self.graph.layout
        if name == "trw":
            require_room(bethe(self.graph), self.budget)  # first, since a dense graph has many forests
            return bethe(self.graph, greedy_cover(self.graph).appearance)
        if name == "convex:4":
            return convex(self.regions("loops:4"))
        if name == "junction-tree":
            order = self._order(self.budget, 20)
            if order.total > LARGEST_JUNCTION_TREE:
                raise Skip(f"a junction tree has 2^{order.log_total:.0f} entries, too many for a program")
        if name != "loops:4":
            return region_graph(self.graph, name, self.budget)
        degrees = np.bincount(layout.scope_variables, layout.arities[layout.slot_factors] - 1)
        if not self.is_forest and (degrees**3).sum() > MOST_WALKS:
            raise Skip("the graph is too dense to list its loops of four")
        loops = region_graph(self.graph, name, self.budget)
        require_room(loops, self.budget)
        return loops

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


def _bare(failure: Exception) -> Exception:
    """Without the traceback, which holds every frame's arrays. Once Dask is loaded, `copy` would keep it."""
    return type(failure)(*failure.args)


def _holds_no_array(result: object) -> bool:
    return isinstance(result, float | Exception)


def number(value: float | None) -> float:
    """NaN, which fails every identity, in place of a value that a method should have given."""
    return math.nan if value is None else value


def solved(solution: ProgramSolution) -> ProgramSolution:
    if solution.status is Termination.INFEASIBLE:
        raise Skip("no beliefs fit the model's zeros")
    if not solution.finished:
        raise Skip(f"the solver's result is {solution.status}")
    return solution
