"""A cvxpy program over the beliefs of a region graph, to read and extend. `solver` solves it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from messagepassing import Budget, Evidence, FactorGraph, InputError, Layout, Model, OverBudget
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.connectivity import relation
from messagepassing.consistency import Consistency
from messagepassing.cycles import Cycles, Network, ProjectionGraph
from messagepassing.elimination import bucket_tree, elimination_order
from messagepassing.formats import PathLike, as_evidence, as_model, listed_query
from messagepassing.penalties import HARMFUL, SLACK_RATIO
from messagepassing.regions import RegionGraph
from messagepassing.tables import maxima
from polytope.programs import solver
from polytope.programs.extensions import Extension, NotProvable, ProgramSource
from polytope.programs.room import BYTES_PER_TERM, require_room
from polytope.programs.solutions import Named, ProgramSolution

RESERVED = ("cuts", "triangles", "cycles")  # the names that the cycle inequalities take
TERMS_PER_TRIANGLE = 12
TINY = 1e-300  # keeps cvxpy's value of b ln(b / c) finite where rounding leaves b > 0 = c


@dataclass(frozen=True, eq=False)
class Program:
    """Maximise `objective` subject to `constraints`.

    `beliefs` has an item for each entry of `regions.layout`. Only those in `support` are variables, and
    the rest are the constant 0.
    """

    regions: RegionGraph
    consistency: Consistency
    support: Bools
    beliefs: cp.Expression
    costs: Floats  # θ less each table's maximum, and 0 off the support
    other_terms: cp.Expression | float  # of the objective, beside the costs
    stated: dict[str, cp.Constraint]  # all the constraints but the cycle inequalities
    memory: int  # the bytes that `constraints` may take
    all_cycles: bool = False  # whether the beliefs must also meet every cycle inequality
    moments: cp.Variable | None = None  # the moment matrix of a semidefinite program
    source: ProgramSource | None = None  # what a solution's `upper` is about

    @staticmethod
    def over(regions: RegionGraph, budget: Budget | None = None) -> "Program":
        """max ⟨θ, b⟩ over beliefs b ≥ 0 that sum to 1 in each region, and agree along each arc."""
        budget = budget or Budget()
        require_room(regions, budget)
        consistency = regions.consistency
        support = consistency.support(regions.theta > -np.inf)
        entries = np.flatnonzero(support)
        free = cp.Variable(max(len(entries), 1), name="beliefs", nonneg=True)
        beliefs = relation(entries, np.arange(len(entries)), len(support), free.size) @ free
        stated = {"consistency": consistency.matrix @ beliefs == consistency.right_side}

        # Each table sums to 1, so its largest cost moves into the constant.
        tops = maxima(regions.layout, np.where(support, regions.theta, -np.inf))
        costs = np.zeros(len(support))
        costs[entries] = regions.theta[entries] - tops[regions.layout.entry_factors[entries]]
        constant = math.fsum([*tops, regions.graph.constant])
        if constant == -math.inf:  # some factor is 0 everywhere, and cvxpy takes no infinite term
            stated["impossible"] = cp.sum(free) <= -1
            constant = 0.0
        return Program(regions, consistency, support, beliefs, costs, constant, stated, budget.memory)

    @property
    def objective(self) -> cp.Expression:
        return self.costs @ self.beliefs + self.other_terms

    @cached_property
    def is_linear(self) -> bool:
        return cp.Problem(cp.Maximize(self.objective), list(self.constraints)).is_lp()

    @property
    def projection(self) -> ProjectionGraph:
        if self.regions.layout is not self.regions.graph.layout:
            raise InputError("cycle inequalities need a program whose regions are the model's own factors")
        return ProjectionGraph(self.regions.layout)

    @cached_property
    def constraints(self) -> Named[cp.Constraint]:
        """By position or by name: consistency, those that were added, and last the cycle polytope's."""
        named = dict(self.stated)
        if self.all_cycles:
            named |= _cycle_constraints(self)
        return Named(named.values(), named)

    @cached_property
    def problem(self) -> cp.Problem:
        """The whole program, for any of cvxpy's solvers.

        They fail beside huge penalties. Forbidding those that an optimum avoids leaves the optimum as it is.
        """
        avoided = self.costs < -HARMFUL * SLACK_RATIO
        if not avoided.any() or (optimum := self.solve().beliefs) is None:
            return cp.Problem(cp.Maximize(self.objective), list(self.constraints))
        avoided &= optimum == 0
        objective = np.where(avoided, 0.0, self.costs) @ self.beliefs + self.other_terms
        return cp.Problem(cp.Maximize(objective), [*self.constraints, avoided @ self.beliefs == 0])

    def plus(self, term: cp.Expression | float) -> "Program":
        """With a concave term added to the objective."""
        return replace(self, other_terms=term + self.other_terms)

    def subject_to(self, *constraints: cp.Constraint, **named: cp.Constraint) -> "Program":
        """With more constraints. One that is given no name is named by its position."""
        numbered = {str(place): each for place, each in enumerate(constraints, len(self.stated))}
        for each in (*constraints, *named.values()):
            if not isinstance(each, cp.Constraint):
                raise InputError(f"each argument must be one cvxpy constraint, not a {type(each).__name__}")
        for name in named:
            if name in (*self.stated, *RESERVED) or name.isdigit():
                raise InputError(f"the constraint name {name!r} is taken")
        return replace(self, stated=self.stated | numbered | named)

    def solve(self, budget: Budget | None = None, cycles: Cycles | None = None) -> ProgramSolution:
        """The optimum of `problem`. Cycle inequalities are added as they are needed, after `cycles`."""
        budget = budget or Budget(memory=self.memory)
        seconds = budget.seconds_left
        solution = solver.solve(self, budget, cycles)
        try:
            return replace(solution, extension=Extension.of(self, seconds, budget.memory))
        except NotProvable as reason:
            return replace(solution, extension=str(reason))

    def relaxing(
        self, name: str, model: Model | FactorGraph | PathLike, evidence: Evidence | PathLike | None
    ) -> "Program":
        """Known as the relaxation of the model that `relax` calls `name`. No certificate is about a graph."""
        if isinstance(model, FactorGraph):
            return self
        model = as_model(model)
        return replace(self, source=ProgramSource(name, model, dict(as_evidence(model, evidence)), self))

    def marginal(self, *variables: object) -> cp.Expression:
        """The belief over variables that share a region, with an axis for each.

        An observed variable goes with any others. Its axis has the model's states, with 0 at all but one.
        """
        scope, observed = self._indices(variables), self.source.evidence if self.source else {}
        sums = self._sums([variable for variable in scope if variable not in observed] or scope[:1])
        states = self.source.model.cardinalities if self.source else self.regions.layout.cardinalities
        possible = np.zeros(states[scope], bool)
        possible[tuple(observed.get(variable, slice(None)) for variable in scope)] = True
        placed = relation(np.flatnonzero(possible), np.arange(sums.shape[0]), possible.size, sums.shape[0])
        return cp.reshape((placed @ sums) @ self.beliefs, possible.shape, order="C")

    def entropy(self, region: object, *, given: object = ()) -> cp.Expression:
        """H(region | given), which is concave. Each is a variable or several, and all share a region."""
        variables, condition = self._indices(region), self._indices(given)
        joint = self._sums(condition + variables)
        rows = np.flatnonzero(joint @ self.support)
        if not condition:
            return cp.sum(cp.entr(joint[rows] @ self.beliefs))
        states = math.prod(self.regions.layout.cardinalities[variables])
        totals = sparse.kron(sparse.eye_array(joint.shape[0] // states), np.ones((1, states)), "csr") @ joint
        return -cp.sum(cp.rel_entr(joint[rows] @ self.beliefs, totals[rows // states] @ self.beliefs + TINY))

    def entropies(self, weights: Floats) -> cp.Expression | float:
        """Σ_r weights[r] · H(b_r) over all the regions, which cvxpy compiles far faster than a sum."""
        entry_weights = weights[self.regions.layout.entry_factors]
        entries = np.flatnonzero(self.support & (entry_weights != 0))
        return entry_weights[entries] @ cp.entr(self.beliefs[entries]) if len(entries) else 0.0

    def conditional_entropies(self, weights: Floats) -> cp.Expression | float:
        """Σ weights[a] · H(b_p | b_c) over all arcs a = p → c, with H(b_p | b_c) = −Σ b_p ln(b_p / b_c)."""
        layout, arcs = self.regions.layout, np.flatnonzero(weights)
        parents = self.regions.parents[arcs]
        parent_entries, child_entries, rows = layout.arc_entries(parents, self.regions.children[arcs])
        kept = self.support[parent_entries]
        if not kept.any():
            return 0.0
        joint = self.beliefs[parent_entries[kept]]
        given = self.beliefs[child_entries[rows[kept]]]
        divergences = cp.rel_entr(joint, given + TINY)
        return -np.repeat(weights[arcs], layout.sizes[parents])[kept] @ divergences

    def _indices(self, variables: Any) -> list[int]:
        """Of one variable or several. A model's are given as in a query, and a graph's by index."""
        if isinstance(variables, str) or not isinstance(variables, Iterable):
            variables = [variables]
        return listed_query(self.source.model, variables) if self.source else list(variables)

    def _sums(self, variables: Sequence[int]) -> sparse.csr_array:
        """The matrix that sums the smallest region with these variables down to their joint states."""
        layout = self.regions.layout
        held = np.bincount(layout.slot_factors, np.isin(layout.scope_variables, variables))
        holders = np.flatnonzero(held == len(variables))
        if not (variables and len(holders)):
            raise InputError(f"no region of the program holds the variables {tuple(variables)}")
        region = holders[[np.argmin(layout.sizes[holders])]]
        wider = layout.extended(np.array([len(variables)]), np.array(variables))
        rows = wider.projection(region, np.array([layout.factor_count]))
        return relation(rows, layout.entries_of(region), wider.sizes[-1], layout.entry_count)


def _cycle_constraints(program: Program) -> dict[str, cp.Constraint]:
    """All the cycle inequalities, stated by polynomially many constraints (Barahona 1993).

    Add chords to the projection graph until it is chordal, and give each a free probability of being cut.
    Each longer cycle's inequality is then a sum of triangles' inequalities. Conversely, if the links meet
    every cycle inequality, then the chords can be given values that meet those of the triangles.
    `cuts` ties each link to its factor's belief, and `triangles` has four inequalities for each.
    """
    projection, budget = program.projection, Budget(memory=program.memory)
    links = projection.link_count
    if not links:
        return {}
    try:
        projection.require_room(budget)
        link_bytes = BYTES_PER_TERM * projection.layout.sizes[projection.link_factors].sum(dtype=float)
        triangles = _triangles(projection.network, link_bytes, budget)
    except OverBudget as error:
        raise OverBudget(f"the cycle polytope is too large to state whole: {error}; use solve()") from None

    # Parallel links share an edge, since the cycle of two makes them equal.
    pairs = np.vstack([projection.network.ends, triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)])
    ends, edges = np.unique(np.sort(pairs), axis=0, return_inverse=True)
    cut = cp.Variable(len(ends), name="cut")
    # The row of a "cycle" of one even link gives the probability that this link is cut.
    each_link = Cycles(np.ones(links, np.int64), np.arange(links), np.zeros(links, bool))
    constraints = {"cuts": cut[edges[:links]] == projection.rows(each_link)[0] @ program.beliefs}
    if len(triangles):
        a, b, c = (cut[side] for side in edges[links:].reshape(-1, 3).T)
        constraints["triangles"] = cp.hstack([a + b - c, b + c - a, c + a - b, 2 - a - b - c]) >= 0
    return constraints


def _triangles(network: Network, other_bytes: float, budget: Budget) -> Ints:
    """Those of a chordal completion: each node, with any two of its neighbours when it is eliminated."""
    binary = np.full(network.node_count, 2)
    layout = Layout(binary, 2 * np.arange(network.link_count + 1), network.ends.ravel())
    order = elimination_order(layout)
    degrees = order.log_sizes - 1  # nodes are binary, so log2 of a clique's table is its number of nodes
    count = np.dot(degrees, degrees - 1) / 2
    budget.require_memory(other_bytes + BYTES_PER_TERM * TERMS_PER_TRIANGLE * count)
    neighbours = bucket_tree(layout, order).buckets.layout.scopes()[network.link_count :]
    steps = zip(order.variables, neighbours, strict=True)
    triangles = [(node, *pair) for node, others in steps for pair in combinations(others, 2)]
    return np.array(triangles, np.int64).reshape(-1, 3)
