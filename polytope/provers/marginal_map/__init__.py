"""The prover for marginal MAP."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"portfolio": ["prove_mixed", "warm_up"]}
)
