"""MAP by message passing on the dual of the local relaxation, with decoding and local search."""

from messagepassing.maxproduct.annealing import anneal, local_search
from messagepassing.maxproduct.crossover import partition_crossover
from messagepassing.maxproduct.decoding import decode
from messagepassing.maxproduct.neighbourhoods import neighbourhood_search
