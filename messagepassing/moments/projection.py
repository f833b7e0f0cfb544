"""The nearest consistent beliefs, by a sparse factorisation."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from messagepassing.arrays import Floats
from messagepassing.consistency import Consistency

REGULARISATION = 1e-8  # the constraints are redundant


class ConsistentProjection:
    """b = target − S Aᵀ y with A b = r, for a diagonal S of `steps`. A step of 0 holds a belief fixed.

    A S Aᵀ would join all the arcs into a state, so the states' beliefs stay unknowns beside y.
    """

    def __init__(self, consistency: Consistency, steps: Floats) -> None:
        self._consistency, self._steps = consistency, steps
        self._transposed = consistency.matrix.T.tocsr()
        self._states = states = consistency.layout.state_count
        scaled = (consistency.matrix * np.sqrt(steps)).tocsc()
        own, others = scaled[:, :states], scaled[:, states:]
        normal = others @ others.T + REGULARISATION * sparse.eye_array(scaled.shape[0])
        system = sparse.block_array([[normal, own], [own.T, -sparse.eye_array(states)]], format="csc")
        self._factors = splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True})

    def __call__(self, target: Floats, duals: Floats) -> tuple[Floats, Floats]:
        """b and y. It solves for the change from the last y, so the regularisation leaves no lasting bias."""
        beliefs = target - self._steps * (self._transposed @ duals)
        residuals = self._consistency.matrix @ beliefs - self._consistency.right_side
        change = self._factors.solve(np.append(residuals, np.zeros(self._states)))[: len(duals)]
        return beliefs - self._steps * (self._transposed @ change), duals + change
