"""Close a submodular binary problem by a minimum cut, whose flow is an optimal set of messages."""

import numpy as np

from messagepassing.fields.min_cut import is_submodular, minimum_cut
from messagepassing.fields.wiring import ends_of
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.shifts import shift
from polytope.provers.ledger import Ledger
from polytope.provers.presolve import tidy

MINIMUM_CUT = "minimum cut"


def closed_by_minimum_cut(ledger: Ledger) -> bool:
    if not (ledger.problem.graph.is_binary and ledger.problem.graph.is_pairwise):
        return False
    problem = tidy(ledger.problem)
    graph, count = problem.graph, problem.layout.variable_count
    tables = graph.theta[2 * count :].reshape(-1, 2, 2).transpose(1, 2, 0)
    if not tables.size or graph.has_zeros or not is_submodular(tables):
        return False
    edges = graph.arcs[1].reshape(-1, 2)
    gains = graph.unary[1::2] - graph.unary[::2]
    labels, given = minimum_cut(gains, edges, ends_of(count, edges), tables, ledger.budget)
    ledger.offer_assignment(problem, labels.astype(np.int64), MINIMUM_CUT)
    to_second = np.maximum(tables[0], tables[1] - given)
    messages = np.column_stack([np.zeros(len(edges)), given, *to_second])
    ledger.offer(factorwise(shift(problem, *graph.arcs, messages.ravel())), MINIMUM_CUT)
    return ledger.closed
