"""Contraction trees: what one costs, and annealing by rotations (Kalachev, Panteleev and Yung 2021)."""

import math
from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from messagepassing import Budget, Layout
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.binary_trees import depth_first, numbered_steps
from messagepassing.elimination.bucket_walk import walk_buckets
from messagepassing.kernels import kernel

SPARE_LEGS = 8
STEPS_PER_POLL = 1000
MOVES_PER_CALL, LEAST_CALLS = 400_000, 8  # the best tree so far is noted after each call
MULTIPLIER, INCREMENT = 6364136223846793005, 1442695040888963407  # Knuth's generator: use its high bits

Steps = Sequence[tuple[int, int]]  # the two tables that each step multiplies


class Costs(NamedTuple):
    """Seconds for each step, for each entry that is made and then read, and for each a·b + c."""

    step: float
    entry: float
    product: float


class Nodes(NamedTuple):
    children: Ints  # (node, 2); −1 for a leaf
    legs: Ints  # (node, room): the variables of its table, of which the first widths[node] count
    widths: Ints
    sizes: Floats  # the entries in its table
    products: Floats  # the multiplications that make it


class Traversal(NamedTuple):
    steps: Ints  # (step, 2)
    sizes: Floats  # of their results
    peak: float  # the most entries held at once, if each table is dropped when used


@dataclass(frozen=True, eq=False)
class ContractionTree:
    """The nodes are the factors, the constant, and then products of two nodes. The last is the root."""

    layout: Layout
    nodes: Nodes
    costs: Costs

    @staticmethod
    def of(layout: Layout, steps: Steps, costs: Costs, budget: Budget) -> "ContractionTree":
        states = layout.cardinalities.astype(float).tolist()
        holders = Counter(layout.scope_variables.tolist())
        legs = [*map(set, layout.scopes()), set()]
        sizes = [*layout.sizes.tolist(), 1]
        products = [0.0] * len(legs)
        children = np.array([(-1, -1)] * len(legs) + list(steps))
        for a, b in steps:
            if len(legs) % STEPS_PER_POLL == 0:
                budget.require()
            holders.subtract(legs[a] & legs[b])
            legs.append({variable for variable in legs[a] | legs[b] if holders[variable] > 1})
            sizes.append(math.prod(map(states.__getitem__, legs[-1])))
            products.append(math.prod(map(states.__getitem__, legs[a] | legs[b])))
        widths = np.array(list(map(len, legs)))
        padded = np.zeros((len(legs), widths.max() + SPARE_LEGS), np.int64)
        padded[np.arange(padded.shape[1]) < widths[:, None]] = [variable for own in legs for variable in own]
        nodes = Nodes(children, padded, widths, np.array(sizes, float), np.array(products))
        return ContractionTree(layout, nodes, costs)

    @staticmethod
    def of_order(layout: Layout, order: Ints, costs: Costs, budget: Budget) -> "ContractionTree":
        """Bucket elimination, after each variable's own table has gone into a factor of that variable."""
        constant = layout.factor_count
        nodes = list(range(constant))  # of each factor and message; −1 once it is absorbed
        steps: list[tuple[int, int]] = []

        def product(members: list[int]) -> int:
            result = members[0]
            for member in members[1:]:
                steps.append((result, member))
                result = constant + len(steps)
                if result % STEPS_PER_POLL == 0:
                    budget.require()
            return result

        starts, slots = layout.incidence
        hosts = layout.slot_factors[slots[np.minimum(starts[:-1] + 1, starts[1:] - 1)]]
        for variable, host in enumerate(hosts.tolist()):
            if host != variable:
                nodes[host] = product([nodes[host], variable])
                nodes[variable] = -1
        buckets = walk_buckets(layout, order, budget)
        narrowest_first = np.lexsort((buckets.layout.arities, buckets.homes)).tolist()
        *ends, _ = buckets.inputs[0].tolist()
        for start, end in pairwise(ends):
            nodes.append(product([nodes[table] for table in narrowest_first[start:end] if nodes[table] >= 0]))
        product([constant, *(nodes[table] for table in narrowest_first[ends[-1] :])])
        return ContractionTree.of(layout, steps, costs, budget)

    def restricted(self, layout: Layout, kept: Bools, budget: Budget) -> "ContractionTree":
        """This tree on a layout that has only the kept variables. It costs no more."""
        numbers = np.where(kept, np.cumsum(kept) - 1, -1).tolist()
        wanted = {tuple(scope): factor for factor, scope in enumerate([*layout.scopes(), []])}
        nodes = [
            wanted.pop(tuple(numbers[variable] for variable in scope if numbers[variable] >= 0), -1)
            for scope in [*self.layout.scopes(), []]
        ]
        steps: list[tuple[int, int]] = []
        for a, b in self.traversal.steps.tolist():
            if min(nodes[a], nodes[b]) >= 0:
                steps.append((nodes[a], nodes[b]))
                nodes.append(layout.factor_count + len(steps))
            else:
                nodes.append(max(nodes[a], nodes[b]))
        return ContractionTree.of(layout, steps, self.costs, budget)

    @property
    def seconds(self) -> float:
        tables = self.costs.entry * self.nodes.sizes.sum() + self.costs.product * self.nodes.products.sum()
        return self.costs.step * self.layout.factor_count + float(tables)

    @property
    def has_large_tables(self) -> bool:
        """Whether they take longer than the steps themselves, so that another tree might be much faster."""
        return self.seconds > 2 * self.costs.step * self.layout.factor_count

    def segment_within(self, room: float) -> int | None:
        """A short segment of steps with which a pass back down the tree needs only `room` more entries.

        A table that is made and used within one segment is not kept, but made again.
        """
        steps, sizes, _ = self.traversal
        if sizes.sum() <= room:
            return 1
        made = np.arange(len(steps))
        users = np.argsort(np.ravel(steps))[len(steps) + 1 :] // 2
        for segment in np.unique(np.geomspace(1, len(steps), 40).astype(int)):
            kept = np.append(users // segment != made[:-1] // segment, True)
            if sizes[kept].sum() + np.bincount(made // segment, sizes * ~kept).max() <= room:
                return int(segment)
        return None

    def heaviest_variable(self) -> int:
        """The variable that is in the most entries of large tables: the best one to condition on."""
        _, legs, widths, sizes, _ = self.nodes
        used = np.arange(legs.shape[1]) < widths[:, None]
        weights = np.repeat((sizes / sizes.max()) ** 2, widths)
        return int(np.argmax(np.bincount(legs[used], weights) * (self.layout.cardinalities > 1)))

    def annealed(self, heats: Floats, seed: int, budget: Budget) -> "ContractionTree":
        """The best tree met in a sweep of rotations at each heat."""
        best = self
        tree = replace(self, nodes=deepcopy(self.nodes))
        rng = np.random.default_rng(seed)
        states = self.layout.cardinalities
        # A leaf stays, and so does a step that only absorbs a variable's own table.
        movable = self.nodes.children.min(axis=1) >= self.layout.variable_count
        calls = min(len(heats), LEAST_CALLS + len(heats) * len(self.nodes.sizes) // MOVES_PER_CALL)
        for some in np.array_split(heats, calls):
            if budget.spent:
                break
            _rotate(tree.nodes, self.costs, movable, states, some, int(rng.integers(2**62)))
            if tree.seconds < best.seconds:
                best = replace(tree, nodes=deepcopy(tree.nodes))
        return best

    @cached_property
    def traversal(self) -> Traversal:
        """The steps, depth first with the hungrier child first (Liu 1986)."""
        children, sizes = self.nodes.children.tolist(), self.nodes.sizes.tolist()
        peaks = sizes.copy()
        for node in depth_first(children):
            children[node].sort(key=lambda child: sizes[child] - peaks[child])
            a, b = children[node]
            peaks[node] = max(peaks[a], sizes[a] + peaks[b], sizes[a] + sizes[b] + sizes[node])
        order = depth_first(children)
        return Traversal(numbered_steps(children, order), self.nodes.sizes[order], peaks[-1])


@kernel
def _rotate(nodes: Nodes, costs: Costs, movable: Bools, states: Ints, heats: Floats, seed: int) -> None:
    """At each node ((a, b), c), try ((a, c), b). A cost r times the old is taken with chance r^(−1/heat)."""
    children, legs, widths, sizes, products = nodes
    new_legs = np.empty(2 * legs.shape[1], np.int64)
    in_top, in_b, in_new = np.zeros((3, len(states)), np.int64)  # the last move that saw each variable there
    move = 0
    for heat in heats:
        for top in range(len(children)):
            if not movable[top]:
                continue
            seed = seed * MULTIPLIER + INCREMENT
            side, inner = (seed >> 62) & 1, (seed >> 61) & 1
            if not movable[children[top, side]]:
                side = 1 - side
            middle, c = children[top, side], children[top, 1 - side]
            if not movable[middle]:
                continue
            a, b = children[middle, inner], children[middle, 1 - inner]
            move += 1
            for leg in range(widths[top]):
                in_top[legs[top, leg]] = move
            for leg in range(widths[b]):
                in_b[legs[b, leg]] = move
            width, size, below, above = 0, 1.0, 1.0, sizes[b]
            for leg in range(widths[a] + widths[c]):
                variable = legs[a, leg] if leg < widths[a] else legs[c, leg - widths[a]]
                if in_top[variable] < move and in_b[variable] < move:  # summed out, so both a and c have it
                    below *= states[variable] if leg < widths[a] else 1.0
                elif in_new[variable] < move:
                    new_legs[width] = variable
                    in_new[variable] = move
                    width += 1
                    size *= states[variable]
                    above *= 1.0 if in_b[variable] == move else states[variable]
            below *= size
            old = costs.entry * sizes[middle] + costs.product * (products[middle] + products[top])
            new = costs.entry * size + costs.product * (below + above)
            chance = (((seed >> 30) & 0xFFFFFF) + 1) / 2.0**24
            if width <= legs.shape[1] and (new <= old or math.log(new / old) < -heat * math.log(chance)):
                children[top, 1 - side], children[middle, 1 - inner] = b, c
                widths[middle], sizes[middle] = width, size
                products[middle], products[top] = below, above
                for leg in range(width):
                    legs[middle, leg] = new_legs[leg]
