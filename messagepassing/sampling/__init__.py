"""Markov chain Monte Carlo: samplers, chains with diagnostics, annealing, and routes to marginal MAP."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
