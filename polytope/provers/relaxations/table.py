"""The relaxations by name."""

import re
from dataclasses import replace

from messagepassing import Budget, InputError
from messagepassing.regions import RegionSpec
from polytope.programs import Termination
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.entropy import sum_all
from polytope.proof.rules.shifts import propagate
from polytope.provers import partition
from polytope.provers.relaxations import free_energies, linear
from polytope.provers.relaxations.outcomes import UNTIL_STABLE, Relaxer, Request, SolvedProgram

RELAXERS = {
    "local": Relaxer("map", linear.term, linear.linear),
    "cycle": Relaxer("map", linear.term, linear.linear),
    "sherali-adams": Relaxer("map", linear.term, linear.linear),
    "marginal": Relaxer("map", linear.term, linear.linear),
    "trw": Relaxer("pr", free_energies.forests_term, free_energies.reweighted),
    "trw-cycle": Relaxer("pr", free_energies.forests_term, free_energies.reweighted),
    "region": Relaxer("pr", free_energies.regions_term, free_energies.regional),
}


def requested(relaxation: str, regions: RegionSpec | None = None, connected: bool = False) -> Request:
    """A user's options, checked."""
    name, colon, level = relaxation.lower().partition(":")
    if name not in RELAXERS or (colon and name != "sherali-adams"):
        names = ", ".join(RELAXERS).replace("sherali-adams", "sherali-adams:K")
        raise InputError(f"there is no relaxation {relaxation!r}; choose from {names}")
    if regions is not None and name != "region":
        raise InputError(f"regions go with the relaxation `region`, not with `{name}`")
    if name == "sherali-adams":
        if not re.fullmatch("0*[1-9][0-9]{0,8}", level):
            raise InputError("Sherali-Adams needs a level of 1 or more, as in sherali-adams:3")
        return Request(name, level=int(level), connected=bool(connected))
    if connected:
        raise InputError(f"connected goes with the relaxation `sherali-adams:K`, not with `{name}`")
    return Request(name) if regions is None else Request(name, regions)


def solved(request: Request, problem: Problem, budget: Budget) -> SolvedProgram:
    outcome = RELAXERS[request.name].solve(request, problem, budget)
    if outcome.solution.status is Termination.INFEASIBLE:  # then no assignment is possible, and Z = 0
        bound = partition.exact_sum(sum_all(propagate(problem, UNTIL_STABLE)), budget=budget)
        return replace(outcome, bound=bound)
    return outcome


def upper_bound(name: str, problem: Problem, budget: Budget) -> Bound | None:
    """The relaxation's bound on V of any problem. It may raise OverBudget."""
    relaxation, _, option = name.partition(" ")
    return solved(requested(relaxation, connected=option == "connected"), problem, budget).bound
