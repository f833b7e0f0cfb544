"""Marginal MAP by moving between assignments: expectation-maximisation, and beam search."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from messagepassing import Beliefs, Budget, FactorGraph, InputError, OverBudget, Settings, Stop, maxproduct
from messagepassing.arrays import Floats, Ints
from messagepassing.marginalmap.splitting import Split, StepSolver
from messagepassing.restriction import states_allowed

EM_ITERATIONS = 100
BEAM_STEPS = 200
BEAM_ENTRIES = 2**26  # over all the eliminations of an exact search
BEAM_SHARE = 0.8  # of the time; the rest is for the values of the last assignments
NO_ANSWER = Beliefs(Stop.NO_START, 0)


class _Partial(NamedTuple):
    score: float
    states: Ints  # −1 for a free variable
    completed: Ints | None  # with the free variables at their most probable states
    messages: Floats | None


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
    split = Split(graph, settings, exact)
    rng = np.random.default_rng(settings.seed)
    query = split.maximised.variables
    best, iterations = NO_ANSWER, 0
    for restart in range(restarts):
        point = feasible_point(graph, rng, settings.budget) if restart or start is None else np.asarray(start)
        if point.shape != query.shape or ((point < 0) | (point >= graph.layout.cardinalities))[query].any():
            raise InputError("the start of EM must give each maximised variable one of its states")
        run = _climb(split, point, settings.iterations or EM_ITERATIONS)
        iterations += run.iterations
        best = max(best, run, key=_rank)
        if settings.budget.spent:
            return replace(best, stop=Stop.TIME_LIMIT, iterations=iterations)
    return replace(best, iterations=iterations)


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
    solver = StepSolver(graph.layout, early, entries=BEAM_ENTRIES / (width * max(steps, 1)))
    free = np.full(graph.layout.variable_count, -1)
    kept, step = [_Partial(0.0, free, None if steps else free, None)], 0
    with suppress(OverBudget):
        while kept and len(remaining) and not (step and early.budget.spent):
            block = math.ceil(len(remaining) / (steps - step))
            kept, remaining = _extended(graph, solver, kept, remaining, block, width)
            step += 1
    assignments = [partial.completed for partial in kept if partial.completed is not None]
    return best_of(split, assignments, Stop.TIME_LIMIT if kept and len(remaining) else Stop.FINISHED, step)


def best_of(split: Split, assignments: Iterable[Ints], stop: Stop, iterations: int) -> Beliefs:
    """The result for the assignment of greatest value. The states of summed variables are ignored."""
    best = NO_ANSWER
    with suppress(OverBudget):
        for assignment in assignments:
            best = max(best, _answer(split, assignment, split.expectation(assignment)), key=_rank)
    if best is NO_ANSWER and stop is not Stop.TIME_LIMIT:
        stop = Stop.TIME_LIMIT if split.settings.budget.spent else Stop.NO_START
    elif stop is Stop.FINISHED and not best.converged:
        stop = best.stop
    return replace(best, stop=stop, iterations=iterations)


def _extended(
    graph: FactorGraph, solver: StepSolver, kept: list[_Partial], remaining: Ints, block: int, width: int
) -> tuple[list[_Partial], Ints]:
    """The next beam, and the variables that it leaves free."""
    layout = graph.layout
    children = []
    fixed = remaining[:0]  # chosen by the best partial assignment that is possible
    for partial in kept:
        theta = graph.theta.copy()
        theta[: layout.state_count][~states_allowed(layout, partial.states)] = -np.inf
        beliefs = solver.sums(FactorGraph(layout, theta, graph.constant), partial.messages)
        if beliefs.marginals is None or beliefs.log_z is None:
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
            score = beliefs.log_z + math.log(chances[state])
            children.append(_Partial(score, states, completed, beliefs.messages))
    return sorted(children, key=lambda child: -child.score)[:width], np.setdiff1d(remaining, fixed)


def _climb(split: Split, assignment: Ints | None, limit: int) -> Beliefs:
    """One run of EM, up to the first step that brings no gain."""
    best = NO_ANSWER
    values: list[float] = []
    with suppress(OverBudget):
        while assignment is not None:
            posterior = split.expectation(assignment)
            answer = _answer(split, assignment, posterior)
            reached = max(values, default=-math.inf)
            if posterior.factor_beliefs is None or answer.value is None or answer.value <= reached:
                break
            values.append(answer.value)
            best = replace(answer, iterations=len(values), details={**answer.details, "values": values})
            if len(values) >= limit or split.settings.budget.spent:
                return replace(best, stop=Stop.ITERATION_LIMIT)
            assignment = split.maximisation(posterior.factor_beliefs)
            if np.all(assignment == best.assignment):
                break
    return best


def _answer(split: Split, assignment: Ints, posterior: Beliefs) -> Beliefs:
    """The result for an assignment, given its E-step."""
    if posterior.marginals is None:
        return NO_ANSWER
    return Beliefs(
        Stop.CONVERGED if posterior.converged else posterior.stop,
        iterations=0,
        log_z=None if split.maximised.variables.any() else posterior.log_z,
        marginals=split.marginals(assignment, posterior.marginals),
        assignment=np.where(split.maximised.variables, assignment, -1),
        value=posterior.log_z,
        details=split.details(posterior),
    )


def _rank(answer: Beliefs) -> tuple[bool, float]:
    """A value from belief propagation that did not converge can be anything, so it ranks below the others."""
    return answer.details.get("settled_value", False), -math.inf if answer.value is None else answer.value
