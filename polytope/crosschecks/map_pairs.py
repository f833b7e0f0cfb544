"""Pairs for MAP: dual message passing against the linear programs, and those against elimination."""

from functools import partial

from messagepassing import Beliefs
from polytope import programs
from polytope.crosschecks.case import Case, Pair, number, shared, solved
from polytope.crosschecks.checks import TOLERANCE, Broken, Check, Skip, at_least, finding, identity, require

STALLED = 1e-3  # coordinate descent can slow to a crawl this close to the optimum, and look converged


@shared
def optimum_of(case: Case, name: str) -> float:
    if name in case.reused.relaxations:
        return number(case.reused.relaxations[name].value)
    if name in case.reused.unfinished:
        raise Skip(f"the {name} relaxation was left unfinished")
    build = getattr(programs, f"{name}_program")
    return number(solved(build(case.graph, budget=case.budget).solve(case.budget)).value)


def _descended(case: Case, method: str) -> Beliefs:
    """A dual method's result, whose assignment must have the value claimed and must not beat the dual."""
    result = case.run(method)
    if result.assignment is None:
        raise Broken("it gave no assignment")
    score = case.graph.score(result.assignment)
    if score != result.value:  # both may be −inf
        require(abs(case.excess(result.value, score)), "its assignment does not have the value it claims")
    require(case.excess(score, result.dual), "its assignment is worth more than its dual")
    return result


def dual_against_local(method: str, case: Case) -> Check:
    """Weak duality. Coordinate descent is sure to reach the optimum only on binary pairwise models."""
    optimum = optimum_of(case, "local")
    result = _descended(case, method)
    excess = case.excess(result.dual, optimum)
    reaches = method == "primal-dual" or (case.graph.is_binary and case.graph.is_pairwise)
    how = "stalled" if result.converged else f"stopped at its {result.stop}"
    tight = result.converged and reaches and excess > STALLED
    note = f"dual {result.dual:.8g}, optimum {optimum:.8g}"
    return at_least(excess, note, f"it {how} too high", tight=tight)


def tightened_dual_against_cycle(case: Case) -> Check:
    """On a binary pairwise model its clusters enforce just the cycle inequalities; on others, more."""
    optimum = optimum_of(case, "cycle")
    dual = _descended(case, "mplp-cycle").dual
    excess = case.excess(dual, optimum)
    note = f"dual {dual:.8g}, optimum {optimum:.8g}"
    if excess < -TOLERANCE and not (case.graph.is_binary and case.graph.is_pairwise):
        require(case.excess(case.best, dual), f"its dual is below the MAP value {case.best:.8g}")
        return finding(-excess, f"its clusters are tighter than the inequalities: {note}")
    return at_least(excess, note, "it stopped above the optimum")


def local_against_cycle(case: Case) -> Check:
    local = optimum_of(case, "local")
    cycle = optimum_of(case, "cycle")
    note = f"local {local:.8g}, cycle {cycle:.8g}"
    return at_least(case.excess(local, cycle), note, "the local optimum is fractional", tight=case.is_forest)


def cycle_against_exact(case: Case) -> Check:
    cycle = optimum_of(case, "cycle")
    best = case.best
    note = f"cycle {cycle:.8g}, MAP {best:.8g}"
    return at_least(case.excess(cycle, best), note, "the cycle optimum is fractional", tight=case.is_forest)


def marginal_against_exact(case: Case) -> Check:
    program = programs.Program.over(case.regions("junction-tree"), case.budget)
    optimum = solved(program.solve(case.budget)).value
    return identity(abs(case.excess(optimum, case.best)), f"optimum {optimum:.8g}, MAP {case.best:.8g}")


def max_product_against_exact(case: Case) -> Check:
    best = case.best
    result = case.run("max-product")
    if result.assignment is None:
        raise Skip("max-product gave no assignment")
    score = case.graph.score(result.assignment)
    note = f"its assignment {score:.8g}, MAP {best:.8g}"
    tight = case.is_forest and result.converged
    return at_least(case.excess(best, score), note, "it misses the optimum", tight=tight)


PAIRS: dict[str, Pair] = {
    "mplp vs local LP": partial(dual_against_local, "mplp"),
    "trws vs local LP": partial(dual_against_local, "trws"),
    "primal-dual vs local LP": partial(dual_against_local, "primal-dual"),
    "local LP vs cycle LP": local_against_cycle,
    "mplp-cycle vs cycle LP": tightened_dual_against_cycle,
    "cycle LP vs exact MAP": cycle_against_exact,
    "marginal LP vs exact MAP": marginal_against_exact,
    "max-product vs exact MAP": max_product_against_exact,
}
