"""Marginal MAP by moving between assignments: expectation-maximisation, and beam search."""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from messagepassing import maxproduct
from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget, OverBudget
from messagepassing.errors import InputError
from messagepassing.graph import FactorGraph
from messagepassing.inference import Beliefs, Settings, Stop
from messagepassing.marginalmap.splitting import Solver, Split
from messagepassing.restriction import states_allowed

EM_ITERATIONS = 100
BEAM_STEPS = 200
BEAM_ENTRIES = 2**26  # over all the eliminations of an exact search
BEAM_SHARE = 0.8  # of the time; the rest is for the values of the last assignments


class _Partial(NamedTuple):
    score: float
    states: Ints  # −1 for a free variable
    completed: Ints | None  # with the free variables at their most probable states
    messages: Floats | None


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
    steps = min(len(remaining), settings.iterations or BEAM_STEPS)
    early = Settings(seed=settings.seed, budget=budget.fraction(BEAM_SHARE))
    solver = Solver(graph.layout, early, entries=BEAM_ENTRIES / (width * max(steps, 1)))
    free = np.full(graph.layout.variable_count, -1)
    kept, step = [_Partial(0.0, free, None if steps else free, None)], 0
    with suppress(OverBudget):
        while kept and len(remaining) and not (step and early.budget.spent):
            block = math.ceil(len(remaining) / (steps - step))
            kept, remaining = _extended(graph, solver, kept, remaining, block, width)
            step += 1
    query = split.maximised.variables
    assignments = [
        np.where(query, partial.completed, -1) for partial in kept if partial.completed is not None
    ]
    return best_of(split, assignments, Stop.TIME_LIMIT if kept and len(remaining) else Stop.FINISHED, step)


def best_of(split: Split, assignments: Iterable[Ints], stop: Stop, iterations: int) -> Beliefs:
    """The result for the assignment of greatest value."""
    valued = [(posterior, x) for x in assignments if (posterior := _posterior(split, x))]
    if not valued:
        late = stop is Stop.TIME_LIMIT or split.settings.budget.spent
        return Beliefs(Stop.TIME_LIMIT if late else Stop.CONTRADICTION, iterations)
    posterior, assignment = max(valued, key=lambda pair: _value(pair[0]))
    return _result(split, stop, iterations, assignment, posterior)


def _extended(
    graph: FactorGraph, solver: Solver, kept: list[_Partial], remaining: Ints, block: int, width: int
) -> tuple[list[_Partial], Ints]:
    """The next beam, and the variables that it leaves free."""
    layout, children, fixed = graph.layout, [], remaining[:0]
    for partial in kept:
        theta = graph.theta.copy()
        theta[: layout.state_count][~states_allowed(layout, partial.states)] = -np.inf
        beliefs = solver.sums(FactorGraph(layout, theta, graph.constant), partial.messages)
        if beliefs.marginals is None:
            continue
        if not len(fixed):
            sureness = np.maximum.reduceat(beliefs.marginals, layout.state_offsets[:-1])[remaining]
            fixed = remaining[np.argsort(-sureness, kind="stable")[:block]]
        chances = layout.table(beliefs.marginals, fixed[-1])
        guess = layout.best_states(beliefs.marginals)
        for state in np.argsort(-chances, kind="stable")[: min(width, np.count_nonzero(chances))]:
            states, completed = partial.states.copy(), guess.copy()
            completed[fixed[-1]] = state
            states[fixed] = completed[fixed]
            children.append(
                _Partial(_value(beliefs) + math.log(chances[state]), states, completed, beliefs.messages)
            )
    return sorted(children, key=lambda child: -child.score)[:width], np.setdiff1d(remaining, fixed)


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
