"""Other exact MAP solvers, on one core each. Times leave out building the solver's model."""

import contextlib
import time
from typing import NamedTuple

import highspy
import numpy as np

from messagepassing.consistency import Consistency
from messagepassing.graph import FactorGraph
from messagepassing.tables import maxima, slacks
from polytope.programs.cutting import add_rows, quiet_highs

LARGEST_COST = 1000  # toulbar2 works in whole numbers, so larger costs are scaled down
DIGITS = 7


class Outcome(NamedTuple):
    """For a peer, the bounds and the verdict are its own word."""

    solved: bool
    lower: float
    upper: float
    seconds: float


def toulbar2(graph: FactorGraph, limit: float) -> Outcome:
    """With virtual arc consistency."""
    import pytoulbar2

    layout, costs = graph.layout, slacks(graph.layout, graph.theta)
    scale = max(1.0, costs.max(where=costs < np.inf, initial=0.0) / LARGEST_COST)
    network = pytoulbar2.CFN(resolution=DIGITS, vac=1)
    for variable, count in enumerate(layout.cardinalities):
        network.AddVariable(f"x{variable}", range(count))
    for factor in range(layout.factor_count):
        table = np.minimum(layout.table(costs, factor) / scale, network.Top)
        network.AddFunction(layout.scope(factor).tolist(), table.ravel().tolist())
    started = time.perf_counter()
    with contextlib.suppress(network.SolverOut):
        network.Solve(timeLimit=int(np.ceil(limit)))
    seconds, top = time.perf_counter() - started, graph.constant + maxima(layout, graph.theta).sum()
    found = network.GetSolutions()
    lower = graph.score(np.array(found[-1][1])) if found else -np.inf
    solved = seconds < limit and bool(found)
    return Outcome(solved, lower, lower if solved else top - scale * network.GetDDualBound(), seconds)


def local_program(graph: FactorGraph) -> highspy.Highs:
    """max θ·b over the local polytope."""
    solver, consistency, possible = quiet_highs(), Consistency.of(graph), graph.theta > -np.inf
    solver.setOptionValue("threads", 1)
    solver.addVars(len(possible), np.zeros(len(possible)), np.where(possible, np.inf, 0.0))
    solver.changeColsCost(len(possible), np.arange(len(possible)), np.where(possible, graph.theta, 0.0))
    solver.changeObjectiveSense(highspy.ObjSense.kMaximize)
    solver.changeObjectiveOffset(graph.constant)
    add_rows(solver, consistency.matrix, consistency.right_side, consistency.right_side)
    return solver


def highs(graph: FactorGraph, limit: float) -> Outcome:
    """The local program with whole states, to a relative gap of 0."""
    solver, states = local_program(graph), graph.layout.state_count
    solver.changeColsIntegrality(states, np.arange(states), np.full(states, highspy.HighsVarType.kInteger))
    solver.setOptionValue("mip_rel_gap", 0.0)
    solver.setOptionValue("time_limit", limit)
    solver.run()
    info, solved = solver.getInfo(), solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
    lower = info.objective_function_value if solver.getSolution().value_valid else -np.inf
    return Outcome(solved, lower, info.mip_dual_bound, solver.getRunTime())


def scip(graph: FactorGraph, limit: float) -> Outcome:
    """A binary quadratic program, so only for binary pairwise models without zeros."""
    from pyscipopt import Model, quicksum

    graph = graph.restricted(np.ones(graph.layout.state_count, bool), drop_fixed=True)[0]
    if not (graph.is_binary and graph.is_pairwise and np.isfinite(graph.theta).all()):
        return Outcome(False, -np.inf, np.inf, np.nan)
    count = graph.layout.variable_count
    ends = graph.layout.scope_variables[count:].reshape(-1, 2)
    own, pairs = graph.unary.reshape(-1, 2), graph.theta[2 * count :].reshape(-1, 4)
    linear = (
        own[:, 1] - own[:, 0] + np.bincount(ends.ravel(), (pairs[:, [2, 1]] - pairs[:, :1]).ravel(), count)
    )
    model = Model()
    model.hideOutput()
    x, value = [model.addVar(vtype="B") for _ in range(count)], model.addVar(lb=None)
    products = quicksum(w * x[a] * x[b] for (a, b), w in zip(ends, pairs @ [1, -1, -1, 1], strict=True))
    model.addCons(value <= products + quicksum(w * one for w, one in zip(linear, x, strict=True)))
    model.setObjective(value + graph.constant + own[:, 0].sum() + pairs[:, 0].sum(), "maximize")
    model.setParam("limits/time", limit)
    model.optimize()
    solved = model.getStatus() == "optimal"
    return Outcome(solved, model.getPrimalbound(), model.getDualbound(), model.getSolvingTime())
