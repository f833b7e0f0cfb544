"""Heuristics for marginal MAP: maximise over `settings.maximised`, having summed over the other variables."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "hybrids": ["hybrid", "hybrid_trw", "max_decoding", "mixed_product", "sum_decoding"],
        "neighbourhood_search": ["neighbourhood_step"],
        "searching": ["beam", "best_of", "em", "feasible_point"],
        "splitting": ["Split"],
    },
)
