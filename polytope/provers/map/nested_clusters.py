"""Bound a large cost network by its dense clusters, which nest like Russian dolls.

Without the pairs between them, the clusters of one level are independent, and their optima add up to a bound
on the cluster that holds them. Each is solved once, and its bound and assignment serve all those around it.
"""

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from messagepassing import Budget
from messagepassing.arrays import Floats, Ints
from messagepassing.tables import slacks
from polytope.proof.derivation import Problem
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import flatten
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.soft_arc_search import try_search
from polytope.provers.scheduler import overtime


@dataclass(eq=False)
class _Cluster:
    ledger: Ledger
    problem: Problem
    outer: "_Cluster | None"
    unsolved: int = 0  # of the clusters directly inside it


@dataclass(order=True)
class _Attempt:
    work: float
    arrival: int
    cluster: _Cluster = field(compare=False)


class NestedClusters:
    """A prover for a pairwise problem. A cluster is tried once those inside it are solved, and then again
    with ever more work. The outermost is the whole problem."""

    def __init__(self, ledger: Ledger, problem: Problem) -> None:
        self._ledger, self._problem = ledger, problem
        self._attempts: list[_Attempt] | None = None
        self._arrivals = itertools.count()
        self.optima: list[Ints] = []  # of the outermost clusters that lowered the bound, with −1 elsewhere

    def __call__(self, turn: Budget) -> bool:
        if self._attempts is None:
            self._attempts = []
            levels = list(nested_labels(self._problem, factorwise(self._problem).upper - self._ledger.lower))
            self._divide(_Cluster(self._ledger, self._problem, None), levels)
        while self._attempts and not (turn.spent or self._ledger.closed):
            attempt = heapq.heappop(self._attempts)
            ledger = attempt.cluster.ledger
            upper = ledger.upper
            skipped = try_search(ledger, attempt.cluster.problem, attempt.work, overtime(self._ledger, turn))
            if not skipped:
                if attempt.cluster.outer and ledger.upper < upper and ledger.assignment is not None:
                    self._keep(ledger.problem.assignment_in(self._problem, ledger.assignment))
                self._solved(attempt.cluster)
            elif attempt.work < tuning.MOST_CLUSTER_WORK:
                self._enqueue(attempt.cluster, tuning.CLUSTER_WORK_GROWTH * attempt.work)
        return bool(self._attempts)

    def _divide(self, cluster: _Cluster, levels: list[Ints]) -> None:
        """Make the clusters inside this one, by the last of the levels that divides it."""
        levels = [labels for labels in levels if np.ptp(labels)]
        if not levels:
            self._enqueue(cluster, tuning.FIRST_CLUSTER_WORK)
            return
        problem, layout = cluster.problem, cluster.problem.layout
        labels = _with_lone_variables_together(levels[-1])
        ends, starts = levels[-1][layout.scope_variables], layout.scope_offsets[:-1]
        between = np.minimum.reduceat(ends, starts) != np.maximum.reduceat(ends, starts)
        ledgers = cluster.ledger.split(flatten(problem, between), labels)
        cluster.unsolved = len(ledgers)
        for label, ledger in enumerate(ledgers):
            inner = _Cluster(ledger, ledger.problem, cluster)
            if ledger.problem.layout.arities.max() == 1:
                ledger.offer_guess()
                self._solved(inner)
            else:
                self._divide(inner, [finer[labels == label] for finer in levels[:-1]])

    def _keep(self, optimum: Ints) -> None:
        """It replaces those of the clusters inside it. The list changes in place, since others read it."""
        elsewhere = [old for old in self.optima if (old[optimum >= 0] < 0).all()]
        self.optima[:] = [*elsewhere, optimum]

    def _solved(self, cluster: _Cluster) -> None:
        if outer := cluster.outer:
            outer.unsolved -= 1
            if not outer.unsolved:
                self._enqueue(outer, tuning.FIRST_CLUSTER_WORK)

    def _enqueue(self, cluster: _Cluster, work: float) -> None:
        assert self._attempts is not None
        heapq.heappush(self._attempts, _Attempt(work, next(self._arrivals), cluster))


def nested_labels(problem: Problem, gap: float) -> Iterator[Ints]:
    """Ever coarser labels for the variables, by average linkage with a growing limit on a cluster's size."""
    links = mean_costs(problem, gap)
    count = len(links)
    labels = np.arange(count)
    most = tuning.FIRST_CLUSTER_SIZE
    while most < min(count, tuning.MOST_CLUSTER_SIZE):
        members = np.eye(count)[labels]
        linkage, sizes = members.T @ links @ members, np.maximum(members.sum(axis=0), 1)
        np.fill_diagonal(linkage, 0)
        while True:
            problem.budget.require()
            density = np.where(sizes[:, None] + sizes <= most, linkage / np.outer(sizes, sizes), 0.0)
            kept, merged = divmod(int(density.argmax()), count)
            if density[kept, merged] <= 0:
                break
            linkage[kept] += linkage[merged]
            linkage[:, kept] += linkage[:, merged]
            linkage[merged] = linkage[:, merged] = linkage[kept, kept] = 0
            sizes[kept] += sizes[merged]
            labels = np.where(labels == merged, kept, labels)
        labels = _refined(labels, links, most + 1)
        yield labels
        most *= tuning.CLUSTER_SIZE_GROWTH


def _refined(labels: Ints, links: Floats, most: float) -> Ints:
    """Move each variable to the cluster that it is linked to most, if that has room."""
    labels = labels.copy()
    for variable, row in enumerate(links):
        pulls = np.bincount(labels, row)
        target = pulls.argmax()
        if pulls[target] > pulls[labels[variable]] and np.count_nonzero(labels == target) + 1 <= most:
            labels[variable] = target
    return labels


def mean_costs(problem: Problem, gap: float) -> Floats:
    """For each two variables, the mean slack of their tables. No entry counts for more than the gap."""
    layout, count = problem.layout, problem.layout.variable_count
    slack = slacks(layout, problem.graph.theta)
    most = min(gap, 1 + slack.max(where=slack < np.inf, initial=0.0))
    means = np.add.reduceat(np.minimum(slack, most), layout.table_offsets[:-1]) / layout.sizes
    costs = np.zeros((count, count))
    np.add.at(costs, tuple(layout.scope_variables[count:].reshape(-1, 2).T), means[count:])
    return costs + costs.T


def _with_lone_variables_together(labels: Ints) -> Ints:
    """The labels numbered from 0."""
    alone = np.bincount(labels)[labels] == 1
    return np.unique(np.where(alone, -1, labels), return_inverse=True)[1]
