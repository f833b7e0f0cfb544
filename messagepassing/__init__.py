"""Discrete graphical models and fast, unverified inference on them. `polytope` adds the proofs."""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "Budget": "budget",
        "Factor": "model",
        "FactorGraph": "graph",
        "Inference": "inference",
        "InputError": "errors",
        "Model": "model",
        "Settings": "inference",
        "convert": "formats",
        "from_pgmax": "adapters",
        "from_pgmpy": "adapters",
        "from_pyagrum": "adapters",
        "generators": "generators",
        "infer": "methods",
        "read": "formats",
        "write": "formats",
    },
)


def __dir__() -> list[str]:
    return [*__all__, "generators"]
