"""An audit states the soft evidence that it was given."""

import numpy as np
import pytest

import polytope
from messagepassing import generators


@pytest.mark.parametrize("claim", [{"log_z": 0.0}, {"beliefs": {(0, 1): np.full((2, 2), 0.25)}}])
def test_an_audit_states_its_likelihood(claim):
    result = polytope.audit(generators.chain(2), likelihood={0: [1, 3]}, diagnose=False, **claim)
    assert result.likelihood[0].tolist() == [1, 3]
    assert sum(line.split()[0] == "likelihood" for line in result.lines()) == 1
