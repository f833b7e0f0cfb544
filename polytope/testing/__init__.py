"""Assertions, a zoo of models and Hypothesis strategies, for tests of inference code."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "answers": [
            "assert_bounds",
            "assert_log_z",
            "assert_map",
            "assert_marginal_map",
            "assert_marginals",
            "assert_value",
        ],
        "beliefs": ["assert_fixed_point", "assert_realisable"],
        "samplers": ["assert_kernel", "assert_sampler"],
        "strategies": ["evidence_for", "models", "queries_for"],
        "zoo": ["ZOO"],
    },
)
