"""GeNIe's noisy-MAX nodes: the child takes the strongest of the effects that its parents and a leak draw.

The child's states run from the strongest to none. `strengths` lists each parent's states in that order too,
and `parameters` has the distribution of the effect for each state so listed, and then the leak's.
"""

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.errors import quoted
from messagepassing.factors import NoisyOr
from messagepassing.formats.declarations import DeclaredNetwork, weights
from messagepassing.formats.files import error_at
from messagepassing.formats.markup import Element
from messagepassing.formats.networks import ROW_SUM_TOLERANCE

MAX_TABULATED_PARENTS = 12  # of a binary node; a table converts to any format, and a NoisyOr only to .npz
ROUNDING = 1e-15  # by which p and 1 − p, as GeNIe prints them, may fail to sum to 1


def factor(node: Element, scope: list[int], network: DeclaredNetwork) -> tuple[list[int], Floats] | NoisyOr:
    *counts, width = shape = network.shape(scope)
    name = quoted(node.attribute("id"))
    orders = _orders(node, counts)
    parameters = node.one("parameters")
    listed = weights(parameters.text, (sum(counts) + 1) * width, f"the noisy-MAX {name}", parameters.line)
    rows = np.reshape(listed, (-1, width))
    *effects, leak = np.split(rows, np.cumsum(counts, dtype=int))
    misfit = np.abs(rows.sum(axis=1) - 1).max() if rows.max() <= 1 else np.inf
    if misfit > ROW_SUM_TOLERANCE:
        raise error_at(parameters.line, f"the parameters of {name} are not distributions over its states")
    if any(effect[-1, :-1].any() for effect in effects):
        raise error_at(parameters.line, f"in {name}, the last state in a parent's strengths has an effect")
    if len(counts) > MAX_TABULATED_PARENTS and set(shape) == {2} and misfit <= ROUNDING:
        on = [order[0] for order in orders] + [0]
        return NoisyOr(scope[:-1], scope[-1], [effect[0, 0] for effect in effects], leak[0, 0], on)
    network.reserve(scope, node.line)
    table = leak
    try:
        with np.errstate(under="raise"):
            for effect, order in zip(effects, orders, strict=True):
                table = _strongest(table[:, None], effect[np.argsort(order)]).reshape(-1, width)
    except FloatingPointError:
        raise error_at(parameters.line, f"a probability of {name} is too small for a double") from None
    return scope, table.reshape(shape)


def _orders(node: Element, counts: list[int]) -> list[list[int]]:
    """Each parent's states, from the strongest."""
    words = node.words("strengths") or [str(state) for count in counts for state in range(count)]
    cause = f"the strengths of {quoted(node.attribute('id'))} must list each parent's states once, from 0"
    if len(words) != sum(counts):
        raise error_at(node.line, cause)
    remaining = iter(words)
    orders = [[next(remaining) for _ in range(count)] for count in counts]
    if any(set(order) != set(map(str, range(len(order)))) for order in orders):
        raise error_at(node.line, cause)
    return [[int(word) for word in order] for order in orders]


def _strongest(first: Floats, second: Floats) -> Floats:
    """P(min(A, B) = y) = P(A = y) P(B ≥ y) + P(A > y) P(B = y), for independent A and B.

    Nothing is subtracted, so zeros are exact and small probabilities keep their relative accuracy.
    """
    result = first * _tails(second)
    result[..., :-1] += _tails(first)[..., 1:] * second[..., :-1]
    return result


def _tails(distributions: Floats) -> Floats:
    return np.cumsum(distributions[..., ::-1], axis=-1)[..., ::-1]
