"""Small feasible models, each aimed at one kind of fault in inference code."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from messagepassing import Model, generators
from messagepassing.connectivity import components
from messagepassing.model import Tables

MODERATE_LOG = np.log(1e6)


@dataclass(frozen=True, eq=False)
class Specimen:
    name: str
    aim: str  # the fault that it exposes
    model: Model
    evidence: Mapping[int, int]
    query: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "evidence", MappingProxyType(self.evidence))  # every test shares it


def traits_of(model: Model) -> set[str]:
    """The properties by which markers filter the zoo. `plugin.TRAITS` says what each means."""
    layout, logs = model.layout, model.log_entries
    nodes = layout.variable_count + layout.factor_count  # of the factor graph, whose edges are the slots
    parts = len(set(components(layout.scope_variables, layout.variable_count + layout.slot_factors, nodes)))
    holds = {
        "trees": len(layout.scope_variables) == nodes - parts,
        "pairwise": (layout.arities <= 2).all(),
        "binary": (model.cardinalities == 2).all(),
        "no_zeros": np.isfinite(logs).all(),
        "moderate": (np.abs(logs[np.isfinite(logs)]) <= MODERATE_LOG).all(),
        "connected": parts == 1 and (model.cardinalities > 1).all(),
    }
    return {trait for trait in holds if holds[trait]}


_weights = Model.from_tables
_EQUAL, _UNEQUAL = np.eye(2), 1 - np.eye(2)
_ODD = np.indices((2, 2, 2)).sum(axis=0) % 2


def _specimens() -> Iterator[Specimen]:
    aim = "a table read or used transposed"
    model = _weights([2, 2, 2], [([0, 1], [[1, 9], [2, 3]]), ([1, 2], [[2, 1], [7, 4]]), ([2], [3, 2])])
    yield Specimen("asymmetric-chain", aim, model, evidence={2: 1}, query=(0,))

    aim = "scopes sorted without their tables, or equal cardinalities assumed"
    tables: Tables = [([2, 0], [[1, 5], [8, 2], [3, 4], [2, 6]]), ([1, 0], [[2, 3], [1, 7], [5, 1]])]
    model = _weights([2, 3, 4], tables)
    yield Specimen("unsorted-scopes", aim, model, evidence={1: 2}, query=(2,))

    aim = "a permutation of axes mistaken for its inverse"
    model = _weights([2, 3, 4], [([1, 2, 0], (np.arange(24) * 7 % 29 + 1).reshape(3, 4, 2))])
    yield Specimen("rotated-triple", aim, model, evidence={0: 0}, query=(2,))

    aim = "equal factors kept in a set, so that one is lost"
    model = _weights([2, 2], [([1], [2, 5]), ([0, 1], [[2, 1], [12, 3]]), ([1], [2, 5])])
    yield Specimen("repeated-factor", aim, model, evidence={0: 1}, query=(1,))

    aim = "factors keyed by their variables, so that one replaces another"
    model = _weights([2, 3], [([0, 1], [[9, 6, 1], [1, 2, 3]]), ([1, 0], [[1, 2], [5, 1], [2, 8]])])
    yield Specimen("shared-scope", aim, model, evidence={0: 1}, query=(1,))

    aim = "ties broken for each variable alone, which mixes two optima"
    model = _weights([2, 2, 2], [([[0, 1], [1, 2]], [[1, 4], [4, 1]])])
    yield Specimen("tied-optima", aim, model, evidence={1: 0}, query=(0, 2))

    aim = "each variable's most probable state returned as the joint maximum"
    model = _weights([3, 3], [([0, 1], [[10, 1, 1], [1, 6, 7], [1, 8, 4]])])
    yield Specimen("modes-are-not-map", aim, model, evidence={1: 2}, query=(0,))

    aim = "a MAP assignment cut down to the query, or the order of max and sum exchanged"
    tables = [([0, 1], [[9, 1, 1, 1], [1, 5, 5, 5]]), ([1, 2], [[2, 1], [1, 2], [2, 1], [1, 2]])]
    model = _weights([2, 4, 2], tables)
    yield Specimen("projection-is-not-marginal-map", aim, model, evidence={2: 1}, query=(0,))

    aim = "the log of zero, or a division by a zero message"
    model = _weights([3, 2], [([0], [2, 0, 1]), ([0, 1], [[1, 2], [50, 90], [3, 0]])])
    yield Specimen("forbidden-state", aim, model, evidence={1: 1}, query=(0,))

    aim = "a row of zeros normalised into NaN"
    model = _weights([3, 2, 2], [([0, 1], [[1, 3], [0, 0], [2, 1]]), ([1, 2], [[0, 4], [0, 1]])])
    yield Specimen("empty-row", aim, model, evidence={1: 0}, query=(0,))

    aim = "zeros clipped to a small number, which a large weight then outvotes"
    model = _weights([2, 2], [([0, 1], [[0, 1], [2, 0]]), ([0], [1e80, 1]), ([1], [1e80, 1])])
    yield Specimen("zero-is-exact", aim, model, evidence={1: 1}, query=(0,))

    aim = "a hard constraint on three variables, where single flips cannot move"
    model = _weights([2, 2, 2], [([0, 1, 2], _ODD), ([[0], [1], [2]], [[5, 1], [3, 2], [4, 3]])])
    yield Specimen("parity-check", aim, model, evidence={2: 1}, query=(0, 1))

    aim = "deterministic factors on a cycle, where messages count evidence twice"
    model = _weights([2, 2, 2], [([0], [2, 3]), ([0, 1], _EQUAL), ([[1, 2], [0, 2]], _UNEQUAL)])
    yield Specimen("copies-in-a-loop", aim, model, evidence={2: 1}, query=(1,))

    aim = "decoding that walks into a dead end"
    tables = [([[0, 2], [0, 3], [1, 2], [1, 3], [2, 3]], 1 - np.eye(3)), ([[0], [1]], [[3, 1, 1], [1, 4, 2]])]
    model = _weights([3] * 4, tables)
    yield Specimen("colouring", aim, model, evidence={3: 0}, query=(0, 1))

    aim = "a fractional optimum of the local relaxation taken for the answer"
    model = _weights([2, 2, 2], [([[0, 1], [1, 2], [2, 0]], [[1, 3], [3, 1]])])
    yield Specimen("frustrated-triangle", aim, model, evidence={0: 1}, query=(1, 2))

    aim = "undamped parallel updates, which never settle"
    model = generators.complete(5, coupling=1.2, field=0.3, frustration=1, distribution="constant")
    yield Specimen("oscillating-clique", aim, model, evidence={4: 0}, query=(0, 2))

    aim = "a loopy estimate taken for exact"
    model = generators.spin_glass(3, coupling=1.5, field=0.5, seed=2)
    yield Specimen("spin-glass", aim, model, evidence={4: 1}, query=(0, 2, 6, 8))

    aim = "code that only works for two states"
    model = generators.grid(2, 3, states=3, tables="random", seed=1)
    yield Specimen("potts-ladder", aim, model, evidence={5: 2}, query=(0, 4))

    aim = "products that overflow or underflow"
    tables = [([0, 1], [[3e250, 1e-250], [1e-250, 1e250]]), ([1, 2], [[1e-200, 1e200], [2e200, 1]])]
    model = _weights([2, 2, 2], tables)
    yield Specimen("extreme-weights", aim, model, evidence={2: 0}, query=(0,))

    aim = "many small messages multiplied without rescaling"
    model = _weights([2] * 9, [([[0, leaf] for leaf in range(1, 9)], [[3e-60, 1e-60], [2e-60, 2.5e-60]])])
    yield Specimen("underflowing-star", aim, model, evidence={8: 1}, query=(1, 2))

    aim = "messages that saturate at 0 and 1, and then cancel"
    tables = [([[0], [1]], [[-900.0, 0.0], [0.0, -900.5]]), ([0, 1], -3000 * _UNEQUAL)]
    model = Model.from_tables([2, 2], tables, log=True)
    yield Specimen("opposed-certainties", aim, model, evidence={1: 1}, query=(0,))

    aim = "a factor with no variable dropped, or an axis of length one squeezed away"
    model = _weights([3, 1, 2], [([], 6), ([0, 1], [[1], [4], [2]]), ([1], [0.25]), ([1, 2], [[3, 2]])])
    yield Specimen("constants-and-one-state", aim, model, evidence={1: 0}, query=(0,))

    aim = "only one component handled, or a variable in no factor left out of Z"
    model = _weights([2, 3, 2, 2], [([0, 3], [[1, 2], [6, 3]]), ([2], [2, 7])])
    yield Specimen("islands", aim, model, evidence={3: 1}, query=(1, 2))

    aim = "code that needs at least one edge"
    model = _weights([4], [([0], [2, 1, 5, 3])])
    yield Specimen("single-variable", aim, model, evidence={}, query=(0,))


ZOO: Mapping[str, Specimen] = MappingProxyType({specimen.name: specimen for specimen in _specimens()})
