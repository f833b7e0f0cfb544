"""Contraction trees: what one costs, and annealing by rotations (Kalachev, Panteleev and Yung 2021)."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.budget import Budget
from messagepassing.kernels import kernel
from messagepassing.layout import Layout
from polytope.proof.derivation import Problem
from polytope.proof.rules.contraction import ENTRY_BYTES, TABLE_BYTES
from polytope.proof.rules.tensors import BLOCK, BLOCK_BYTES

STEP_SECONDS, ENTRY_SECONDS = 3e-5, 4.5e-9  # a step, and an entry made and then read
PRODUCT_SECONDS, LOG_PRODUCT_SECONDS = 1e-10, 1e-8  # a·b + c, by BLAS and in logs
FRESH_ENTRY_SECONDS = 1.5e-8
MARGINAL_PASSES = 3
SPARE_LEGS = 8
MOVES_PER_CALL, LEAST_CALLS = 400_000, 8  # the best tree so far is noted after each call
IN_TOP, IN_B, KEPT = 1, 2, 4  # marks on variables


class Schedule(NamedTuple):
    steps: list[tuple[int, int]]
    sizes: Floats  # of their results
    peak: float  # the most entries held at once, if each table is dropped when used


@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes are numbered as the rule `contract` numbers tables, but steps need not follow their children.

    The last node is the root. A node's legs are the variables of its table.
    """

    layout: Layout
    children: Ints  # (node, 2); −1 for a leaf
    legs: Ints  # (node, room), of which the first widths[node] count
    widths: Ints
    sizes: Floats  # the entries in a node's table
    products: Floats  # the multiplications that make it
    product_seconds: float

    @staticmethod
    def of(
        layout: Layout, steps: Sequence[tuple[int, int]], product_seconds: float = PRODUCT_SECONDS
    ) -> Tree:
        states = layout.cardinalities.astype(float).tolist()
        holders = Counter(layout.scope_variables.tolist())
        legs, leaves = [*map(set, layout.scopes()), set()], layout.factor_count + 1
        products = [0.0] * leaves
        for a, b in steps:
            holders.subtract(legs[a] & legs[b])
            legs.append({variable for variable in legs[a] | legs[b] if holders[variable] > 1})
            products.append(math.prod(map(states.__getitem__, legs[a] | legs[b])))
        widths = np.array(list(map(len, legs)))
        padded = np.zeros((len(legs), widths.max() + SPARE_LEGS), np.int64)
        padded[np.arange(padded.shape[1]) < widths[:, None]] = [variable for own in legs for variable in own]
        sizes = np.array([math.prod(map(states.__getitem__, own)) for own in legs], float)
        children = np.array([(-1, -1)] * leaves + list(steps))
        return Tree(layout, children, padded, widths, sizes, np.array(products), product_seconds)

    @staticmethod
    def of_order(layout: Layout, variables: Ints, product_seconds: float = PRODUCT_SECONDS) -> Tree:
        """Bucket elimination, after each variable's own table has gone into a factor of that variable."""
        count, position = layout.factor_count + 1, np.argsort(variables).tolist()
        scopes, tables, steps = layout.scopes(), list(range(layout.factor_count)), []

        def multiply(a: int, b: int) -> int:
            steps.append((a, b))
            return count + len(steps) - 1

        starts, slots = layout.incidence
        hosts = layout.slot_factors[slots[np.minimum(starts[:-1] + 1, starts[1:] - 1)]].tolist()
        for variable, host in enumerate(hosts):
            if host != variable:
                tables[host], tables[variable] = multiply(tables[host], variable), -1
        buckets, root = defaultdict(list), count - 1
        for table, scope in zip(tables, scopes, strict=True):
            if table >= 0:
                waiting = {position[variable] for variable in scope}
                buckets[min(waiting)].append((waiting, table))
        for step in range(len(position)):
            members = sorted(buckets.pop(step, []), key=lambda member: len(member[0]))
            if members:
                waiting, table = members[0]
                for more, other in members[1:]:
                    waiting, table = waiting | more, multiply(table, other)
                if waiting := waiting - {step}:
                    buckets[min(waiting)].append((waiting, table))
                else:
                    root = multiply(root, table)
        return Tree.of(layout, steps, product_seconds)

    def restricted(self, problem: Problem, ancestor: Problem) -> Tree:
        """This tree, which is on the ancestor's variables, less those that were dropped. It costs no more."""
        layout = problem.layout
        free = problem.assignment_in(ancestor, np.full(layout.variable_count, -1)) < 0
        numbers = np.where(free, np.cumsum(free) - 1, -1).tolist()
        wanted = {tuple(scope): factor for factor, scope in enumerate([*layout.scopes(), []])}
        nodes = [
            wanted.pop(tuple(numbers[variable] for variable in scope if numbers[variable] >= 0), -1)
            for scope in [*self.layout.scopes(), []]
        ]
        steps: list[tuple[int, int]] = []
        for a, b in self.steps:
            if min(nodes[a], nodes[b]) >= 0:
                steps.append((nodes[a], nodes[b]))
                nodes.append(layout.factor_count + len(steps))
            else:
                nodes.append(max(nodes[a], nodes[b]))
        return Tree.of(layout, steps, self.product_seconds)

    @property
    def steps(self) -> list[tuple[int, int]]:
        """The arguments of `contract`."""
        return self._schedule.steps

    def seconds(self, marginals: bool = False) -> float:
        """About how long `contract` takes on one core."""
        work = ENTRY_SECONDS * self.sizes.sum() + self.product_seconds * self.products.sum()
        return float(STEP_SECONDS * len(self.sizes) / 2 + work) * (MARGINAL_PASSES if marginals else 1)

    def mapping_seconds(self, marginals: bool) -> float:
        """What it costs to touch its memory for the first time. A later sum of the same size reuses it."""
        return FRESH_ENTRY_SECONDS * (self._schedule.peak + marginals * self._schedule.sizes.sum())

    def segment_within(self, memory: float, marginals: bool) -> int | None:
        """The shortest segment, of those tried, with which `contract` keeps within so many bytes."""
        steps, sizes, peak = self._schedule
        room = (memory - self.least_memory - 3 * BLOCK_BYTES * min(BLOCK, self.sizes.max())) / 8 - peak
        if room < 0 or not marginals or sizes.sum() <= room:
            return None if room < 0 else 1
        made = np.arange(len(steps))
        users = np.argsort(np.ravel(steps))[len(steps) + 1 :] // 2
        for segment in np.unique(np.geomspace(1, len(steps), 40).astype(int)):
            kept = np.append(users // segment != made[:-1] // segment, True)
            if sizes[kept].sum() + np.bincount(made // segment, sizes * ~kept).max() <= room:
                return int(segment)
        return None

    @property
    def least_memory(self) -> int:
        return ENTRY_BYTES * (self.layout.entry_count + 1) + TABLE_BYTES * (self.layout.factor_count + 1)

    @property
    def has_large_tables(self) -> bool:
        """Whether they take longer than the steps themselves, so that another tree might be much faster."""
        return self.seconds() > STEP_SECONDS * len(self.sizes)

    def heaviest_variable(self) -> int:
        """The variable that is in the most entries of large tables: the best one to condition on."""
        used = np.arange(self.legs.shape[1]) < self.widths[:, None]
        weights = np.repeat((self.sizes / self.sizes.max()) ** 2, self.widths)
        return int(np.argmax(np.bincount(self.legs[used], weights) * (self.layout.cardinalities > 1)))

    def annealed(self, heats: Floats, seed: int, budget: Budget) -> Tree:
        """The best tree met in a sweep of rotations at each heat."""
        best = self
        tree = self._copy()
        layout = self.layout
        rng = np.random.default_rng(seed)
        nodes = (tree.children, tree.legs, tree.widths, tree.sizes, tree.products)
        scratch = (np.zeros(layout.variable_count, np.uint8), np.empty(2 * self.legs.shape[1], np.int64))
        # A step that only absorbs a variable's own table stays as it is.
        movable = self.children.min(axis=1) >= layout.variable_count
        states = layout.cardinalities.astype(float)
        calls = min(len(heats), LEAST_CALLS + len(heats) * len(movable) // MOVES_PER_CALL)
        for some in np.array_split(heats, calls):
            if budget.spent:
                break
            _rotate(nodes, self.product_seconds, movable, states, some, int(rng.integers(2**62)), scratch)
            if tree.seconds() < best.seconds():
                best = tree._copy()
        return best

    def _copy(self) -> Tree:
        nodes = (
            self.children.copy(),
            self.legs.copy(),
            self.widths.copy(),
            self.sizes.copy(),
            self.products.copy(),
        )
        return Tree(self.layout, *nodes, self.product_seconds)

    @cached_property
    def _schedule(self) -> Schedule:
        """The steps, depth first with the hungrier child first (Liu 1987)."""
        children = self.children.tolist()
        sizes = self.sizes.tolist()
        leaves = self.layout.factor_count + 1

        def from_the_root() -> list[int]:
            found, pending = [], [len(children) - 1]
            while pending:
                if (node := pending.pop()) >= leaves:
                    found.append(node)
                    pending += children[node]
            return found

        peaks = list(sizes)
        for node in reversed(from_the_root()):
            a, b = children[node] = sorted(children[node], key=lambda child: sizes[child] - peaks[child])
            peaks[node] = max(peaks[a], sizes[a] + peaks[b], sizes[a] + sizes[b] + sizes[node])
        order = from_the_root()[::-1]
        numbers = list(range(len(children)))
        for number, node in enumerate(order, leaves):
            numbers[node] = number
        steps = [(numbers[children[node][0]], numbers[children[node][1]]) for node in order]
        return Schedule(steps, self.sizes[order], peaks[-1])


@kernel
def _rotate(
    nodes: tuple,
    product_seconds: float,
    movable: Bools,
    states: Floats,
    heats: Floats,
    seed: int,
    scratch: tuple,
) -> None:
    """At each node ((a, b), c), try ((a, c), b). A cost r times the old is taken with chance r^(−1/heat)."""
    children, legs, widths, sizes, products = nodes
    marks, spare = scratch
    for heat in heats:
        for top in range(len(children)):
            if not movable[top]:
                continue
            seed = seed * 6364136223846793005 + 1442695040888963407
            side, inner = (seed >> 62) & 1, (seed >> 61) & 1
            side = side if movable[children[top, side]] else 1 - side
            middle, c = children[top, side], children[top, 1 - side]
            if not movable[middle]:
                continue
            a, b = children[middle, inner], children[middle, 1 - inner]
            for leg in range(widths[top]):
                marks[legs[top, leg]] = IN_TOP
            for leg in range(widths[b]):
                marks[legs[b, leg]] |= IN_B
            width, size, below, above = 0, 1.0, 1.0, sizes[b]
            for leg in range(widths[a] + widths[c]):
                variable = legs[a, leg] if leg < widths[a] else legs[c, leg - widths[a]]
                mark = marks[variable]
                if mark == 0:  # the new step sums it out, so a has it, and c again
                    below *= states[variable] if leg < widths[a] else 1.0
                elif not mark & KEPT:
                    spare[width], marks[variable] = variable, mark | KEPT
                    width += 1
                    size *= states[variable]
                    above *= 1.0 if mark & IN_B else states[variable]
            below *= size
            for leg in range(widths[top]):
                marks[legs[top, leg]] = 0
            for leg in range(widths[b]):
                marks[legs[b, leg]] = 0
            old = ENTRY_SECONDS * sizes[middle] + product_seconds * (products[middle] + products[top])
            new = ENTRY_SECONDS * size + product_seconds * (below + above)
            chance = (((seed >> 30) & 0xFFFFFF) + 1) / 2.0**24
            if width <= legs.shape[1] and (new <= old or math.log(new / old) < -heat * math.log(chance)):
                children[top, 1 - side], children[middle, 1 - inner] = b, c
                widths[middle], sizes[middle], products[middle], products[top] = width, size, below, above
                for leg in range(width):
                    legs[middle, leg] = spare[leg]
