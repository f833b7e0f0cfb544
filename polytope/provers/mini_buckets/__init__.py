"""Bounds on V(Q) from weighted mini-buckets, search over them, and structured mean field.

plans       which tables share a mini-bucket
sizing      the order and the size limit that the time and memory allow
sweeps      the kernel that matches their beliefs
tuning      optimised shifts and weights, handed to the checker
rounds      the anytime driver for every task
averaging   structured mean field
sums        both sides of ln Z
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"rounds": ["Rounds", "maximum_rounds"], "sums": ["bound_sum", "warm_up"]}
)
