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
        "auxiliary": "methods",
        "gibbs": "methods",
        "run_chains": "chains",
        "sample_matchings": "matchings",
        "swendsen_wang": "methods",
    },
)
