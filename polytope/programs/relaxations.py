"""A model's relaxations. Those of MAP are max ⟨θ, b⟩ over beliefs b ≥ 0 that sum to 1, subject to:

    local       Σ_{x_f ~ x_v} b_f(x_f) = b_v(x_v)    for each factor f and each of its variables v
    cycle       the same, and Σ_{e not in F} P(e cut) + Σ_{e in F} P(e not cut) ≥ 1    for odd F in a cycle
    level K     Σ_{x_s ~ x_t} b_s(x_s) = b_t(x_t)    for all sets t ⊂ s of at most K variables (Sherali-Adams)
    marginal    Σ_{x_c ~ x_s} b_c(x_c) = b_s(x_s)    for each clique c and separator s of a junction tree

Their optima are ordered: MAP = marginal ≤ cycle ≤ local, and marginal ≤ level K + 1 ≤ level K ≤ local.
"""

from dataclasses import replace
from numbers import Integral

from messagepassing import Budget, Evidence, FactorGraph, InputError, Model
from messagepassing.formats import PathLike, as_evidence
from messagepassing.likelihoods import Likelihoods, weighted
from messagepassing.regions import Forests, bethe, greedy_cover, region_graph
from messagepassing.regions.constructions import on_tables
from polytope.programs.entropies import free_energy_program
from polytope.programs.program import Program
from polytope.proof.rules.sherali_adams import sherali_adams_polytope

Source = Model | FactorGraph | PathLike
Observed = Evidence | PathLike | None


def local_program(
    model: Source,
    evidence: Observed = None,
    *,
    likelihood: Likelihoods | None = None,
    budget: Budget | None = None,
) -> Program:
    """max ⟨θ, b⟩ over beliefs in which each factor agrees with each of its variables."""
    graph, source = graph_and_source(model, evidence, likelihood)
    return Program.over(bethe(graph), budget).relaxing("local", *source)


def cycle_program(
    model: Source,
    evidence: Observed = None,
    *,
    likelihood: Likelihoods | None = None,
    budget: Budget | None = None,
) -> Program:
    """The local program with every cycle inequality."""
    graph, source = graph_and_source(model, evidence, likelihood)
    return replace(Program.over(bethe(graph), budget), all_cycles=True).relaxing("cycle", *source)


def sherali_adams_program(
    model: Source,
    level: int,
    evidence: Observed = None,
    *,
    connected: bool = False,
    likelihood: Likelihoods | None = None,
    budget: Budget | None = None,
) -> Program:
    """max ⟨θ, b⟩ over consistent beliefs on every set of `level` variables, or on every connected one."""
    if not isinstance(level, Integral) or level < 1:
        raise InputError(f"the level must be a whole number of 1 or more, not {level!r}")
    graph, source = graph_and_source(model, evidence, likelihood)
    layout, parents, children, _ = sherali_adams_polytope(graph.layout, level, connected, budget or Budget())
    name = f"sherali-adams:{level}{' connected' if connected else ''}"
    return Program.over(on_tables(graph, parents, children, layout), budget).relaxing(name, *source)


def marginal_program(
    model: Source,
    evidence: Observed = None,
    *,
    likelihood: Likelihoods | None = None,
    budget: Budget | None = None,
) -> Program:
    """max ⟨θ, b⟩ over the marginal polytope, written as consistency on a junction tree."""
    graph, source = graph_and_source(model, evidence, likelihood)
    return Program.over(region_graph(graph, "junction-tree", budget), budget).relaxing("marginal", *source)


def reweighted_program(
    model: Source,
    evidence: Observed = None,
    *,
    forests: Forests | None = None,
    cycles: bool = False,
    likelihood: Likelihoods | None = None,
    budget: Budget | None = None,
) -> Program:
    """max ⟨θ, b⟩ + Σ_v H(b_v) − Σ_f ρ_f I(b_f) ≥ ln Z, over the local or the cycle polytope."""
    graph, source = graph_and_source(model, evidence, likelihood, summing=True)
    regions = bethe(graph, (forests or greedy_cover(graph)).appearance)
    program = replace(free_energy_program(regions, budget=budget), all_cycles=cycles)
    return program.relaxing("trw-cycle" if cycles else "trw", *source)


def graph_and_source(
    source: Source, evidence: Observed, likelihood: Likelihoods | None, summing: bool = False
) -> tuple[FactorGraph, tuple[Source, Observed]]:
    """The graph, and the model and the evidence that it is of, with any file read once."""
    if isinstance(source, FactorGraph):
        if evidence or likelihood:
            raise TypeError("evidence goes with a model; a factor graph has had it applied")
        return source, (source, None)
    model = weighted(source, likelihood)
    observed = as_evidence(model, evidence)
    return FactorGraph.of(model, observed, summing=summing)[0], (model, observed)
