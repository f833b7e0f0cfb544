"""Bounds on V(Q) from weighted mini-buckets, search over them, and structured mean field.

plans       which tables share a mini-bucket
sizing      the order and the size limit that the time and memory allow
sweeps      the kernel that matches their beliefs
tuning      optimised shifts and weights, handed to the checker
rounds      the anytime driver for every task
averaging   structured mean field
sums        both sides of ln Z
"""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__, {"Rounds": "rounds", "bound_sum": "sums", "maximum_rounds": "rounds", "warm_up": "sums"}
)
