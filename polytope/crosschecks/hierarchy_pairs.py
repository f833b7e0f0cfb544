"""Pairs for the higher relaxations: each cvxpy program against our first-order method and the truth."""

from functools import partial

from messagepassing import FactorGraph
from messagepassing.moments.indices import MomentIndices
from messagepassing.moments.points import paired_regions
from polytope import programs
from polytope.crosschecks.case import Case, Pair, number, shared, solved
from polytope.crosschecks.checks import TOLERANCE, Check, Skip, at_least, finding, require
from polytope.crosschecks.map_pairs import optimum_of
from polytope.programs.first_order import FirstOrderSolver
from polytope.proof.questions import Question
from polytope.proof.verdict import pose
from polytope.provers.relaxations.semidefinite import by_admm

LEVEL = 3  # of Sherali-Adams: the first that is tighter than the local polytope on pairwise models
MOST_STATES = 40  # beyond this, one of these programs would take the time of many other pairs
MOST_SECONDS = 1.0  # for a first-order method, whose last digits come slowly
STALLED = 1e-4  # a converged one is this close; so is a conic solver where zeros leave no interior


def _require_small(case: Case) -> None:
    if (states := case.graph.layout.state_count) > MOST_STATES:
        raise Skip(f"{states:,} states are too many for this program in a cross-check")


@shared
def _conic_optimum(case: Case, name: str) -> float:
    _require_small(case)
    if name == "log-det":
        program = programs.log_det_program(case.graph, budget=case.budget)
    else:
        program = programs.sdp_program(case.graph, cycles=name == "sdp-cycle", budget=case.budget)
    return number(solved(program.solve(case.budget)).value)


@shared
def _sherali_adams(case: Case) -> tuple[programs.Program, float]:
    _require_small(case)
    program = programs.sherali_adams_program(case.graph, LEVEL, budget=case.budget)
    return program, number(solved(program.solve(case.budget)).value)


def _dual_against(case: Case, dual: float, finished: bool, optimum: float) -> Check:
    """Weak duality, and no gap once the method has converged."""
    excess, note = case.excess(dual, optimum), f"dual {dual:.8g}, optimum {optimum:.8g}"
    return at_least(excess, note, "it stopped above the optimum", tight=finished and excess > STALLED)


def admm_against_program(name: str, case: Case) -> Check:
    """The dual here is the checker's bound from ADMM's multipliers."""
    optimum = _conic_optimum(case, name)
    problem = pose(case.model, Question("pr" if name == "log-det" else "map"), case.budget)
    indices, budget = MomentIndices(problem.layout), case.budget.fraction(1 / 2).within(MOST_SECONDS)
    solution, bound = by_admm(name, problem, paired_regions(problem.graph, indices), indices, budget)
    dual = case.graph.constant + bound.upper
    if case.graph.has_zeros and TOLERANCE < (excess := case.excess(optimum, dual)) <= STALLED:
        return finding(
            excess, f"the conic solver is rough beside zeros: dual {dual:.8g}, optimum {optimum:.8g}"
        )
    return _dual_against(case, dual, solution.finished, optimum)


def primal_dual_against_sherali_adams(case: Case) -> Check:
    program, optimum = _sherali_adams(case)
    graph = FactorGraph(program.regions.layout, program.regions.theta, case.graph.constant)
    budget = case.budget.fraction(1 / 2).within(MOST_SECONDS)
    solution = FirstOrderSolver(graph, program.consistency, False, budget).solve(budget)
    return _dual_against(case, number(solution.value), solution.finished, optimum)


def sherali_adams_against_exact(case: Case) -> Check:
    """MAP ≤ this level ≤ local, and it is exact on as many variables as its level."""
    _, optimum = _sherali_adams(case)
    local, best = optimum_of(case, "local"), case.best
    note = f"local {local:.8g}, level {LEVEL} {optimum:.8g}, MAP {best:.8g}"
    require(case.excess(optimum, local), note)
    exact = case.is_forest or (case.graph.layout.cardinalities > 1).sum() <= LEVEL
    return at_least(case.excess(optimum, best), note, "its optimum is fractional", tight=exact)


def semidefinite_against_exact(case: Case) -> Check:
    """MAP ≤ sdp-cycle ≤ sdp ≤ local."""
    plain, tightened = _conic_optimum(case, "sdp"), _conic_optimum(case, "sdp-cycle")
    local, best = optimum_of(case, "local"), case.best
    note = f"local {local:.8g}, sdp {plain:.8g}, sdp-cycle {tightened:.8g}, MAP {best:.8g}"
    require(case.excess(plain, local), note)
    require(case.excess(tightened, plain) - STALLED * case.graph.has_zeros, note)
    return at_least(case.excess(tightened, best), note, "its optimum is fractional", tight=case.is_forest)


def log_det_against_exact(case: Case) -> Check:
    optimum, log_z = _conic_optimum(case, "log-det"), case.exact.log_z
    return at_least(
        case.excess(optimum, log_z), f"log-det {optimum:.8g}, ln Z {log_z:.8g}", "the bound is loose"
    )


OF_MAP: dict[str, Pair] = {
    f"primal-dual vs sherali-adams:{LEVEL}": primal_dual_against_sherali_adams,
    f"sherali-adams:{LEVEL} vs exact MAP": sherali_adams_against_exact,
    "admm vs sdp program": partial(admm_against_program, "sdp"),
    "admm vs sdp-cycle program": partial(admm_against_program, "sdp-cycle"),
    "sdp programs vs exact MAP": semidefinite_against_exact,
}
PAIRS: dict[str, Pair] = {
    **OF_MAP,
    "admm vs log-det program": partial(admm_against_program, "log-det"),
    "log-det program vs exact": log_det_against_exact,
}
