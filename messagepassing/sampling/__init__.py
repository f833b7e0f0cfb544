"""Markov chain Monte Carlo: samplers, chains with diagnostics, annealing, and routes to marginal MAP."""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "Auxiliary": "clusters",
        "ChainFlipping": "matchings",
        "Gibbs": "single_site",
        "Sampler": "sampler",
        "Swaps": "matchings",
        "SwendsenWang": "clusters",
        "ais": "methods",
        "anneal": "annealing",
        "annealed_mmap": "copies",
        "auxiliary": "methods",
        "gibbs": "methods",
        "monte_carlo_em": "expectation",
        "run_chains": "chains",
        "sample_matchings": "matchings",
        "swendsen_wang": "methods",
    },
)
