"""Each sampler written plainly from its definition, as step(state, choose), so that its matrix is exact."""

import itertools
import math

import numpy as np


def assignments(graph):
    return list(itertools.product(*map(range, graph.layout.cardinalities)))


def weights(graph, states, beta=1.0):
    return np.exp([beta * graph.score(np.array(state)) for state in states])


def couplings(graph):
    layout = graph.layout
    factors = range(layout.variable_count, layout.factor_count)
    return [(*layout.scope(factor), layout.table(graph.theta, factor)) for factor in factors]


def gibbs(graph, beta=1.0):
    states = assignments(graph)
    weight = dict(zip(states, weights(graph, states, beta), strict=True))

    def step(state, choose):
        for v, count in enumerate(graph.layout.cardinalities if weight[state] else []):
            options = [(*state[:v], k, *state[v + 1 :]) for k in range(count)]
            state = options[choose([weight[option] for option in options])]
        return state

    return step


def holds(coefficient, choose):
    """Whether u ~ Uniform[0, exp(coefficient)] exceeds 1."""
    return choose([1, math.exp(coefficient) - 1]) == 1


def auxiliary(graph, beta=1.0):
    fields, edges = graph.layout.per_variable(np.exp(beta * graph.unary)), couplings(graph)

    def step(state, choose):
        frozen = set()
        for i, j, table in edges:
            if holds(beta * (table[state[i], state[j]] - table.min()), choose):
                frozen |= {i, j}
        return tuple(state[v] if v in frozen else choose(fields[v]) for v in range(len(state)))

    return step


def swendsen_wang(graph, beta=1.0, bond_scale=1.0):
    """Given the bonds, all shifts of the clusters are weighed at once, by θ less its agreement terms."""
    edges = [(i, j, (t[0, 0] + t[1, 1] - t[0, 1] - t[1, 0]) / 2) for i, j, t in couplings(graph)]
    counts, states = graph.layout.cardinalities, assignments(graph)
    field = {x: graph.score(np.array(x)) - sum(c * (x[i] == x[j]) for i, j, c in edges) for x in states}

    def step(x, choose):
        active = [(i, j, abs(c)) for i, j, c in edges if (x[i] == x[j]) == (c > 0)]
        bonds = [(i, j) for i, j, c in active if holds(bond_scale * beta * c, choose)]
        options = [y for y in states if all((y[i] - y[j] - x[i] + x[j]) % counts[i] == 0 for i, j in bonds)]
        return options[choose([math.exp(beta * field[y]) for y in options])]

    return step


def chain_flip(costs):
    """One proposal, always accepted."""
    chances = np.exp(-costs)

    def step(matching, choose):
        u, path = choose(np.ones(len(costs))), {}
        while u not in path:
            path[u] = choose(chances[u])
            u = matching.index(path[u])
        cycle = list(path)[list(path).index(u) :]
        return tuple(path[node] if node in cycle else v for node, v in enumerate(matching))

    return step


def swap(costs):
    def step(matching, choose):
        a, b = choose(np.ones(len(costs))), choose(np.ones(len(costs)))
        swapped = list(matching)
        swapped[a], swapped[b] = matching[b], matching[a]
        rows = range(len(costs))
        acceptance = min(1, math.exp(costs[rows, matching].sum() - costs[rows, swapped].sum()))
        return tuple(swapped) if choose([1 - acceptance, acceptance]) else matching

    return step


def compiled(sampler, beta=1.0):
    """A sampler's sweep as step(state, rng)."""
    betas = np.array([beta])

    def step(state, rng):
        moved = np.array(state)
        sampler.advance(moved, betas, rng)
        return tuple(moved.tolist())

    return step
