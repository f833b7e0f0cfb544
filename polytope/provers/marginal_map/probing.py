"""Bounds and pruning from exact sums in which each factor chooses the query's states for itself.

They are tight where the query only constrains the summed variables, as in packing and scheduling.
"""

from contextlib import suppress

import numpy as np

from messagepassing import Budget, OverBudget
from messagepassing.elimination import elimination_order
from messagepassing.maxproduct import decode
from messagepassing.speeds import speeds
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.ceilings import probe_query, query_part
from polytope.proof.rules.entropy import projected_out
from polytope.proof.rules.maxima import factorwise
from polytope.provers import map as map_provers, tuning
from polytope.provers.ledger import Ledger
from polytope.provers.marginal_map.pruning import Pruning, choices, pruned, query_states
from polytope.provers.marginal_map.witnesses import Witnesses

PROBING = "exact sums with the query decoupled"


class Probing:
    """A prover. It probes while that prunes, and then gives mini-buckets what is left, if that is less."""

    def __init__(self, witnesses: Witnesses) -> None:
        self._witnesses, self._ledger = witnesses, witnesses.ledger
        self._pruning: Pruning | None = None

    def __call__(self, turn: Budget) -> bool:
        budget = self._ledger.with_all_time(turn)
        if self._pruning is None:
            problem = self._witnesses.problem.under(budget)
            with suppress(OverBudget):
                while problem.maximised.any() and not self._ledger.done:
                    if (smaller := self._probed(problem)) is None:
                        break
                    problem = smaller
            if choices(problem) > (1 - tuning.AMPLE_PRUNING_SHARE) * choices(self._witnesses.problem):
                return False
            self._pruning = Pruning(self._witnesses, problem)
        return self._pruning(turn)

    def _probed(self, problem: Problem) -> Problem | None:
        ledger, budget = self._ledger, problem.budget
        summed, _ = projected_out(problem.layout, problem.maximised)
        order = elimination_order(summed.new, budget=budget.fraction(tuning.QUERY_PART_SHARE))
        variables = summed.variables[order.variables]
        seconds_each = tuning.PROBE_READS * speeds().entry * (order.total + problem.layout.entry_count)
        if seconds_each > tuning.QUERY_PART_SHARE * budget.seconds_left:
            return None

        part, no_states = query_part(problem), np.zeros(0, np.int64)
        is_first_probe = problem.origin is self._witnesses.problem.origin
        if is_first_probe:
            rough = factorwise(part)
            of_sum = probe_query(problem, rough, variables, no_states).upper - rough.upper
            least_upper = of_sum + part.graph.score(decode(part.graph, budget))  # that probing could prove
            if least_upper > ledger.upper + tuning.PROBING_LAG * ledger.width:
                return None

        maximum, states = _maximum(part), query_states(problem)
        affordable = min(len(states), tuning.PROBING_QUERY_SHARE * budget.seconds_left / seconds_each)
        bound = probe_query(problem, maximum, variables, states[: int(affordable)])  # pruning makes room
        ledger.offer(bound, PROBING)
        return pruned(ledger, problem, bound)


def _maximum(part: Problem) -> Bound:
    ledger = Ledger(part.under(part.budget.fraction(tuning.QUERY_PART_SHARE)))
    with suppress(OverBudget):
        if not ledger.closed:
            map_provers.prove_maximum(ledger)
    return ledger.best()
