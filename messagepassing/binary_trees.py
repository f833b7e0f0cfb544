"""The steps of a contraction tree, in an order in which they can be taken. This needs no kernel.

`children` has two nodes for each product, and [−1, −1] for each leaf. Leaves come first, and the root last.
"""

import numpy as np

from messagepassing.arrays import Ints


def depth_first(children: list[list[int]]) -> list[int]:
    """The products, each after those under its first child and then those under its second."""
    order, pending = [], [len(children) - 1]
    while pending:
        node = pending.pop()
        if children[node][0] >= 0:
            order.append(node)
            pending += children[node]
    return order[::-1]


def numbered_steps(children: list[list[int]], order: list[int]) -> Ints:
    """The two tables of each product in the order, with the products numbered anew as they are made."""
    numbers = np.arange(len(children))
    numbers[order] = sorted(order)
    return numbers[np.array(children)[order]]
