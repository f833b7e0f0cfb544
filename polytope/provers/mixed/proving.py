"""x"""

import numpy as np

from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import fix
from polytope.provers import buckets
from polytope.provers.presolve import presolve
from polytope.provers.sums import exact_sum


def prove_mixed(ledger):
    root = ledger.problem
    problem = presolve(root)

    def found(assignment, value):
        states = np.where(root.maximised, problem.assignment_in(root, np.maximum(assignment, 0)), -1)
        fixed = fix(root, states)
        if bound := exact_sum(fixed, budget=ledger.budget.within(2)):
            ledger.offer(bound, "exact sum")
        else:
            buckets.bound_sum(ledger, fixed, ledger.budget, quick=True)

    if problem.layout.variable_count == 0:
        found(np.zeros(0, np.int64), 0)
        ledger.offer(factorwise(problem), "exact elimination")
        return
    buckets.Rounds(ledger, problem, found).run(ledger.budget)


def warm_up():
    buckets.warm_up()
