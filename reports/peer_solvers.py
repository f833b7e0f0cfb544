"""Other exact MAP solvers, on one core each. Times leave out building the solver's model.

Each imports its library when it is called, since OR-Tools and highspy cannot share a process.
"""

import contextlib
import faulthandler
import os
import time
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.consistency import Consistency
from messagepassing.graph import FactorGraph
from messagepassing.tables import maxima, slacks

if TYPE_CHECKING:
    import highspy

LARGEST_COST = 1000  # toulbar2 and CP-SAT work in whole numbers, so larger real costs are scaled down
DIGITS = 7
LARGEST_WHOLE_COST = 1e10
MOST_CP_SAT_ENTRIES = 2 * 10**6  # a larger model takes minutes and gigabytes to state
MIN_FILL = "-3"  # toulbar2's code for that order
OVERRUN_SECONDS = 2  # toulbar2 does not look at its limit while it decomposes, which can take minutes


class Outcome(NamedTuple):
    """For a peer, the bounds and the verdict are its own word."""

    solved: bool
    lower: float
    upper: float
    seconds: float


NO_ANSWER = Outcome(False, -np.inf, np.inf, np.nan)


class Costs(NamedTuple):
    """θ(x) = top − scale · Σ entries, where the entries count to so many decimal digits."""

    entries: Floats
    top: float
    scale: float
    digits: int

    @staticmethod
    def of(graph: FactorGraph) -> "Costs":
        costs = slacks(graph.layout, graph.theta)
        top = graph.constant + maxima(graph.layout, graph.theta).sum()
        largest = costs.max(where=costs < np.inf, initial=0.0)
        if largest <= LARGEST_WHOLE_COST and np.array_equal(costs, np.rint(costs)):
            return Costs(costs, top, 1.0, 0)
        scale = max(1.0, largest / LARGEST_COST)
        return Costs(costs / scale, top, scale, DIGITS)


def exit_after(seconds: float) -> None:
    """End this process then, even inside compiled code. A later call replaces the deadline."""
    faulthandler.dump_traceback_later(seconds, exit=True, file=os.open(os.devnull, os.O_WRONLY))


def toulbar2(graph: FactorGraph, limit: float, *, decomposed: bool = False) -> Outcome:
    """With virtual arc consistency. If `decomposed`, it searches a min-fill tree decomposition (BTD)."""
    import pytoulbar2

    layout, costs = graph.layout, Costs.of(graph)
    network = pytoulbar2.CFN(resolution=costs.digits, vac=1)
    if decomposed:
        network.Option.btdMode = 1
        network.Option.setVarOrder(MIN_FILL)
    for variable, count in enumerate(layout.cardinalities):
        network.AddVariable(f"x{variable}", range(count))
    for factor, scope in enumerate(layout.scopes()):
        network.AddFunction(scope, layout.table(costs.entries, factor).ravel().tolist())
    exit_after(limit + OVERRUN_SECONDS)
    started = time.perf_counter()
    with contextlib.suppress(network.SolverOut):
        network.Solve(timeLimit=int(np.ceil(limit)))
    seconds = time.perf_counter() - started
    found = network.GetSolutions()
    lower = graph.score(np.array(found[-1][1])) if found else -np.inf
    solved = seconds < limit and bool(found)
    upper = lower if solved else costs.top - costs.scale * network.GetDDualBound()
    return Outcome(solved, lower, upper, seconds)


def cp_sat(graph: FactorGraph, limit: float) -> Outcome:
    """A Boolean for each entry, under the constraints of the local polytope, which all enter its LP."""
    from ortools.sat.python import cp_model

    layout, costs, consistency = graph.layout, Costs.of(graph), Consistency.of(graph)
    if layout.entry_count > MOST_CP_SAT_ENTRIES:
        return NO_ANSWER
    model, possible = cp_model.CpModel(), costs.entries < np.inf
    chosen = [model.new_int_var(0, int(allowed), "") for allowed in possible]
    matrix = consistency.matrix.tocsr()
    for (start, end), total in zip(pairwise(matrix.indptr), consistency.right_side, strict=True):
        terms, signs = [chosen[entry] for entry in matrix.indices[start:end]], matrix.data[start:end]
        model.add(cp_model.LinearExpr.weighted_sum(terms, signs.astype(int).tolist()) == int(total))
    whole = np.rint(np.where(possible, costs.entries, 0) * 10**costs.digits).astype(np.int64)
    model.minimize(cp_model.LinearExpr.weighted_sum(chosen, whole.tolist()))
    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds = limit
    solver.parameters.num_workers = 1
    solver.parameters.linearization_level = 2
    status, lower = solver.solve(model), -np.inf
    if status in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        states = np.array([solver.value(state) for state in chosen[: layout.state_count]])
        lower = graph.score(layout.best_states(states))
    upper = costs.top - costs.scale * solver.best_objective_bound / 10**costs.digits
    return Outcome(status == cp_model.OPTIMAL, lower, upper, solver.wall_time)


def local_program(graph: FactorGraph) -> "highspy.Highs":
    """max θ·b over the local polytope."""
    import highspy

    from polytope.programs.cutting import add_rows, quiet_highs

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
    import highspy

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
        return NO_ANSWER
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
