"""Small feasible models, each aimed at one kind of fault in inference code."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from messagepassing import generators
from messagepassing.model import Model


@dataclass(frozen=True, eq=False)
class Specimen:
    name: str
    aim: str  # the fault that it exposes
    model: Model
    evidence: Mapping[int, int]
    query: tuple[int, ...]


_specimens: dict[str, Specimen] = {}
ZOO: Mapping[str, Specimen] = MappingProxyType(_specimens)


def _add(name: str, aim: str, model: Model, evidence: dict[int, int], query: tuple[int, ...]) -> None:
    _specimens[name] = Specimen(name, aim, model, MappingProxyType(evidence), query)


_weights = Model.from_tables
_EQUAL, _UNEQUAL = np.eye(2), 1 - np.eye(2)
_ODD = np.indices((2, 2, 2)).sum(axis=0) % 2

_add(
    "asymmetric-chain",
    "a table read or used transposed",
    _weights([2, 2, 2], [([0, 1], [[1, 9], [2, 3]]), ([1, 2], [[2, 1], [7, 4]]), ([2], [3, 2])]),
    evidence={2: 1},
    query=(0,),
)
_add(
    "unsorted-scopes",
    "scopes sorted without their tables, or equal cardinalities assumed",
    _weights([2, 3, 4], [([2, 0], [[1, 5], [8, 2], [3, 4], [2, 6]]), ([1, 0], [[2, 3], [1, 7], [5, 1]])]),
    evidence={1: 2},
    query=(2,),
)
_add(
    "rotated-triple",
    "a permutation of axes mistaken for its inverse",
    _weights([2, 3, 4], [([1, 2, 0], (np.arange(24) * 7 % 29 + 1).reshape(3, 4, 2))]),
    evidence={0: 0},
    query=(2,),
)
_add(
    "repeated-factor",
    "equal factors kept in a set, so that one is lost",
    _weights([2, 2], [([1], [2, 5]), ([0, 1], [[2, 1], [12, 3]]), ([1], [2, 5])]),
    evidence={0: 1},
    query=(1,),
)
_add(
    "shared-scope",
    "factors keyed by their variables, so that one replaces another",
    _weights([2, 3], [([0, 1], [[9, 6, 1], [1, 2, 3]]), ([1, 0], [[1, 2], [5, 1], [2, 8]])]),
    evidence={0: 1},
    query=(1,),
)
_add(
    "tied-optima",
    "ties broken for each variable alone, which mixes two optima",
    _weights([2, 2, 2], [([[0, 1], [1, 2]], [[1, 4], [4, 1]])]),
    evidence={1: 0},
    query=(0, 2),
)
_add(
    "modes-are-not-map",
    "each variable's most probable state returned as the joint maximum",
    _weights([3, 3], [([0, 1], [[10, 1, 1], [1, 6, 7], [1, 8, 4]])]),
    evidence={1: 2},
    query=(0,),
)
_add(
    "projection-is-not-marginal-map",
    "a MAP assignment cut down to the query, or the order of max and sum exchanged",
    _weights([2, 4, 2], [([0, 1], [[9, 1, 1, 1], [1, 5, 5, 5]]), ([1, 2], [[2, 1], [1, 2], [2, 1], [1, 2]])]),
    evidence={2: 1},
    query=(0,),
)
_add(
    "forbidden-state",
    "the log of zero, or a division by a zero message",
    _weights([3, 2], [([0], [2, 0, 1]), ([0, 1], [[1, 2], [50, 90], [3, 0]])]),
    evidence={1: 1},
    query=(0,),
)
_add(
    "empty-row",
    "a row of zeros normalised into NaN",
    _weights([3, 2, 2], [([0, 1], [[1, 3], [0, 0], [2, 1]]), ([1, 2], [[0, 4], [0, 1]])]),
    evidence={1: 0},
    query=(0,),
)
_add(
    "zero-is-exact",
    "zeros clipped to a small number, which a large weight then outvotes",
    _weights([2, 2], [([0, 1], [[0, 1], [2, 0]]), ([0], [1e80, 1]), ([1], [1e80, 1])]),
    evidence={1: 1},
    query=(0,),
)
_add(
    "parity-check",
    "a hard constraint on three variables, where single flips cannot move",
    _weights([2, 2, 2], [([0, 1, 2], _ODD), ([[0], [1], [2]], [[5, 1], [3, 2], [4, 3]])]),
    evidence={2: 1},
    query=(0, 1),
)
_add(
    "copies-in-a-loop",
    "deterministic factors on a cycle, where messages count evidence twice",
    _weights([2, 2, 2], [([0], [2, 3]), ([0, 1], _EQUAL), ([[1, 2], [0, 2]], _UNEQUAL)]),
    evidence={2: 1},
    query=(1,),
)
_add(
    "colouring",
    "decoding that walks into a dead end",
    _weights(
        [3] * 4,
        [([[0, 2], [0, 3], [1, 2], [1, 3], [2, 3]], 1 - np.eye(3)), ([[0], [1]], [[3, 1, 1], [1, 4, 2]])],
    ),
    evidence={3: 0},
    query=(0, 1),
)
_add(
    "frustrated-triangle",
    "a fractional optimum of the local relaxation taken for the answer",
    _weights([2, 2, 2], [([[0, 1], [1, 2], [2, 0]], [[1, 3], [3, 1]])]),
    evidence={0: 1},
    query=(1, 2),
)
_add(
    "oscillating-clique",
    "undamped parallel updates, which never settle",
    generators.complete(5, coupling=1.2, field=0.3, frustration=1, distribution="constant"),
    evidence={4: 0},
    query=(0, 2),
)
_add(
    "spin-glass",
    "a loopy estimate taken for exact",
    generators.spin_glass(3, coupling=1.5, field=0.5, seed=2),
    evidence={4: 1},
    query=(0, 2, 6, 8),
)
_add(
    "potts-ladder",
    "code that only works for two states",
    generators.grid(2, 3, states=3, tables="random", seed=1),
    evidence={5: 2},
    query=(0, 4),
)
_add(
    "extreme-weights",
    "products that overflow or underflow",
    _weights(
        [2, 2, 2], [([0, 1], [[3e250, 1e-250], [1e-250, 1e250]]), ([1, 2], [[1e-200, 1e200], [2e200, 1]])]
    ),
    evidence={2: 0},
    query=(0,),
)
_add(
    "underflowing-star",
    "many small messages multiplied without rescaling",
    _weights([2] * 9, [([[0, leaf] for leaf in range(1, 9)], [[3e-60, 1e-60], [2e-60, 2.5e-60]])]),
    evidence={8: 1},
    query=(1, 2),
)
_add(
    "opposed-certainties",
    "messages that saturate at 0 and 1, and then cancel",
    Model.from_tables(
        [2, 2], [([[0], [1]], [[-900.0, 0.0], [0.0, -900.5]]), ([0, 1], -3000 * _UNEQUAL)], log=True
    ),
    evidence={1: 1},
    query=(0,),
)
_add(
    "constants-and-one-state",
    "a factor with no variable dropped, or an axis of length one squeezed away",
    _weights([3, 1, 2], [([], 6), ([0, 1], [[1], [4], [2]]), ([1], [0.25]), ([1, 2], [[3, 2]])]),
    evidence={1: 0},
    query=(0,),
)
_add(
    "islands",
    "only one component handled, or a variable in no factor left out of Z",
    _weights([2, 3, 2, 2], [([0, 3], [[1, 2], [6, 3]]), ([2], [2, 7])]),
    evidence={3: 1},
    query=(1, 2),
)
_add(
    "single-variable",
    "code that needs at least one edge",
    _weights([4], [([0], [2, 1, 5, 3])]),
    evidence={},
    query=(0,),
)
