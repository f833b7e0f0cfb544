"""Messages in logs on a two-layer region graph, of which a factor graph is the simplest."""

import math
from functools import cached_property

import numpy as np

from messagepassing import Budget, InputError, Layout
from messagepassing.arguments import real_numbers
from messagepassing.arrays import Bools, Floats, Ints, in_runs, offsets_of
from messagepassing.budget import STEPS_PER_CALL
from messagepassing.connectivity import breadth_first
from messagepassing.kernels import structure_of
from messagepassing.sumproduct import updates
from messagepassing.tables import finite, maxima, normalised
from messagepassing.validation import MAX_LOG_MAGNITUDE

WORK_PER_ARC = 8  # its fixed cost, in entries
BYTES_PER_CELL, BYTES_PER_ENTRY, BYTES_PER_MESSAGE = 4, 80, 32
LOG_TINY = -745.0  # exp of anything less is 0


class Engine:
    """The messages ν on arcs that are sorted by parent; see `updates`.

    On a factor graph, a reduction maximises over the `maximised` variables after summing over the others.
    If `selective`, only the reductions to a maximised variable do so.
    """

    def __init__(
        self,
        layout: Layout,
        arcs: tuple[Ints, Ints],
        theta: Floats,
        counting: Floats,
        budget: Budget,
        maximised: Bools | None = None,
        selective: bool = False,
    ) -> None:
        self.layout, self.counting, self.budget = layout, counting, budget
        parents, children = np.array(arcs)
        self.parents, self.children = parents, children
        sizes = BYTES_PER_CELL * layout.sizes[parents] + BYTES_PER_MESSAGE * layout.sizes[children]
        budget.require_memory(sizes.sum(dtype=float) + BYTES_PER_ENTRY * layout.entry_count)
        self.is_outer = np.bincount(parents, minlength=layout.factor_count) > 0
        self.stars = updates.Stars(
            table_offsets=layout.table_offsets,
            star_offsets=offsets_of(np.bincount(children, minlength=layout.factor_count)),
            star_arcs=np.argsort(children, kind="stable"),
            arc_offsets=offsets_of(np.bincount(parents, minlength=layout.factor_count)),
            parents=parents,
            children=children,
            message_offsets=offsets_of(layout.sizes[children]),
            cell_offsets=offsets_of(layout.sizes[parents]),
            cell_counts=np.empty(len(parents), np.int64),
            cells=np.zeros(layout.sizes[parents].sum(), np.int32),
        )
        is_max = np.zeros(layout.variable_count, bool) if maximised is None else np.array(maximised)
        updates.fill_cells(self.stars, structure_of(layout), is_max, selective)
        self._turns = 0
        self._pending = np.where(self.is_outer, 0.0, np.inf)
        self._divisors = np.repeat(np.where(self.is_outer, counting, 1.0), layout.sizes)
        scaled = theta / self._divisors
        span = 2 * maxima(layout, np.abs(finite(scaled))).sum()  # no message on a tree spans more
        floor = float(LOG_TINY - span - np.log(layout.cardinalities).sum())
        self.state = updates.MessageState(
            potentials=scaled,
            weights=counting + np.bincount(children, counting[parents], layout.factor_count),
            tables=np.full(layout.entry_count, floor),  # so that the first sweep counts as a rise
            messages=np.zeros(self.stars.message_offsets[-1]),
            changes=np.zeros(len(parents)),
            gap=np.zeros(1),
            rise=np.zeros(1),
            floor=floor,
            reduced=np.zeros(self.stars.message_offsets[-1]),
            peaks=np.zeros(layout.sizes.max(initial=0)),
            sums=np.zeros(layout.sizes.max(initial=0)),
        )

    @property
    def messages(self) -> Floats:
        return self.state.messages.copy()

    def start_from(self, messages: Floats) -> None:
        """Take any messages. Their zeros become small numbers, since only the model may rule a state out."""
        logs = checked_messages(messages, self.stars.message_offsets)
        floor = min(self.state.floor, 2 * finite(logs).min(initial=0).clip(-MAX_LOG_MAGNITUDE))
        np.maximum(logs, floor, out=self.state.messages, where=self.state.messages > -np.inf)
        self.state = self.state._replace(floor=float(floor))

    def adopt_outer_beliefs(self) -> None:
        """Give each inner region the marginal of one of its parents, and move no message."""
        self.sweep(damping=1.0, turn=False)
        self.state.tables[self.layout.entries_of(self.children)] = self.state.reduced

    def set_theta(self, theta: Floats) -> None:
        """Change the potentials, keeping their zeros."""
        np.divide(theta, self._divisors, out=self.state.potentials)

    def absorb(self, shifts: Floats) -> None:
        """Share a table for each inner region among its messages, so that Σ_α κ_α ν_βα grows by it."""
        shares = (self.state.weights - self.counting)[self.children].repeat(self.layout.sizes[self.children])
        self.state.messages[:] += shifts[self.layout.entries_of(self.children)] / shares

    def sweep(
        self, damping: float, *, sequential: bool = True, among: Bools | None = None, turn: bool = True
    ) -> float:
        """Update each inner region, and return the residual. With `turn`, the next sweep goes back."""
        self._begin_sweep()
        step = -1 if self._turns % 2 == 0 else 1
        self._turns += turn
        for piece in self._pieces[::step]:
            order = piece if among is None else piece[among[piece]]
            updates.update_stars(self.stars, self.state, order[::step].copy(), damping, sequential)
            if self.budget.spent and len(self._pieces) > 1:
                return math.inf
        return self._residual()

    def sweep_by_residual(self, damping: float, tolerance: float) -> float:
        """A sweep's worth of updates, each where messages have changed most. A full sweep confirms."""
        self._begin_sweep()
        work = math.ceil(np.diff(self.stars.star_offsets)[~self.is_outer].clip(1).sum() / len(self._pieces))
        for _ in self._pieces:
            updates.update_most_pending(self.stars, self.state, self._pending, damping, work)
            if self.budget.spent:
                break
        return self.sweep(damping) if self._residual() <= tolerance else self._residual()

    @property
    def gap(self) -> float:
        """The largest disagreement between beliefs in the last sweep, relative to each one's peak."""
        return float(self.state.gap[0])

    def log_beliefs(self, inner: Floats | None = None) -> Floats | None:
        """Normalised; None if the zeros leave some region no state. `inner` overrides the inner regions'."""
        updates.rebuild_tables(self.stars, self.state)
        tables = self.state.tables
        if inner is not None:
            tables = np.where(self.is_outer[self.layout.entry_factors], tables, inner)
        peaks = maxima(self.layout, tables)
        return None if (peaks == -np.inf).any() else normalised(self.layout, tables)

    def beliefs(self) -> Floats | None:
        logs = self.log_beliefs()
        return None if logs is None else np.exp(logs)

    def _begin_sweep(self) -> None:
        self.state.gap[0] = self.state.rise[0] = 0
        updates.rebuild_tables(self.stars, self.state)

    def _residual(self) -> float:
        # An improbable state may sink for ever, but one that is rising may come to matter.
        return max(self.gap, float(self.state.rise[0]))

    @cached_property
    def _pieces(self) -> list[Ints]:
        """The inner regions in breadth-first order, which makes two sweeps exact on a tree."""
        count = self.layout.factor_count
        order, _ = breadth_first(self.parents, self.children, count, np.arange(count))
        order = order[~self.is_outer[order]]
        costs = np.bincount(self.children, self.layout.sizes[self.parents] + WORK_PER_ARC, count)
        return in_runs(order, costs[order], STEPS_PER_CALL)


def checked_messages(messages: Floats, offsets: Ints) -> Floats:
    """A caller's messages, with each peak at 0."""
    logs = real_numbers(messages, "a warm start")
    if logs.shape != (offsets[-1],) or not (logs <= MAX_LOG_MAGNITUDE).all():
        raise InputError(f"a warm start needs the {offsets[-1]} messages of a run on the same graph, as logs")
    return logs - np.repeat(finite(np.maximum.reduceat(logs, offsets[:-1])), np.diff(offsets))
