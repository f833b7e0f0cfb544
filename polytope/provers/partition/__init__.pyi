from .exact import exact_sum as exact_sum
from .strategy import prove_sum as prove_sum, warm_up as warm_up
