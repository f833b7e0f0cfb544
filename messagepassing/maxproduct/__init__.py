"""MAP by message passing on the dual of the local relaxation, with decoding and local search."""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "anneal": "annealing",
        "decode": "decoding",
        "local_search": "annealing",
        "mplp": "descent",
        "mplp_cycle": "descent",
        "neighbourhood_search": "neighbourhoods",
        "primal_dual": "descent",
        "trws": "descent",
    },
)
