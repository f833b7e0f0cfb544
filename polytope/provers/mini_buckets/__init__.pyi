from .rounds import Rounds as Rounds, maximum_rounds as maximum_rounds
from .sums import bound_sum as bound_sum, warm_up as warm_up
