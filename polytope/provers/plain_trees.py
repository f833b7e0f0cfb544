"""An order and a contraction tree without kernels, for work that would be over before numba has loaded."""

import heapq
import math
import random
from collections import Counter
from functools import cache

import numpy as np

from messagepassing.arrays import Ints
from messagepassing.binary_trees import depth_first, numbered_steps
from messagepassing.validation import MAX_ARITY
from polytope.proof.rules.elimination import EliminationPlan
from polytope.provers import tuning


def min_fill_order(
    states: list[int], last: list[bool], scopes: list[list[int]], most: float
) -> tuple[list[int], int] | None:
    """A min-fill order in plain Python, with the variables marked `last` at its end.

    Returns the order and the entries in all its buckets, or None as soon as those pass `most`.
    """
    neighbours = [{variable} for variable in range(len(states))]  # each is among its own
    for scope in scopes:
        for variable in scope:
            neighbours[variable].update(scope)

    def key(variable: int) -> tuple[bool, float, float, int]:
        own = neighbours[variable]
        size = math.prod(map(states.__getitem__, own)) if len(own) <= MAX_ARITY else math.inf
        if size > most:
            return last[variable], math.inf, size, variable
        fill = sum(map(len, map(own.difference, map(neighbours.__getitem__, own))))
        return last[variable], fill, size, variable

    keys = {variable: key(variable) for variable in range(len(states))}
    heap = sorted(keys.values())
    order, entries = [], 0.0
    while keys:
        _, _, size, variable = least = heapq.heappop(heap)
        if keys.get(variable) != least:
            continue
        entries += size
        if entries > most:
            return None
        order.append(variable)
        del keys[variable]
        joined = neighbours[variable] - {variable}
        for other in joined:
            neighbours[other] |= joined
            neighbours[other].remove(variable)
        for other in joined:  # the fills of those further away may fall too, which is not worth following
            keys[other] = key(other)
            heapq.heappush(heap, keys[other])
    return order, int(entries)


class PlainTree:
    """The tables are a plan's factors, and then products of two. A set of variables is a mask of bits."""

    def __init__(self, plan: EliminationPlan) -> None:
        self.leaves = plan.factor_count
        self.legs = [sum(1 << variable for variable in scope) for scope in plan.scopes[: self.leaves]]
        self.children: dict[int, list[int]] = {}
        self._masks = Counter[int]()  # the variables with each number of states
        for variable, count in enumerate(plan.states):
            self._masks[count] |= 1 << variable
        self.size = cache(self._size)
        nodes = list(range(self.leaves))  # of the plan's factors and messages
        for tables in (*([each.table for each in bucket.inputs] for bucket in plan.buckets), plan.constants):
            node = nodes[tables[0]]
            for table in tables[1:]:
                self.children[len(self.legs)] = [node, nodes[table]]
                self.legs.append(self.legs[node] | self.legs[nodes[table]])
                node = len(self.legs) - 1
            nodes.append(node)
        for top, (a, b) in reversed(self.children.items()):  # a table keeps what its sibling or parent has
            outside = self.legs[top] if top < len(self.legs) - 1 else 0
            for child, sibling in ((a, b), (b, a)):
                if child >= self.leaves:
                    self.legs[child] &= outside | self.legs[sibling]
        self.legs[-1] = 0

    def _size(self, legs: int) -> int:
        return math.prod([count ** (legs & mask).bit_count() for count, mask in self._masks.items()])

    @property
    def entries(self) -> int:
        return sum(map(self.size, self.legs))

    def anneal(self, sweeps: int) -> None:
        """The rotations of `ContractionTree`, at the few steps that hold nearly all the work."""
        rng, legs, children = random.Random(0), self.legs, self.children
        for heat in np.geomspace(tuning.TREE_HEATS[1], tuning.LAST_TREE_HEAT, sweeps).tolist():
            least = self.entries * tuning.ROTATED_SHARE
            for top in [top for top, (a, b) in children.items() if self.size(legs[a] | legs[b]) > least]:
                rng.shuffle(children[top])
                middle, c = sorted(children[top], key=lambda child: child < self.leaves)
                if middle < self.leaves:
                    continue
                a, b = rng.sample(children[middle], 2)
                swapped = (legs[a] | legs[c]) & (legs[top] | legs[b])
                old = self._cost(legs[a] | legs[b], legs[middle], legs[c])
                new = self._cost(legs[a] | legs[c], swapped, legs[b])
                if math.log(new / old) < heat * rng.expovariate(1):
                    children[top], children[middle], legs[middle] = [middle, b], [a, c], swapped

    def _cost(self, joint: int, middle: int, last: int) -> float:
        products = self.size(joint) + self.size(middle | last)
        return self.size(middle) + tuning.PRODUCT_SHARE * products

    def steps(self) -> Ints:
        """The two tables of each step, numbered so that each is made before it is used."""
        children = [[-1, -1]] * self.leaves + list(self.children.values())
        return numbered_steps(children, depth_first(children))
