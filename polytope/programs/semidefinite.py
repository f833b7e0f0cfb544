"""The relaxations that keep the moment matrix positive semidefinite.

With z = (the indicator of each state but a variable's first, 1), the matrix M stands for E[z zᵀ].

    sdp         max ⟨θ, b⟩ over local beliefs b and M ⪰ 0, where M holds b wherever two states share a factor
    sdp-cycle   the same, with every cycle inequality
    log-det     the same as sdp, plus the entropy of a Gaussian with the covariance of x + uniform noise

MAP ≤ sdp-cycle ≤ sdp ≤ local, and ln Z ≤ log-det (Wainwright and Jordan 2006).
"""

from dataclasses import replace

import cvxpy as cp
import numpy as np

from messagepassing import Budget, FactorGraph
from messagepassing.likelihoods import Likelihoods
from messagepassing.moments.admm import BYTES_PER_PLACE
from messagepassing.moments.indices import FREE, MomentIndices
from messagepassing.moments.points import gaussian_constant, noise, paired_regions
from polytope.programs.program import Program
from polytope.programs.relaxations import Observed, Source, graph_and_source


def sdp_program(
    model: Source,
    evidence: Observed = None,
    *,
    cycles: bool = False,
    likelihood: Likelihoods | None = None,
    budget: Budget | None = None,
) -> Program:
    """max ⟨θ, b⟩ over local beliefs with a positive semidefinite moment matrix, and perhaps the cycles."""
    graph, source = graph_and_source(model, evidence, likelihood)
    program = _with_moments(graph, budget or Budget())
    return replace(program, all_cycles=cycles).relaxing("sdp-cycle" if cycles else "sdp", *source)


def log_det_program(
    model: Source,
    evidence: Observed = None,
    *,
    likelihood: Likelihoods | None = None,
    budget: Budget | None = None,
) -> Program:
    """max ⟨θ, b⟩ + ½ ln det(Cov x + I/12) + d/2 · ln 2πe ≥ ln Z, where x numbers the states of d variables.

    By Schur's complement, that determinant is the one of the moments of (x + noise, 1).
    """
    graph, source = graph_and_source(model, evidence, likelihood, summing=True)
    program, indices = _with_moments(graph, budget or Budget()), MomentIndices(graph.layout)
    assert program.moments is not None
    numbering = indices.numbering
    entropy = cp.log_det(numbering.T @ program.moments @ numbering + noise(indices)) / 2
    return program.plus(entropy + gaussian_constant(indices)).relaxing("log-det", *source)


def _with_moments(graph: FactorGraph, budget: Budget) -> Program:
    indices = MomentIndices(graph.layout)
    budget.require(BYTES_PER_PLACE * indices.order**2)
    program = Program.over(paired_regions(graph, indices), budget)
    entries = indices.minimal_entries
    moments = cp.Variable(entries.shape, name="moments", symmetric=True)
    rows, columns = np.nonzero(np.triu(entries != FREE))
    known = cp.hstack([program.beliefs, np.array([1.0, 0.0, 0.0])])[entries[rows, columns]]
    program = program.subject_to(moments=moments[rows, columns] == known, semidefinite=moments >> 0)
    return replace(program, moments=moments)
