"""Choose the order and the size limit of mini-buckets for a given amount of work and memory."""

import math

import numpy as np

from messagepassing.arrays import Bools, Ints
from messagepassing.budget import Budget
from messagepassing.elimination import Order, elimination_order, measure_order
from messagepassing.layout import Layout
from messagepassing.mini_buckets.plans import Plan, plan_buckets

SUM_COST = 2.5  # of a summed variable's entry, against a maximised one's
LARGEST_LIMIT, LEAST_LIMIT = 2**24, 2**6  # unless memory demands less
TEMPORARIES = 3  # tables the size of a mini-bucket that its elimination holds at once
HUGE = 100  # log2 of a size that stands for all larger ones
WORK_PER_TRY = 150  # for each slot: the work that justifies one more try at an order
MEMORY_SHARE = 0.5  # for the tables of a plan; the rest is for search


class Sizing:
    """Work is counted in entries of mini-buckets, with those of summed variables as dearer."""

    def __init__(self, layout: Layout, maximised: Bools) -> None:
        self.layout, self.maximised = layout, maximised
        self.variables = np.argsort(maximised, kind="stable")
        self.order = measure_order(layout, self.variables)
        self._copies = 1.0  # in the last plan, the entries for each clique over the limit, in limits
        self._seed = 0

    def work(self, order: Order, limit: float) -> float:
        sizes = np.exp2(np.minimum(order.log_sizes, HUGE))
        costs = np.where(self.maximised[order.variables], 1, SUM_COST)
        return float(costs @ np.where(sizes <= limit, sizes, self._copies * limit))

    def memory(self, limit: float) -> float:
        return 8 * (self.work(self.order, limit) + TEMPORARIES * limit) / MEMORY_SHARE

    def limit(self, work: float, memory: int) -> int:
        """The largest power of two that keeps to both."""
        limit = LARGEST_LIMIT
        while limit > 1 and self.memory(limit) > memory:
            limit //= 2
        while limit > LEAST_LIMIT and self.work(self.order, limit) > work:
            limit //= 2
        return limit

    def allows_exact(self, order: Order, work: float, memory: int) -> bool:
        fits = 8 * (order.total / 2 + TEMPORARIES * order.largest) < memory
        return fits and order.log_largest < HUGE and self.work(order, math.inf) <= work

    def reorder(self, work: float, exact_work: float, budget: Budget) -> None:
        """Look for an order that is exact within `exact_work`, or else whose cliques pass the limit least.

        The least total size is a poor guide for mini-buckets: on a grid it makes every clique wide.
        """
        layout, last = self.layout, self.maximised
        log_limit = math.log2(self.limit(work, budget.memory))

        def cost(order: Order) -> float:
            if self.allows_exact(order, exact_work, budget.memory):
                return order.log_total - HUGE
            return float(np.maximum(order.log_sizes - log_limit, 0).sum())

        tries = 1 + int(work / (WORK_PER_TRY * (1 + len(layout.scope_variables))))
        found = elimination_order(layout, last=last, seed=self._seed, tries=tries, budget=budget, cost=cost)
        self._seed += 1
        self.order = min(found, self.order, key=cost)
        self.variables = depth_first(self.order, last)

    def plan(self, limit: float, budget: Budget) -> Plan:
        plan = plan_buckets(self.layout, self.variables, limit, budget)
        sizes = np.exp2(np.minimum(self.order.log_sizes, HUGE))
        if (wide := sizes > limit).any():
            self._copies = max((plan.sizes.sum() - sizes[~wide].sum()) / (limit * wide.sum()), 0.25)
        return plan


def depth_first(order: Order, last: Bools) -> Ints:
    """An equivalent order in which each subtree is a run, apart from `last`.

    Search goes through it backwards and meets small subtrees first, so few variables matter at a time.
    """
    variables = order.variables[np.argsort(order.ranks)]
    return variables[np.argsort(last[variables], kind="stable")]
