"""Markov chain Monte Carlo: samplers, chains with diagnostics, annealing, and routes to marginal MAP."""

from messagepassing.sampling.ais import anneal
from messagepassing.sampling.auxiliary import Auxiliary
from messagepassing.sampling.gibbs import Gibbs
from messagepassing.sampling.matchings import ChainFlipping, Swaps, sample_matchings
from messagepassing.sampling.mcem import monte_carlo_em
from messagepassing.sampling.state_augmentation import annealed_mmap
from messagepassing.sampling.swendsen_wang import SwendsenWang
