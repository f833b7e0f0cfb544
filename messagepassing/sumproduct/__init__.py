"""Belief propagation with any regions and counting numbers, and mean field."""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "RegionBeliefs": "generalised",
        "bp": "propagation",
        "double_loop": "generalised",
        "gbp": "generalised",
        "max_product": "propagation",
        "mean_field": "meanfield",
        "mutual_information": "reweighted",
        "optimised_forests": "reweighted",
        "trw": "reweighted",
        "warm_up": "meanfield",
    },
)
