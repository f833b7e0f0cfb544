"""Turn tables into an assignment: greedy choices, conditioned as they are made, that steer round zeros."""

from typing import NamedTuple

import numpy as np

from messagepassing import Budget, FactorGraph, Layout
from messagepassing.arrays import Bools, Floats, Ints, ranges
from messagepassing.kernels import Structure, kernel, structure_of, subroutine
from messagepassing.tables import margins, minima

FIRST_FAILURES = 50  # dead ends allowed in the first attempt
MOST_FAILURES = 2000  # and in any later one
CLEAR_MARGIN = 0.05  # of the mean margin; below it a variable counts as tied
TIE_BREAK = 1e-10
STEPS_PER_CALL = 30_000_000
PASSES_PER_CALL = 3  # over all the tables, if that is more: a plain dive takes about so many
FOUND, GAVE_UP, IMPOSSIBLE, PAUSED = range(4)


class Domains(NamedTuple):
    """Variable v may still take `states[state_offsets[v] :][: sizes[v]]`. Undoing restores sizes only."""

    states: Ints
    sizes: Ints
    trail: Ints  # the variable of each removal so far
    pending: Ints  # a stack of variables whose neighbours need revising
    is_pending: Bools
    conflicts: Floats  # how often each variable took part in a dead end
    best: Floats  # scratch: a value for each state of one variable
    digits: Ints  # scratch: a place in the domain of each variable of one factor


class Choices(NamedTuple):
    order: Ints
    noise: Floats  # for each state, to break ties
    costs: Ints  # for each variable, the most steps that a visit to its factors takes
    steps: int  # after which a call of the kernel pauses
    scores: Floats  # scratch: a value for each state of one variable
    positions: Ints  # the cursor's `position` and `removals` before the choice at each depth
    removals: Ints


class Cursor(NamedTuple):
    """Where a search stands between two calls of its kernel."""

    waiting: int  # the number of pending variables
    failures: int  # the dead ends still allowed
    depth: int = 0
    position: int = 0  # in the order
    removals: int = 0  # the length of the trail
    culprit: int = -1  # the variable of the last dead end, until it has a state


def decode(
    graph: FactorGraph,
    budget: Budget | None = None,
    seed: int = 0,
    *,
    restarts: int = 10,
    in_order: bool = False,
) -> Ints:
    """A state for each variable, chosen in turn to maximise Σ_f max θ_f over the entries still possible.

    This is exact on a tree whose tables are max-marginals, ties included. Zeros are kept arc consistent,
    with backtracking; each restart puts the variables of earlier dead ends first. If all attempts fail,
    the result has weight zero. The clearest variables go first, and then the tied breadth first.
    `in_order` takes them by their numbers instead, which suits the tables that a sweep of TRW-S leaves.
    """
    layout = graph.layout
    budget = budget or Budget()
    structure = structure_of(layout)
    rng = np.random.default_rng(seed)
    order = np.arange(layout.variable_count) if in_order else _clearest_first(graph, rng)
    has_zero = minima(layout, graph.theta) == -np.inf
    unconstrained = np.zeros_like(has_zero)
    count = layout.variable_count
    conflicts = np.zeros(count)
    costs = np.bincount(layout.scope_variables, (layout.sizes * layout.arities)[layout.slot_factors])
    steps = max(STEPS_PER_CALL, PASSES_PER_CALL * int(costs.sum()))

    def attempt(constraints: Bools, failures: int) -> tuple[int, Ints]:
        domains = _full_domains(layout, conflicts)
        noise = TIE_BREAK * rng.random(layout.state_count)
        ranked = order[np.argsort(-conflicts[order], kind="stable")]
        stacks = np.zeros((2, count), np.int64)
        choices = Choices(ranked, noise, costs.astype(np.int64), steps, np.zeros_like(domains.best), *stacks)
        cursor = Cursor(count, failures)
        outcome = PAUSED
        while outcome == PAUSED:
            outcome, cursor = _search(structure, graph.theta, constraints, domains, choices, cursor)
            if budget.spent:
                constraints = unconstrained  # so that the rest of the dive takes linear time
        return outcome, domains.states[layout.state_offsets[:-1]]

    for restart in range(restarts + 1):
        outcome, assignment = attempt(has_zero, min(FIRST_FAILURES * (restart + 1), MOST_FAILURES))
        if outcome == FOUND:
            return assignment
        if outcome == IMPOSSIBLE or budget.spent:
            break
    return attempt(unconstrained, 0)[1]


def _full_domains(layout: Layout, conflicts: Floats) -> Domains:
    count = layout.variable_count
    return Domains(
        states=ranges(0, layout.cardinalities),
        sizes=layout.cardinalities.copy(),
        trail=np.zeros(layout.state_count, np.int64),
        pending=np.arange(count),
        is_pending=np.ones(count, bool),
        conflicts=conflicts,
        best=np.zeros(layout.cardinalities.max(initial=0)),
        digits=np.zeros(layout.arities.max(initial=0), np.int64),
    )


def _clearest_first(graph: FactorGraph, rng: np.random.Generator) -> Ints:
    margin = margins(graph.layout, graph.unary)
    finite = margin[margin < np.inf]
    tied = margin <= CLEAR_MARGIN * finite.sum() / max(len(finite), 1) + TIE_BREAK
    roots = np.lexsort((rng.random(len(margin)), -margin))
    clear = roots[~tied[roots]]
    return np.append(clear, _breadth_first(structure_of(graph.layout), roots[tied[roots]], tied))


@kernel
def _breadth_first(structure: Structure, roots: Ints, unvisited: Bools) -> Ints:
    """The roots, which are the unvisited variables, one connected group after another."""
    offsets = structure.incidence_offsets
    order = roots.copy()
    head = end = 0
    for root in roots:
        if unvisited[root]:
            order[end] = root
            unvisited[root] = False
            end += 1
        while head < end:
            variable = order[head]
            head += 1
            for place in range(offsets[variable], offsets[variable + 1]):
                factor = structure.slot_factors[structure.incident_slots[place]]
                for slot in range(structure.scope_offsets[factor], structure.scope_offsets[factor + 1]):
                    neighbour = structure.scope_variables[slot]
                    if unvisited[neighbour]:
                        order[end] = neighbour
                        unvisited[neighbour] = False
                        end += 1
    return order


@subroutine
def _max_marginal(structure: Structure, theta: Floats, domains: Domains, target: int, enough: float) -> None:
    """best[k] = the largest possible entry in which slot `target` takes the k-th state of its domain.

    The scan ends early once each is above `enough`.
    """
    offsets, variables, strides = structure.state_offsets, structure.scope_variables, structure.strides
    states, sizes, best, digits = domains.states, domains.sizes, domains.best, domains.digits
    factor, variable = structure.slot_factors[target], variables[target]
    first, end = structure.scope_offsets[factor], structure.scope_offsets[factor + 1]
    for k in range(sizes[variable]):
        best[k] = -np.inf
    for digit in range(end - first):
        digits[digit] = 0
    more, least = True, -np.inf
    while more and least <= enough:
        entry = structure.table_offsets[factor]
        more, least = False, np.inf
        for slot in range(first, end):
            if slot == target:
                continue
            other, digit = variables[slot], digits[slot - first]
            entry += strides[slot] * states[offsets[other] + digit]
            if not more:
                more = digit + 1 < sizes[other]
                digits[slot - first] = digit + 1 if more else 0
        for k in range(sizes[variable]):
            value = theta[entry + strides[target] * states[offsets[variable] + k]]
            best[k] = value if value > best[k] else best[k]
            least = best[k] if best[k] < least else least


@subroutine
def _remove(structure: Structure, domains: Domains, variable: int, place: int, removals: int) -> int:
    """Remove the state at one place of a domain, and return the new length of the trail."""
    states, start = domains.states, structure.state_offsets[variable]
    domains.sizes[variable] -= 1
    last = start + domains.sizes[variable]
    states[start + place], states[last] = states[last], states[start + place]
    domains.trail[removals] = variable
    return removals + 1


@subroutine
def _revise(
    structure: Structure, theta: Floats, has_zero: Bools, domains: Domains, waiting: int, removals: int
) -> tuple[bool, int, int]:
    """Remove the states that lost support round the last pending variable: (alive, waiting, removals)."""
    waiting -= 1
    changed = domains.pending[waiting]
    domains.is_pending[changed] = False
    for place in range(structure.incidence_offsets[changed], structure.incidence_offsets[changed + 1]):
        factor = structure.slot_factors[structure.incident_slots[place]]
        if not has_zero[factor]:
            continue
        for slot in range(structure.scope_offsets[factor], structure.scope_offsets[factor + 1]):
            variable = structure.scope_variables[slot]
            before = removals
            _max_marginal(structure, theta, domains, slot, -np.inf)
            for k in range(domains.sizes[variable] - 1, -1, -1):
                if domains.best[k] == -np.inf:
                    removals = _remove(structure, domains, variable, k, removals)
            if domains.sizes[variable] == 0:
                domains.conflicts[variable] += 1
                domains.conflicts[changed] += 1
                return False, waiting, removals
            if removals > before and not domains.is_pending[variable]:
                domains.pending[waiting] = variable
                domains.is_pending[variable] = True
                waiting += 1
    return True, waiting, removals


@subroutine
def _choose(structure: Structure, theta: Floats, domains: Domains, choices: Choices, variable: int) -> int:
    """The place in a variable's domain of the state with the greatest sum of max-marginals."""
    start, size = structure.state_offsets[variable], domains.sizes[variable]
    scores = choices.scores
    for k in range(size):
        scores[k] = choices.noise[start + domains.states[start + k]]
    for place in range(structure.incidence_offsets[variable], structure.incidence_offsets[variable + 1]):
        _max_marginal(structure, theta, domains, structure.incident_slots[place], np.inf)
        for k in range(size):
            scores[k] += domains.best[k]
    return int(scores[:size].argmax())


@kernel
def _search(
    structure: Structure, theta: Floats, has_zero: Bools, domains: Domains, choices: Choices, cursor: Cursor
) -> tuple[int, Cursor]:
    """Depth-first search. The variable of a dead end, the culprit, goes first (Lecoutre et al. 2009).

    A chosen state moves to the head of its domain, and is still there when the choice is undone.
    """
    waiting, failures, depth, position, removals, culprit = cursor
    steps = choices.steps
    while steps > 0:
        if waiting:
            steps -= choices.costs[domains.pending[waiting - 1]]
            alive, waiting, removals = _revise(structure, theta, has_zero, domains, waiting, removals)
            if alive:
                continue
            if depth == 0 or failures == 0:
                return IMPOSSIBLE if depth == 0 else GAVE_UP, cursor
            for place in range(waiting):
                domains.is_pending[domains.pending[place]] = False
            failures -= 1
            depth -= 1
            position = choices.positions[depth]
            while removals > choices.removals[depth]:
                removals -= 1
                domains.sizes[domains.trail[removals]] += 1
            variable = domains.trail[removals]  # the one that was chosen
            culprit = variable if culprit < 0 else culprit
            removals = _remove(structure, domains, variable, 0, removals)
        else:
            while position < len(choices.order) and domains.sizes[choices.order[position]] == 1:
                position += 1
            if position == len(choices.order):
                return FOUND, cursor
            if culprit >= 0 and domains.sizes[culprit] == 1:
                culprit = -1
            variable = culprit if culprit >= 0 else choices.order[position]
            choices.positions[depth] = position
            choices.removals[depth] = removals
            depth += 1
            winner = _choose(structure, theta, domains, choices, variable)
            for k in range(domains.sizes[variable] - 1, -1, -1):
                if k != winner:
                    removals = _remove(structure, domains, variable, k, removals)
        domains.pending[0] = variable
        waiting = 1
    return PAUSED, Cursor(waiting, failures, depth, position, removals, culprit)
