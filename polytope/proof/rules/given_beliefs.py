"""The term that states some beliefs and a free energy, and asks how near they are to its fixed points."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of, owners_of
from messagepassing.budget import Budget
from messagepassing.display import Row, listed, marginal_lines, table
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.restriction import kept_apart, restrict, states_allowed
from polytope.output.verdicts import asked_rows
from polytope.output.wording import rounded
from polytope.proof.derivation import Interval, Problem, require, require_indices
from polytope.proof.questions import Question, Term, Verdict
from polytope.proof.rounding import Balls, accumulate, logs_of
from polytope.proof.rules.reductions import restricted_tables
from polytope.proof.rules.shifts import require_room, with_scopes


@dataclass(frozen=True, eq=False)
class FixedPointVerdict(Verdict):
    """A fixed point of the free energy lies within `radius` of the beliefs, if that is not None."""

    radius: float | None
    isolated: bool  # one within that radius is proved to have no others arbitrarily near it
    unique: bool  # the free energy is proved to have at most one fixed point
    free_energy: str  # "Bethe", "reweighted Bethe" or "region"
    merged: bool  # whether factors that share a scope were multiplied into one
    regions: list[list[int]] = field(repr=False)
    counting: Floats = field(repr=False)
    arcs: Ints = field(repr=False)  # a row (parent, child) for each two regions that must agree
    homes: Ints = field(repr=False)  # the region in which each factor is counted
    beliefs: tuple[Floats, ...] = field(repr=False)  # the marginals that were given
    table_regions: Ints = field(repr=False)  # the regions for which a table was given too
    table_beliefs: Floats = field(repr=False)  # those tables, end to end

    def lines(self, *details: Row) -> Iterator[str]:
        count = "there is at most one fixed point" if self.unique else "there may be several fixed points"
        if self.radius is None:
            yield f"{'proved' if self.unique else 'undecided'}: {count}; no radius was proved"
        else:
            kind = "an isolated" if self.isolated else "a"
            yield f"proved: {kind} fixed point lies within {rounded(self.radius, +1, 3)} of the beliefs"
            count = "it is the only fixed point" if self.unique else count
        numbers = [f"{number:.6g}" for number in np.unique(self.counting)]
        graph = f"{len(self.regions):,} regions and {len(self.arcs):,} arcs"
        rows = [
            ("uniqueness", count),
            ("free energy", f"{self.free_energy}, on {graph}"),
            ("counting numbers", listed(numbers, len(numbers))),
            ("factors", "merged where they share a scope" if self.merged else "as the model lists them"),
            ("beliefs", f"the marginals, and tables on {len(self.table_regions):,} regions"),
            *asked_rows(self),
        ]
        if self.free_energy == "region":
            rows.insert(2, ("regions", "the certificate's own choice, which may be any; see --json"))
        if self.radius is not None and not self.isolated:
            rows.insert(0, ("zeros", "its messages keep entries at 0 that the model allows"))
        yield from table([*rows, *details])
        yield "the given marginals:"
        yield from marginal_lines(
            self.model, lambda variable, state: [f"{self.beliefs[variable][state]:.10g}"]
        )


@dataclass(frozen=True, eq=False)
class FreeEnergy:
    """⟨theta, b⟩ + Σ_r counting[r] · H(b_r), with b_p agreeing with b_c on arcs p → c, in two layers."""

    layout: Layout
    theta: Balls
    counting: Floats
    parents: Ints
    children: Ints
    is_factor_graph: bool  # each region is a factor, and each arc joins a coupling to one of its variables
    budget: Budget

    @cached_property
    def is_inner(self) -> Bools:
        return np.bincount(self.children, minlength=len(self.counting)) > 0

    @cached_property
    def totals(self) -> Balls:
        """W: each region's counting number, plus those of its parents."""
        count = len(self.counting)
        terms = Balls.exact(np.append(self.counting, self.counting[self.parents]))
        return accumulate(count, np.append(np.arange(count), self.children), terms)

    @cached_property
    def is_plain(self) -> bool:
        """Whether every W is exactly 1, which makes the equations those of plain BP."""
        return bool(np.all(self.totals.middle == 1) and not self.totals.radius.any())


@dataclass(frozen=True, eq=False)
class GivenTables:
    """Given table k is factor k of `layout`, and is held against a marginal of the region `regions[k]`."""

    layout: Layout
    regions: Ints
    beliefs: Floats
    stray: float  # the largest belief in a state that the evidence rules out


@dataclass(frozen=True, eq=False)
class GivenBeliefs(Term):
    """Factor f is counted in region `homes[f]`. `beliefs` holds a table for each region in `tables`."""

    KEY: ClassVar[str] = "pseudomarginals"  # it sorts, and so is posed, after "likelihood"

    free_energy: str
    merged: bool
    arities: Ints
    variables: Ints
    counting: Floats
    parents: Ints
    children: Ints
    homes: Ints
    marginals: Floats
    tables: Ints
    beliefs: Floats

    def posed(self, model: Model, question: Question, problem: Problem) -> Problem:
        """The problem keeps its tables. Its terms gain the validated FreeEnergy and GivenTables."""
        others = {term.KEY for term in question.terms} - {self.KEY, "likelihood"}
        require(
            question.task == "pr" and not others, "pseudomarginals need task pr, and no term but likelihood"
        )
        require(question.terms[-1] is self, "pseudomarginals must be the last term")
        require(self.merged or not model.structured, "structured factors cannot be kept apart")
        allowed = states_allowed(model.layout, model.observed_states(dict(question.evidence)))
        factors = problem if self.merged else _unmerged(model, allowed, problem)
        require(factors.graph.constant > -np.inf, "every assignment has weight zero")
        energy = self._validated_energy(factors)
        require(self.free_energy in _names(energy), "the free energy is not what the term calls it")
        comparison = self._comparison(energy, len(model.cardinalities), allowed)
        return replace(problem, terms=(*problem.terms, energy, comparison))

    def concluded(self, model: Model, interval: Interval, gap: float | None, verdict: Verdict) -> Verdict:
        findings = interval.findings or {}
        regions = Layout(model.cardinalities, offsets_of(self.arities), self.variables)
        radius = float(findings["radius"][1]) if "radius" in findings else None
        return FixedPointVerdict(
            **vars(verdict),
            radius=radius,
            isolated="isolated_radius" in findings and bool(findings["isolated_radius"][1] <= radius),
            unique="fixed_points" in findings and bool(findings["fixed_points"][1] <= 1),
            free_energy=self.free_energy,
            merged=self.merged,
            regions=regions.scopes(),
            counting=self.counting,
            arcs=np.column_stack([self.parents, self.children]),
            homes=self.homes,
            beliefs=model.layout.per_variable(self.marginals),
            table_regions=self.tables,
            table_beliefs=self.beliefs,
        )

    def _validated_energy(self, factors: Problem) -> FreeEnergy:
        arities, variables, first = self.arities, self.variables, factors.layout.factor_count
        count = len(arities)
        require(np.all(arities >= 1) and sum(arities.tolist()) == len(variables), "the arities do not fit")
        require_indices(variables, factors.layout.variable_count, "a variable")
        require(
            np.all((np.diff(variables) > 0) | (np.diff(owners_of(arities)) > 0)), "a scope is not ascending"
        )
        require(len(self.counting) == count, "each region needs a counting number")
        require(len(self.homes) == first, f"each of the {first} factors needs a home")
        require(len(self.parents) == len(self.children), "each arc needs a parent and a child")
        require_indices(np.concatenate([self.parents, self.children, self.homes]), count, "a region")
        require(not np.isin(self.parents, self.children).any(), "a region is both a parent and a child")

        both = with_scopes(factors, arities, variables)
        layout = both.only(first + np.arange(count))
        above, below, places = _arc_entries(both, first + self.homes, np.arange(first), factors.budget)
        above = above - factors.layout.entry_count
        theta = accumulate(layout.entry_count, above, factors.entries.at(below[places]))
        _arc_entries(layout, self.parents, self.children, factors.budget)
        is_factor_graph = self._is_factor_graph(factors.layout)
        energy = FreeEnergy(
            layout, theta, self.counting, self.parents, self.children, is_factor_graph, factors.budget
        )
        require(np.all(self.counting[~energy.is_inner] > 0), "an outer counting number is not above 0")
        return energy

    def _comparison(self, energy: FreeEnergy, count: int, allowed: Bools) -> GivenTables:
        """The model has `count` variables. Any helpers of structured factors follow them."""
        layout = energy.layout
        require(len(self.marginals) == len(allowed), "each state of the model needs a marginal")
        require_indices(self.tables, layout.factor_count, "a region")
        require(np.all(np.diff(self.tables) > 0), "the tables are not ascending")
        require(len(self.beliefs) == layout.sizes[self.tables].sum(), "the beliefs do not fit the tables")
        given = layout.only(self.tables)
        singletons = Layout(layout.cardinalities, np.arange(count + 1), np.arange(count))
        return GivenTables(
            singletons.extended(given.arities, given.scope_variables),
            np.append(self.homes[:count], self.tables),
            np.append(self.marginals[allowed], self.beliefs),
            float(np.abs(self.marginals[~allowed]).max(initial=0)),
        )

    def _is_factor_graph(self, factors: Layout) -> bool:
        count = factors.variable_count
        pairs = [
            (self.arities, factors.arities),
            (self.variables, factors.scope_variables),
            (self.homes, np.arange(factors.factor_count)),
            (self.parents, factors.slot_factors[count:]),
            (self.children, factors.scope_variables[count:]),
        ]
        return all(np.array_equal(*pair) for pair in pairs)


def _names(energy: FreeEnergy) -> list[str]:
    """What the free energy may truly be called."""
    if not energy.is_factor_graph:
        return ["region"]
    return ["region", "reweighted Bethe", "Bethe"] if energy.is_plain else ["region", "reweighted Bethe"]


def _unmerged(model: Model, allowed: Bools, posed: Problem) -> Problem:
    """The posed problem, but with a coupling for each of the model's factors that is left with one."""
    apart = kept_apart(restrict(model.layout, allowed))
    entries = Balls.exact(model.entries) if model.is_log else logs_of(model.entries)
    couplings = restricted_tables(Balls.joined(entries, Balls.exact(np.zeros(1))), apart)
    states = posed.layout.state_count
    tables = Balls.joined(posed.entries.at(slice(states)), couplings.at(slice(states, -1)), posed.constant)
    return posed.child(tables, Interval.unchanged, apart.new)


def _arc_entries(layout: Layout, parents: Ints, children: Ints, budget: Budget) -> tuple[Ints, Ints, Ints]:
    """Raises ValueError unless each child lies inside its parent."""
    require(np.all(layout.arities[children] <= layout.arities[parents]), "a region is too small for its part")
    require_room(budget, layout, parents)
    return layout.arc_entries(parents, children)
