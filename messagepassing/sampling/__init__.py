"""Markov chain Monte Carlo: samplers, chains with diagnostics, annealing, and routes to marginal MAP."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "ais": ["anneal"],
        "auxiliary": ["Auxiliary"],
        "gibbs": ["Gibbs"],
        "matchings": ["ChainFlipping", "Swaps", "sample_matchings"],
        "mcem": ["monte_carlo_em"],
        "state_augmentation": ["annealed_mmap"],
        "swendsen_wang": ["SwendsenWang"],
    },
)
