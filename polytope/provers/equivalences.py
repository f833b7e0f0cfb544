"""Find the variables that are equal up to the naming of their states, for the rule `substitute`."""

from typing import NamedTuple

import numpy as np
import scipy

from messagepassing import FactorGraph
from messagepassing.arrays import Ints, offsets_of, owners_of, ranges
from messagepassing.connectivity import relation
from polytope.proof.derivation import Problem
from polytope.proof.rules.substitution import substitute


class StateImplications(NamedTuple):
    """The zeros of pair table `factors[k]` make the flat state `causes[k]` imply `effects[k]`."""

    causes: Ints
    effects: Ints
    factors: Ints

    def only(self, chosen: np.ndarray) -> "StateImplications":
        return StateImplications(*(column[chosen] for column in self))


def substituted(problem: Problem) -> Problem:
    """One variable for each cycle of implications (Aspvall, Plass and Tarjan 1979). Marginals lift back.

    It suits any task, and finds most on a problem that is tidy. If there is no cycle, it returns the problem.
    """
    layout, count = problem.layout, problem.layout.state_count
    if not problem.graph.has_zeros:
        return problem
    implications = _on_cycles(_implications(problem.graph), layout.state_variables)
    if not len(implications.causes):
        return problem

    # A search from each leader's states. The maximised variables go first, since none may follow a sum.
    ends = layout.state_variables[implications.causes], layout.state_variables[implications.effects]
    classes = _strong_components(*ends, layout.variable_count)
    candidates = np.argsort(~problem.maximised, kind="stable")
    leaders = candidates[np.unique(classes[candidates], return_index=True)[1]][classes]
    follows = leaders != np.arange(len(leaders))
    roots = np.flatnonzero(~follows[layout.state_variables])
    causes = np.append(implications.causes, np.full(len(roots), count))
    rooted = relation(causes, np.append(implications.effects, roots), count + 1)
    parents = scipy.sparse.csgraph.breadth_first_order(rooted, count)[1][:count].astype(np.int64)

    # Each follower's states go in the order of the leader's states that imply them.
    origins = np.where(parents == count, np.arange(count), parents)
    for _ in range(count.bit_length()):
        origins = origins[origins]
    states = np.flatnonzero(follows[layout.state_variables])
    states = states[np.lexsort((origins[states], layout.state_variables[states]))]
    keys = implications.causes * count + implications.effects
    order = np.argsort(keys)
    taken = order[np.searchsorted(keys, parents[states] * count + states, sorter=order)]
    images = states - layout.state_offsets[layout.state_variables[states]]
    return substitute(problem, leaders, images, implications.factors[taken])


def _implications(graph: FactorGraph) -> StateImplications:
    """Those between binary variables, and those of tables that pair off their variables' states."""
    layout = graph.layout
    pairs = np.flatnonzero(layout.arities == 2)
    firsts = layout.scope_offsets[pairs]
    sides = layout.cardinalities[layout.scope_variables[[firsts, firsts + 1]]]
    possible = graph.theta > -np.inf
    totals = np.add.reduceat(possible, layout.table_offsets[:-1])[pairs]
    may_pair_off = totals == sides[0]
    is_clause = (sides[0] == 2) & (totals == 3)
    suits = (sides[0] == sides[1]) & (may_pair_off | is_clause)
    pairs, widths = pairs[suits], sides[0][suits]

    # A possible entry that is alone in its row or column makes that state imply the other.
    alive = possible[layout.entries_of(pairs)]
    owners = owners_of(widths**2)[alive]
    local = np.array(np.divmod(ranges(0, widths**2)[alive], widths[owners]))
    lines = offsets_of(widths)[owners] + local
    is_alone = np.array([np.bincount(line)[line] == 1 for line in lines])
    is_irregular = np.bincount(owners, ~is_alone.all(axis=0), len(pairs)) > 0
    is_irregular &= may_pair_off[suits]
    is_alone &= ~is_irregular[owners]

    slots = layout.scope_offsets[pairs[owners]] + np.arange(2)[:, None]
    states = layout.state_offsets[layout.scope_variables[slots]] + local
    return StateImplications(
        states[is_alone], states[::-1][is_alone], np.tile(pairs[owners], (2, 1))[is_alone]
    )


def _on_cycles(implications: StateImplications, state_variables: Ints) -> StateImplications:
    """Less the cycles that hold two states of a variable: those states are impossible, not equivalent."""
    count = len(state_variables)
    labels = _strong_components(implications.causes, implications.effects, count)
    cyclic = implications.only(labels[implications.causes] == labels[implications.effects])
    keys = np.sort(state_variables * count + labels)
    contradictory = keys[1:][keys[1:] == keys[:-1]] // count
    ends = state_variables[cyclic.causes], state_variables[cyclic.effects]
    classes = _strong_components(*ends, count)
    return cyclic.only(~np.isin(classes[ends[0]], classes[contradictory]))


def _strong_components(tails: Ints, heads: Ints, count: int) -> Ints:
    return scipy.sparse.csgraph.connected_components(relation(tails, heads, count), connection="strong")[1]
