"""Bounds on V(Q) from weighted mini-buckets, search over them, and structured mean field."""

from polytope.provers.mini_buckets.rounds import Rounds, is_narrow, maximum_rounds
from polytope.provers.mini_buckets.sums import bound_sum, warm_up
