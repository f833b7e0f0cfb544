"""The relaxations by name."""

import re

from messagepassing import InputError
from messagepassing.regions import RegionSpec
from polytope.provers.relaxations import free_energies, linear, parities, semidefinite
from polytope.provers.relaxations.outcomes import Relaxer, Request

RELAXERS = {
    "local": Relaxer("map", linear.term, parities.local),
    "cycle": Relaxer("map", linear.term, linear.linear),
    "sherali-adams": Relaxer("map", linear.term, linear.linear),
    "sdp": Relaxer("map", semidefinite.term, semidefinite.semidefinite),
    "sdp-cycle": Relaxer("map", semidefinite.term, semidefinite.semidefinite),
    "marginal": Relaxer("map", linear.term, linear.linear),
    "trw": Relaxer("pr", free_energies.forests_term, free_energies.reweighted),
    "trw-cycle": Relaxer("pr", free_energies.forests_term, free_energies.reweighted),
    "log-det": Relaxer("pr", semidefinite.term, semidefinite.semidefinite),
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
