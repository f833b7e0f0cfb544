from .annealing import anneal as anneal, local_search as local_search
from .decoding import decode as decode
from .neighbourhoods import neighbourhood_search as neighbourhood_search
