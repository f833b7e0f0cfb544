"""A model split into its summed and its maximised variables, and the two steps of EM between them."""

from functools import cached_property

import numpy as np

from messagepassing import Beliefs, FactorGraph, InputError, Layout, Settings, elimination
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.elimination.structured_mean_field import Subgraph
from messagepassing.restriction import states_allowed
from messagepassing.sumproduct.bp import bp, max_product

EXACT_ENTRIES = 2**22  # by default, a step is exact if its elimination forms no more entries than this
BYTES_PER_ENTRY = 16
STEP_ITERATIONS, STEP_TOLERANCE = 200, 1e-7


def query_mask(graph: FactorGraph, settings: Settings) -> Bools:
    if settings.maximised is None:
        raise InputError("marginal MAP needs a query: the variables to maximise")
    return np.asarray(settings.maximised, bool).reshape(graph.layout.variable_count)


class StepSolver:
    """Inference on graphs of one layout: by elimination if `exact` (by default, if cheap), or else by BP."""

    def __init__(
        self, layout: Layout, settings: Settings, exact: bool | None = None, entries: float = EXACT_ENTRIES
    ) -> None:
        budget = settings.budget
        self.tree = None
        self.settings = Settings(STEP_ITERATIONS, STEP_TOLERANCE, settings.seed, None, budget)
        if exact is False:
            return
        limit = min(np.inf if exact else entries, budget.memory / BYTES_PER_ENTRY)
        order = elimination.elimination_order(layout, budget=budget, widest=np.log2(max(limit, 2)))
        if order.total <= limit:
            self.tree = elimination.bucket_tree(layout, order)
        elif exact:
            largest = f"2^{order.log_largest:.0f}"
            raise InputError(f"exact steps need a table of {largest} entries: too many for memory")

    def sums(self, graph: FactorGraph, messages: Floats | None = None) -> Beliefs:
        """ln Z and the marginals. Raises OverBudget if an elimination is cut short."""
        if self.tree is None:
            return bp(graph, self.settings, messages=messages)
        return elimination.eliminate(graph, self.tree, None, True, self.settings.budget)

    def best(self, graph: FactorGraph) -> Ints | None:
        if self.tree is None:
            return max_product(graph, self.settings).assignment
        everything = np.ones(graph.layout.variable_count, bool)
        return elimination.eliminate(graph, self.tree, everything, False, self.settings.budget).assignment


class Split:
    """Assignments give all variables, with −1 for the summed ones; `exact` is as for `StepSolver`."""

    def __init__(self, graph: FactorGraph, settings: Settings, exact: bool | None = None) -> None:
        self.graph, self.settings, self.exact = graph, settings, exact
        query = query_mask(graph, settings)
        self.maximised = Subgraph.of(graph.layout, query)
        self.summed = Subgraph.of(graph.layout, ~query)

    def conditioned(self, assignment: Ints) -> FactorGraph:
        """θ(x, ·): the graph of the summed variables. Its layout is the same for every assignment."""
        chosen = np.zeros(self.maximised.layout.entry_count)
        chosen[self.maximised.layout.selected_entries(assignment[self.maximised.variables])] = 1
        return self.summed.expected(self.graph, self.maximised, chosen)

    def expectation(self, assignment: Ints) -> Beliefs:
        """The E-step: p(z | x) on the summed side, with ln Σ_z exp θ(x, z) as `log_z`."""
        return self._summing.sums(self.conditioned(assignment))

    def expected(self, posterior: Floats) -> FactorGraph:
        """E θ(·, z): the graph of the maximised variables, given a belief for each entry of the summed side.

        A factor is averaged under the joint posterior of its summed variables. In a pairwise model this is
        equation 17 of Jiang, Rai and Daumé's supplement.
        """
        return self.maximised.expected(self.graph, self.summed, posterior)

    def maximisation(self, posterior: Floats) -> Ints | None:
        """The M-step: the best assignment of `expected(posterior)`; None if that has no possible one."""
        best = self._maximising.best(self.expected(posterior))
        if best is None:
            return None
        assignment = np.full(self.graph.layout.variable_count, -1)
        assignment[self.maximised.variables] = best
        return assignment

    def marginals(self, assignment: Ints, summed_marginals: Floats) -> Floats:
        """For each state of the whole graph."""
        layout = self.graph.layout
        marginals = states_allowed(layout, assignment).astype(np.float64)
        marginals[self.summed.variables[layout.state_variables]] = summed_marginals
        return marginals

    def details(self, posterior: Beliefs) -> dict[str, bool]:
        """How far the value from an E-step can be trusted."""
        return {"exact_value": self._summing.tree is not None, "settled_value": posterior.converged}

    @cached_property
    def _summing(self) -> StepSolver:
        return StepSolver(self.summed.layout, self.settings, self.exact)

    @cached_property
    def _maximising(self) -> StepSolver:
        return StepSolver(self.maximised.layout, self.settings, self.exact)
