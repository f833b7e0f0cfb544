"""The prover for marginal MAP."""

from polytope.provers.marginal_map.portfolio import prove_mixed, warm_up
