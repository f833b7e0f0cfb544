"""The prover for marginal MAP."""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(__name__, {"prove_mixed": "proving", "warm_up": "proving"})
