"""MAP: reduce the problem, then share the time among provers that stand alone (`docs/map.md`)."""

from polytope.provers.map.portfolio import prove_maximum, warm_up
