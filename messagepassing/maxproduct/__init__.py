"""MAP by message passing on the dual of the local relaxation, with decoding and local search."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "annealing": ["anneal", "local_search"],
        "decoding": ["decode"],
        "neighbourhoods": ["neighbourhood_search"],
    },
)
