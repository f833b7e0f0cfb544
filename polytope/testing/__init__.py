"""Assertions, a zoo of models and Hypothesis strategies, for tests of inference code."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "assertions": [
            "assert_bounds",
            "assert_fixed_point",
            "assert_kernel",
            "assert_log_z",
            "assert_map",
            "assert_marginal_map",
            "assert_marginals",
            "assert_realisable",
            "assert_sampler",
            "assert_value",
        ],
        "strategies": ["evidence_for", "models", "queries_for"],
        "zoo": ["ZOO"],
    },
)
