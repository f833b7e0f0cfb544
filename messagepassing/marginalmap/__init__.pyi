from .hybrids import (
    hybrid as hybrid,
    hybrid_trw as hybrid_trw,
    max_decoding as max_decoding,
    mixed_product as mixed_product,
    sum_decoding as sum_decoding,
)
from .neighbourhood_search import neighbourhood_step as neighbourhood_step
from .searching import beam as beam, best_of as best_of, em as em, feasible_point as feasible_point
from .splitting import Split as Split
