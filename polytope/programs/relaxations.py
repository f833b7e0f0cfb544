"""A model's relaxations. Those of MAP are max ⟨θ, b⟩ over beliefs b ≥ 0 that sum to 1, subject to:

    local       Σ_{x_f ~ x_v} b_f(x_f) = b_v(x_v)    for each factor f and each of its variables v
    cycle       the same, and Σ_{e not in F} P(e cut) + Σ_{e in F} P(e not cut) ≥ 1    for odd F in a cycle
    marginal    Σ_{x_c ~ x_s} b_c(x_c) = b_s(x_s)    for each clique c and separator s of a junction tree

Their optima are ordered: MAP = marginal ≤ cycle ≤ local.
"""

from dataclasses import replace

from messagepassing import Budget, Evidence, FactorGraph, Model
from messagepassing.formats import PathLike, as_evidence, as_model
from messagepassing.regions import Forests, bethe, greedy_cover, region_graph
from polytope.programs.entropies import free_energy_program
from polytope.programs.program import Program

Source = Model | FactorGraph | PathLike


def local_program(
    model: Source, evidence: Evidence | PathLike | None = None, *, budget: Budget | None = None
) -> Program:
    """max ⟨θ, b⟩ over beliefs in which each factor agrees with each of its variables."""
    return Program.over(bethe(as_graph(model, evidence)), budget).relaxing("local", model, evidence)


def cycle_program(
    model: Source, evidence: Evidence | PathLike | None = None, *, budget: Budget | None = None
) -> Program:
    """The local program with every cycle inequality."""
    return replace(local_program(model, evidence, budget=budget), all_cycles=True).relaxing(
        "cycle", model, evidence
    )


def marginal_program(
    model: Source, evidence: Evidence | PathLike | None = None, *, budget: Budget | None = None
) -> Program:
    """max ⟨θ, b⟩ over the marginal polytope, written as consistency on a junction tree."""
    return Program.over(region_graph(as_graph(model, evidence), "junction-tree", budget), budget).relaxing(
        "marginal", model, evidence
    )


def reweighted_program(
    model: Source,
    evidence: Evidence | PathLike | None = None,
    *,
    forests: Forests | None = None,
    cycles: bool = False,
    budget: Budget | None = None,
) -> Program:
    """max ⟨θ, b⟩ + Σ_v H(b_v) − Σ_f ρ_f I(b_f) ≥ ln Z, over the local or the cycle polytope."""
    graph = as_graph(model, evidence)
    regions = bethe(graph, (forests or greedy_cover(graph)).appearance)
    return replace(free_energy_program(regions, budget=budget), all_cycles=cycles).relaxing(
        "trw-cycle" if cycles else "trw", model, evidence
    )


def as_graph(source: Source, evidence: Evidence | PathLike | None) -> FactorGraph:
    if isinstance(source, FactorGraph):
        if evidence:
            raise TypeError("evidence goes with a model; a factor graph has had it applied")
        return source
    model = as_model(source)
    return FactorGraph.of(model, as_evidence(model, evidence))[0]
