"""Heuristics for marginal MAP: maximise over `settings.maximised`, having summed over the other variables."""

from messagepassing.marginalmap.hybrids import hybrid, hybrid_trw, max_decoding, mixed_product, sum_decoding
from messagepassing.marginalmap.neighbourhood_search import neighbourhood_step
from messagepassing.marginalmap.searching import beam, best_of, em, feasible_point
from messagepassing.marginalmap.splitting import Split
