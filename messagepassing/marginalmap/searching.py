"""Marginal MAP by moving between assignments: expectation-maximisation, and beam search."""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from messagepassing import maxproduct
from messagepassing.arrays import Ints
from messagepassing.budget import Budget, OverBudget
from messagepassing.errors import InputError
from messagepassing.graph import FactorGraph
from messagepassing.inference import Beliefs, Settings, Stop
from messagepassing.marginalmap.splitting import EXACT_ENTRIES, Solver, Split
from messagepassing.restriction import states_allowed

EM_ITERATIONS = 100
BEAM_STEPS = 200
BEAM_SHARE = 0.8  # of the time; the rest is for the values of the last assignments


class _Climb(NamedTuple):
    stop: Stop
    assignment: Ints
    posterior: Beliefs
    values: list[float]


def em(
    graph: FactorGraph,
    settings: Settings,
    *,
    restarts: int = 10,
    exact: bool | None = None,
    start: Ints | None = None,
) -> Beliefs:
    """x ← argmax E θ(x, z) under p(z | x), from `start` and from random feasible points, `restarts` in all.

    With exact steps p(x) never falls. Otherwise the steps are sum-product and max-product; `exact` chooses,
    by default according to their cost. `details["values"]` traces the best run.
    """
    if restarts < 1:
        raise InputError(f"restarts must be at least 1, not {restarts}")
    split, rng = Split(graph, settings, exact), np.random.default_rng(settings.seed)
    query, best, iterations = split.maximised.variables, None, 0
    for restart in range(restarts):
        point = feasible_point(graph, rng, settings.budget) if restart or start is None else np.asarray(start)
        if point.shape != query.shape or ((point < 0) | (point >= graph.layout.cardinalities))[query].any():
            raise InputError("the start of EM must give each maximised variable one of its states")
        climb = _climb(split, np.where(query, point, -1), settings.iterations or EM_ITERATIONS)
        iterations += len(climb.values) if climb else 0
        if climb and (best is None or max(climb.values) > max(best.values)):
            best = climb
        if settings.budget.spent:
            break
    if best is None:
        return Beliefs(Stop.TIME_LIMIT if settings.budget.spent else Stop.CONTRADICTION, iterations)
    stop = Stop.TIME_LIMIT if settings.budget.spent else best.stop
    return _result(split, stop, iterations, best.assignment, best.posterior, values=best.values)


def feasible_point(graph: FactorGraph, rng: np.random.Generator, budget: Budget) -> Ints:
    """A random assignment of all variables, of positive weight if a short search finds one."""
    tables = np.where(graph.theta > -np.inf, 0.0, -np.inf)
    tables[: graph.layout.state_count] += rng.random(graph.layout.state_count)
    return maxproduct.decode(FactorGraph(graph.layout, tables), budget, int(rng.integers(2**32)))


def beam(graph: FactorGraph, settings: Settings, *, width: int = 4) -> Beliefs:
    """Fix the maximised variables, the surest first, and keep the `width` most probable partial assignments.

    Their probabilities are exact if that is cheap, and by sum-product if not. A step fixes one variable or,
    if there are more than `settings.iterations`, also gives the next few their most probable states.
    """
    if width < 1:
        raise InputError(f"the beam's width must be at least 1, not {width}")
    split, budget = Split(graph, settings), settings.budget
    remaining = np.flatnonzero(split.maximised.variables)
    block = max(1, math.ceil(len(remaining) / (settings.iterations or BEAM_STEPS)))
    early = Settings(seed=settings.seed, budget=budget.within(BEAM_SHARE * budget.seconds_left))
    solver = Solver(graph.layout, early, entries=EXACT_ENTRIES / width)
    kept, stop, steps = [np.full(graph.layout.variable_count, -1)], Stop.FINISHED, 0
    completed: list[Ints] = []
    while kept and len(remaining) and stop is Stop.FINISHED:
        with suppress(OverBudget):
            kept, completed, remaining = _extended(graph, solver, kept, remaining, block, width)
        steps += 1
        if len(remaining) and early.budget.spent:
            kept, stop = [np.where(split.maximised.variables, x, -1) for x in completed], Stop.TIME_LIMIT
    return best_of(split, kept, stop, steps)


def best_of(split: Split, assignments: Iterable[Ints], stop: Stop, iterations: int) -> Beliefs:
    """The result for the assignment of greatest value."""
    valued = [(posterior, x) for x in assignments if (posterior := _posterior(split, x))]
    if not valued:
        late = stop is Stop.TIME_LIMIT or split.settings.budget.spent
        return Beliefs(Stop.TIME_LIMIT if late else Stop.CONTRADICTION, iterations)
    posterior, assignment = max(valued, key=lambda pair: _value(pair[0]))
    return _result(split, stop, iterations, assignment, posterior)


def _extended(
    graph: FactorGraph, solver: Solver, kept: list[Ints], remaining: Ints, block: int, width: int
) -> tuple[list[Ints], list[Ints], Ints]:
    """The next beam, the same with all free variables at their most probable states, and those variables."""
    layout, children = graph.layout, []
    fixed = None
    for partial in kept:
        theta = graph.theta.copy()
        theta[: layout.state_count][~states_allowed(layout, partial)] = -np.inf
        beliefs = solver.sums(FactorGraph(layout, theta, graph.constant))
        if beliefs.marginals is None:
            continue
        if fixed is None:
            sureness = np.maximum.reduceat(beliefs.marginals, layout.state_offsets[:-1])[remaining]
            fixed = remaining[np.argsort(-sureness, kind="stable")[:block]][::-1]
        chances, guess = layout.table(beliefs.marginals, fixed[0]), layout.best_states(beliefs.marginals)
        for state in np.argsort(-chances, kind="stable")[: min(width, np.count_nonzero(chances))]:
            completed, child = guess.copy(), partial.copy()
            completed[fixed[0]] = state
            child[fixed] = completed[fixed]
            children.append((_value(beliefs) + math.log(chances[state]), child, completed))
    best = sorted(children, key=lambda child: -child[0])[:width]
    remaining = remaining if fixed is None else np.setdiff1d(remaining, fixed)
    return [child for _, child, _ in best], [completed for *_, completed in best], remaining


def _climb(split: Split, assignment: Ints | None, limit: int) -> _Climb | None:
    """One run of EM, up to the first step that brings no gain. None if it has no feasible start."""
    climb, values = None, []
    with suppress(OverBudget):
        while assignment is not None and (posterior := _posterior(split, assignment)):
            if climb and _value(posterior) <= _value(climb.posterior):
                break
            values.append(_value(posterior))
            climb = _Climb(Stop.ITERATION_LIMIT, assignment, posterior, values)
            if len(values) >= limit or split.settings.budget.spent:
                return climb
            assert posterior.factor_beliefs is not None
            assignment = split.maximisation(posterior.factor_beliefs)
            if assignment is not None and np.array_equal(assignment, climb.assignment):
                break
    return climb and climb._replace(stop=Stop.CONVERGED)


def _posterior(split: Split, assignment: Ints) -> Beliefs | None:
    """The E-step; None if the assignment has weight zero, or the time runs out."""
    with suppress(OverBudget):
        posterior = split.expectation(assignment)
        return None if posterior.marginals is None else posterior
    return None


def _value(beliefs: Beliefs) -> float:
    return -math.inf if beliefs.log_z is None else beliefs.log_z


def _result(
    split: Split, stop: Stop, iterations: int, assignment: Ints, posterior: Beliefs, **details: list[float]
) -> Beliefs:
    assert posterior.marginals is not None
    return Beliefs(
        stop,
        iterations,
        log_z=None if split.maximised.variables.any() else posterior.log_z,
        marginals=split.marginals(assignment, posterior.marginals),
        assignment=assignment,
        value=posterior.log_z,
        details={"exact_value": split.sums_exactly, **details},
    )
