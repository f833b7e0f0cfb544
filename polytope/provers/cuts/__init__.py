"""MAP on binary pairwise models, by branch and cut with cycle inequalities (`docs/cutting-planes.md`)."""

from polytope.provers.cuts.proving import BranchAndCut, warm_up
from polytope.provers.cuts.symmetric import SymmetricForm

__all__ = ["BranchAndCut", "SymmetricForm", "warm_up"]
