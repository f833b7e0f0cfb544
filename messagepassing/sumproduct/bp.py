"""Loopy belief propagation on the factor graph, with sums, maxima or both."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from messagepassing import Beliefs, FactorGraph, InputError, Settings, Stop, maxproduct
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.regions.forests import bethe_numbers
from messagepassing.sumproduct.engine import Engine
from messagepassing.sumproduct.iteration import Iteration
from messagepassing.sumproduct.pairwise import PairwiseEngine
from messagepassing.tables import free_energy

SCHEDULES = ("sequential", "parallel", "residual")


def bp(
    graph: FactorGraph,
    settings: Settings,
    *,
    schedule: str = "sequential",
    damping: float | None = None,
    messages: Floats | None = None,
) -> Beliefs:
    """Sum-product: marginals and the Bethe estimate of ln Z, which are exact on a tree.

    `messages` go from variables to couplings, as logs in the order of `graph.arcs`.
    """
    return propagate(graph, settings, None, None, schedule, damping, messages)


def max_product(
    graph: FactorGraph,
    settings: Settings,
    *,
    schedule: str = "sequential",
    damping: float | None = None,
    messages: Floats | None = None,
) -> Beliefs:
    """An assignment, which is optimal on a tree. The factor beliefs are normalised max-marginals."""
    everything = np.ones(graph.layout.variable_count, bool)
    result = propagate(graph, settings, everything, None, schedule, damping, messages)
    value = None if result.assignment is None else graph.score(result.assignment)
    return replace(result, marginals=None, value=value)


def propagate(
    graph: FactorGraph,
    settings: Settings,
    maximised: Bools | None,
    appearance: Floats | None,
    schedule: str,
    damping: float | None,
    messages: Floats | None,
) -> Beliefs:
    """Send messages that sum over some variables and then maximise over the others, and decode those."""
    if schedule not in SCHEDULES:
        raise InputError(f"the schedule must be one of {', '.join(SCHEDULES)}, not {schedule!r}")
    counting = bethe_numbers(graph, appearance)
    is_plain = maximised is None and appearance is None and schedule != "residual"
    engine: Engine | PairwiseEngine
    if is_plain and PairwiseEngine.suits(graph, settings.budget):
        engine = PairwiseEngine(graph, counting)
    else:
        engine = Engine(graph.layout, graph.arcs, graph.theta, counting, settings.budget, maximised)
    if messages is not None:
        engine.start_from(messages)
    progress = Iteration(settings)
    if schedule == "residual" and isinstance(engine, Engine):
        progress.run(partial(engine.sweep_by_residual, tolerance=progress.tolerance), damping)
    else:
        progress.run(partial(engine.sweep, sequential=schedule == "sequential"), damping)
    return decoded_beliefs(graph, engine, progress, maximised)


def decoded_beliefs(
    graph: FactorGraph, engine: Engine | PairwiseEngine, progress: Iteration, maximised: Bools | None
) -> Beliefs:
    """The engine's beliefs and, unless `maximised` is None, an assignment decoded from them."""
    beliefs = engine.beliefs()
    if beliefs is None or graph.constant == -math.inf:
        return Beliefs(Stop.CONTRADICTION, progress.iterations, log_z=-math.inf)
    log_z = assignment = None
    if maximised is None or not maximised.any():
        log_z = graph.constant + free_energy(graph.layout, graph.theta, engine.counting, beliefs)
    if maximised is not None and isinstance(engine, Engine) and (logs := engine.log_beliefs()) is not None:
        assignment = decoded(graph, logs, maximised, progress.settings)
    return Beliefs(
        *progress.outcome,
        log_z=log_z,
        marginals=beliefs[: graph.layout.state_count],
        assignment=assignment,
        factor_beliefs=beliefs,
        messages=engine.messages,
        details={"damping": progress.damping},
    )


def decoded(graph: FactorGraph, log_beliefs: Floats, maximised: Bools, settings: Settings) -> Ints:
    """The best state of each maximised variable, and −1 for the others.

    The beliefs of couplings among maximised variables settle ties. The other factors lend only their zeros.
    """
    layout = graph.layout
    if not maximised.any():
        return np.full(layout.variable_count, -1)
    summed = np.bincount(layout.slot_factors, ~maximised[layout.scope_variables]) > 0
    tables = np.where(summed[layout.entry_factors] & (log_beliefs > -np.inf), 0.0, log_beliefs)
    choice = maxproduct.decode(FactorGraph(layout, tables), settings.budget, settings.seed)
    return np.where(maximised, choice, -1)
