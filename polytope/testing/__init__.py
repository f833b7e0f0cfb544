"""Assertions, a zoo of models and Hypothesis strategies, for tests of inference code."""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "ZOO": "zoo",
        "assert_bounds": "answers",
        "assert_fixed_point": "beliefs",
        "assert_kernel": "samplers",
        "assert_log_z": "answers",
        "assert_map": "answers",
        "assert_marginal_map": "answers",
        "assert_marginals": "answers",
        "assert_realisable": "beliefs",
        "assert_sampler": "samplers",
        "assert_value": "answers",
        "evidence_for": "strategies",
        "models": "strategies",
        "queries_for": "strategies",
    },
)
