"""Markov chain Monte Carlo: samplers, chains with diagnostics, annealing, and routes to marginal MAP."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "ais": ["anneal"],
        "chains": ["run_chains"],
        "clusters": ["Auxiliary", "SwendsenWang"],
        "copies": ["annealed_mmap"],
        "expectation": ["monte_carlo_em"],
        "gibbs": ["Gibbs"],
        "matchings": ["ChainFlipping", "Swaps", "sample_matchings"],
        "sampler": ["Sampler"],
    },
)
