"""The samplers as inference methods."""

from dataclasses import replace

import numpy as np

from messagepassing import Beliefs, FactorGraph, InputError, Settings, Stop
from messagepassing.sampling.ais import anneal
from messagepassing.sampling.auxiliary import Auxiliary
from messagepassing.sampling.chains import CHAINS, run_chains
from messagepassing.sampling.gibbs import Gibbs
from messagepassing.sampling.sampler import Sampler
from messagepassing.sampling.swendsen_wang import SwendsenWang
from messagepassing.tables import maxima

SAMPLERS: dict[str, type[Sampler]] = {"gibbs": Gibbs, "auxiliary": Auxiliary, "swendsen-wang": SwendsenWang}


def gibbs(graph: FactorGraph, settings: Settings, *, chains: int = CHAINS) -> Beliefs:
    """Marginals by Gibbs sampling, on any model."""
    return run_chains(Gibbs(graph), settings, chains=chains)


def auxiliary(graph: FactorGraph, settings: Settings, *, chains: int = CHAINS) -> Beliefs:
    """Marginals by the auxiliary-variable sampler, on a pairwise model whose couplings have no zeros."""
    return run_chains(Auxiliary(graph), settings, chains=chains)


def swendsen_wang(graph: FactorGraph, settings: Settings, *, chains: int = CHAINS) -> Beliefs:
    """Marginals by Swendsen-Wang, on an Ising or Potts model with any fields."""
    return run_chains(SwendsenWang(graph), settings, chains=chains)


def ais(
    graph: FactorGraph,
    settings: Settings,
    *,
    sampler: str = "gibbs",
    particles: int = 128,
    resample: bool = False,
    confidence: float = 0.99,
) -> Beliefs:
    """ln Z and marginals by annealed importance sampling with the named sampler."""
    if sampler not in SAMPLERS:
        raise InputError(f"there is no sampler {sampler} (there are {', '.join(SAMPLERS)})")
    best_entries = maxima(graph.layout, graph.theta)
    if best_entries.min(initial=graph.constant) == -np.inf:
        return Beliefs(Stop.NO_START, 0)
    beliefs = anneal(SAMPLERS[sampler](graph), settings, particles, resample, confidence)
    return replace(beliefs, details={"sampler": sampler, **beliefs.details})
