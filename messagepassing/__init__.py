"""Discrete graphical models and fast, unverified inference on them. `polytope` adds the proofs."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submodules=["generators"],
    submod_attrs={
        "adapters": ["from_pgmax", "from_pgmpy", "from_pyagrum"],
        "budget": ["Budget"],
        "errors": ["InputError"],
        "formats": ["convert", "read", "write"],
        "graph": ["FactorGraph"],
        "inference": ["Inference", "Settings"],
        "methods": ["infer"],
        "model": ["Factor", "Model"],
    },
)
