"""Heuristics for marginal MAP: maximise over `settings.maximised`, having summed over the other variables."""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "Split": "splitting",
        "beam": "searching",
        "best_of": "searching",
        "em": "searching",
        "feasible_point": "searching",
        "hybrid": "hybrids",
        "hybrid_trw": "hybrids",
        "max_decoding": "hybrids",
        "mixed_product": "hybrids",
        "sum_decoding": "hybrids",
    },
)
