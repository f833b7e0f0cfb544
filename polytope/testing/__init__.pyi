from .assertions import (
    assert_bounds as assert_bounds,
    assert_fixed_point as assert_fixed_point,
    assert_kernel as assert_kernel,
    assert_log_z as assert_log_z,
    assert_map as assert_map,
    assert_marginal_map as assert_marginal_map,
    assert_marginals as assert_marginals,
    assert_realisable as assert_realisable,
    assert_sampler as assert_sampler,
    assert_value as assert_value,
)
from .strategies import evidence_for as evidence_for, models as models, queries_for as queries_for
from .zoo import ZOO as ZOO
