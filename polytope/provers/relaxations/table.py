"""The relaxations by name."""

from dataclasses import replace

from messagepassing import Budget, InputError
from messagepassing.regions import RegionSpec
from polytope.programs import Termination
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.entropy import sum_all
from polytope.proof.rules.relaxed import NamedPolytope
from polytope.proof.rules.shifts import propagate
from polytope.provers import partition
from polytope.provers.relaxations import free_energies, linear
from polytope.provers.relaxations.outcomes import UNTIL_STABLE, Relaxer, Request, SolvedProgram

RELAXERS = {
    "local": Relaxer("map", lambda request, *_: NamedPolytope(request.name), linear.linear),
    "cycle": Relaxer("map", lambda request, *_: NamedPolytope(request.name), linear.linear),
    "marginal": Relaxer("map", lambda request, *_: NamedPolytope(request.name), linear.linear),
    "trw": Relaxer("pr", lambda *_: None, free_energies.reweighted),
    "trw-cycle": Relaxer("pr", lambda *_: None, free_energies.reweighted),
    "region": Relaxer("pr", lambda *_: None, free_energies.regional),
}


def requested(relaxation: str, regions: RegionSpec | None = None) -> Request:
    """A user's options, checked."""
    name = relaxation.lower()
    if name not in RELAXERS:
        raise InputError(f"there is no relaxation {relaxation!r}; choose from {', '.join(RELAXERS)}")
    if regions is not None and name != "region":
        raise InputError(f"regions go with the relaxation `region`, not with `{name}`")
    return Request(name) if regions is None else Request(name, regions)


def solved(request: Request, problem: Problem, budget: Budget) -> SolvedProgram:
    outcome = RELAXERS[request.name].solve(request, problem, budget)
    if outcome.solution.status is Termination.INFEASIBLE:  # then no assignment is possible, and Z = 0
        bound = partition.exact_sum(sum_all(propagate(problem, UNTIL_STABLE)), budget=budget)
        return replace(outcome, bound=bound)
    return outcome


def upper_bound(name: str, problem: Problem, budget: Budget) -> Bound | None:
    """The relaxation's bound on V of any problem. It may raise OverBudget."""
    return solved(requested(name), problem, budget).bound
