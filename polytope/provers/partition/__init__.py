"""Provers for ln Z and marginals: exact where that is in reach, and bounds that tighten where it is not."""

from polytope.provers.partition.exact import exact_sum
from polytope.provers.partition.factor_marginals import prove_factor_marginals
from polytope.provers.partition.strategy import prove_sum, warm_up
