"""Marginal MAP by one run of message passing. None of these methods is exact, even on a tree."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from messagepassing import Beliefs, FactorGraph, OverBudget, Settings, Stop
from messagepassing.arrays import Floats
from messagepassing.marginalmap.splitting import Split, query_mask
from messagepassing.regions import greedy_cover
from messagepassing.regions.forests import bethe_numbers
from messagepassing.sumproduct.bp import bp, decoded, decoded_beliefs, max_product, propagate
from messagepassing.sumproduct.engine import Engine
from messagepassing.sumproduct.iteration import Iteration
from messagepassing.sumproduct.trw import trw

PASSING_SHARE = 0.8  # of the time; the rest is for the assignment's value
WARM_UP_SWEEPS = 50
TIE = 1e-9  # beliefs this close to their peak, in logs, count as maximal


def hybrid(
    graph: FactorGraph,
    settings: Settings,
    *,
    schedule: str = "sequential",
    damping: float | None = None,
    messages: Floats | None = None,
) -> Beliefs:
    """Jiang, Rai and Daumé (2011): a maximised variable sends max messages, and a summed one sum messages.

    A larger factor sums over its other summed variables, and then maximises over its other maximised ones.
    """
    query = query_mask(graph, settings)
    result = propagate(graph, _early(settings), query, None, schedule, damping, messages)
    return _valued(graph, settings, result)


def hybrid_trw(
    graph: FactorGraph, settings: Settings, *, damping: float | None = None, messages: Floats | None = None
) -> Beliefs:
    """`hybrid`, reweighted by the appearance probabilities of a greedy cover by spanning forests."""
    query, early = query_mask(graph, settings), _early(settings)
    if query.any():
        appearance = greedy_cover(graph).appearance
        result = propagate(graph, early, query, appearance, "sequential", damping, messages)
    else:  # the same sweeps, which `trw` can speed up since their objective is concave
        result = trw(graph, early, damping=damping, messages=messages)
        result = replace(result, assignment=None if result.marginals is None else np.full(len(query), -1))
    return _valued(graph, settings, result)


def mixed_product(
    graph: FactorGraph, settings: Settings, *, damping: float | None = None, messages: Floats | None = None
) -> Beliefs:
    """Liu and Ihler (2013): as `hybrid`, but a message to a summed variable sums over argmax b_v for each v.

    The other states of the maximised variables v get a penalty that makes them vanish, unless the zeros
    leave nothing else. The messages start from sum-product's, since the first argmax tends to stay.
    """
    layout = graph.layout
    query = query_mask(graph, settings)
    progress = Iteration(_early(settings))
    budget = progress.settings.budget
    engine = Engine(layout, graph.arcs, graph.theta, bethe_numbers(graph), budget, query, selective=True)
    if messages is None and 0 < query.sum() < len(query):
        messages = bp(graph, Settings(WARM_UP_SWEEPS, budget=budget)).messages
    if messages is not None:
        engine.start_from(messages)
    couplings, variables = (ends[query[graph.arcs[1]]] for ends in graph.arcs)
    entries, states = layout.entries_of(couplings), layout.entries_of(variables)
    states, penalty = states[layout.projection(couplings, variables)], engine.state.floor

    def sweep(damping: float) -> float:
        residual = engine.sweep(damping, among=query, turn=False)
        beaten = entries[engine.state.tables[states] < -TIE]
        engine.set_theta(graph.theta + penalty * np.bincount(beaten, minlength=layout.entry_count))
        residual = max(residual, engine.sweep(damping, among=~query))
        engine.set_theta(graph.theta)
        return residual

    progress.run(sweep, damping)
    return _valued(graph, settings, decoded_beliefs(graph, engine, progress, query))


def sum_decoding(graph: FactorGraph, settings: Settings) -> Beliefs:
    """A baseline: each maximised variable takes its most probable state under sum-product."""
    query, result = query_mask(graph, settings), bp(graph, _early(settings))
    if result.factor_beliefs is None:
        return result
    with np.errstate(divide="ignore"):
        unary = np.log(result.factor_beliefs[: graph.layout.state_count])
    logs = np.append(unary, np.where(graph.theta > -np.inf, 0.0, -np.inf)[len(unary) :])
    return _valued(graph, settings, replace(result, assignment=decoded(graph, logs, query, settings)))


def max_decoding(graph: FactorGraph, settings: Settings) -> Beliefs:
    """A baseline: each maximised variable takes its state in max-product's assignment of all variables."""
    query, result = query_mask(graph, settings), max_product(graph, _early(settings))
    if result.assignment is not None:
        result = replace(result, assignment=np.where(query, result.assignment, -1), value=None)
    return _valued(graph, settings, result)


def _early(settings: Settings) -> Settings:
    return replace(settings, budget=settings.budget.fraction(PASSING_SHARE))


def _valued(graph: FactorGraph, settings: Settings, result: Beliefs) -> Beliefs:
    """With the value of its assignment: exact if that is cheap, by BP if not, and None if time runs out."""
    if result.assignment is not None and not settings.budget.spent:
        split = Split(graph, settings)
        with suppress(OverBudget):
            posterior = split.expectation(result.assignment)
            unsettled = posterior.stop in (Stop.ITERATION_LIMIT, Stop.TIME_LIMIT)
            stop = posterior.stop if unsettled and result.converged else result.stop
            details = {**result.details, **split.details(posterior)}
            return replace(result, stop=stop, value=posterior.log_z, details=details)
    return result
