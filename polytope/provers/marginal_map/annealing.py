"""Candidates from annealing over the query, with small blocks of the other variables summed exactly."""

from functools import cached_property

import numpy as np

from messagepassing import Budget
from messagepassing.arrays import Ints
from messagepassing.marginalmap.collapsed_annealing import CollapsedAnnealing, block_labels
from messagepassing.speeds import speeds
from messagepassing.tables import spreads
from polytope.provers import tuning
from polytope.provers.marginal_map.witnesses import Witnesses


class Annealing:
    """A prover. Each turn polishes the best candidate, and anneals afresh while that comes near it."""

    def __init__(self, witnesses: Witnesses) -> None:
        self._witnesses, self._problem = witnesses, witnesses.problem
        self._rng = np.random.default_rng(0)
        self._patience = tuning.MMAP_ANNEALING_PATIENCE
        graph = self._problem.graph
        couplings = spreads(graph.layout, graph.theta)[graph.layout.variable_count :]
        typical = float(np.median(couplings)) if len(couplings) else 0.0
        self._hottest = max(tuning.ANNEALING_HEAT * typical, 1.0)
        self._cool = self._hottest / tuning.ANNEALING_COOLING

    @cached_property
    def is_exact(self) -> bool:
        """Whether polishing sums every summed variable, so that it ranks the query's states truly."""
        problem = self._problem
        labels = block_labels(problem.layout, ~problem.maximised, tuning.POLISHED_BLOCK, self._rng)
        return np.array_equal(labels < 0, problem.maximised)

    def __call__(self, turn: Budget) -> bool:
        ledger = self._witnesses.ledger
        budget = ledger.with_all_time(turn)
        share = budget.within(max(turn.seconds_left, tuning.MMAP_ANNEALING_SHARE * budget.seconds_left))
        annealing, polishing = map(self._with_blocks, (tuning.ANNEALED_BLOCK, tuning.POLISHED_BLOCK))
        if best := self._witnesses.best:
            self._polish(polishing, best.assignment, budget)
        while self._patience > 0 and not (share.spent or ledger.done):
            start = self._rng.integers(self._problem.layout.cardinalities)
            start, _ = _cooled(annealing, start, self._hottest, self._cool, tuning.ANNEALING_SWEEPS, budget)
            value = self._polish(polishing, start, budget)
            lags = ledger.lower - value > tuning.MMAP_ANNEALING_LAG * ledger.width
            self._patience = 0 if lags else self._patience - 1
        return self._patience > 0

    def _polish(self, polishing: CollapsedAnnealing, start: Ints, budget: Budget) -> float:
        """Propose the result, if it wins, or if it may and its sum is cheap. Returns what it reaches."""
        ledger, lower = self._witnesses.ledger, self._witnesses.ledger.lower
        coldest, sweeps = tuning.POLISHING_COLDEST, tuning.POLISHING_SWEEPS
        assignment, value = _cooled(polishing, start, self._cool, coldest, sweeps, budget)
        best = self._witnesses.best
        is_cheap_to_sum = best is None or best.settled
        if value > ledger.cutoff or (is_cheap_to_sum and not self.is_exact):
            self._witnesses.propose(assignment, "annealing", budget)
        if ledger.lower > lower:
            self._patience = tuning.MMAP_ANNEALING_PATIENCE
        return value

    def _with_blocks(self, limit: int) -> CollapsedAnnealing:
        return CollapsedAnnealing(self._problem.graph, self._problem.maximised, limit, self._rng)


def _cooled(
    annealing: CollapsedAnnealing, start: Ints, hottest: float, coldest: float, sweeps: int, budget: Budget
) -> tuple[Ints, float]:
    """A run of so many sweeps, or of as many as the longest run allows."""
    seconds_each = tuning.ANNEALING_READS * speeds().entry * (1 + annealing.sweep_reads)
    count = max(1, min(sweeps, int(tuning.LONGEST_ANNEALING_SECONDS / seconds_each)))
    return annealing.run(start, np.geomspace(hottest, coldest, count), budget)
