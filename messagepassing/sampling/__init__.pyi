from .ais import anneal as anneal
from .auxiliary import Auxiliary as Auxiliary
from .gibbs import Gibbs as Gibbs
from .matchings import ChainFlipping as ChainFlipping, Swaps as Swaps, sample_matchings as sample_matchings
from .mcem import monte_carlo_em as monte_carlo_em
from .state_augmentation import annealed_mmap as annealed_mmap
from .swendsen_wang import SwendsenWang as SwendsenWang
