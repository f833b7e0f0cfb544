"""The normal form of a pairwise model with shared tables. It is never written out edge by edge."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from messagepassing.arrays import Floats, Ints, flattened, frozen
from messagepassing.batches import TableBatch, scaled
from messagepassing.model import Model

LARGE_ENTRIES = 2**18  # a model with fewer is simply expanded
MOST_PADDING = 4  # a field may be so many times the size of the expanded model, through unequal cardinalities
BLOCK_ROWS = 2**13  # variables or edges whose working arrays stay in the cache

Logs = Callable[[Floats], Floats]
AddUp = Callable[[int, Ints, Floats], Floats]  # (size, targets, terms) → sums


@dataclass(frozen=True, eq=False)
class PairwiseField:
    """θ(x) = constant + Σ_v unary[v, x_v] + Σ_e scales[e] · tables[kinds[e], x_u, x_v], for edges e = (u, v).

    Each product is the nearest double, as in the model. Every variable has as many labels as the one with the
    most. A label that it lacks, or that the evidence excludes, has a unary of −inf.
    """

    unary: Floats  # (variables, labels)
    edges: Ints  # (edges, 2), the lower variable first, in the model's order
    kinds: Ints
    scales: Floats  # positive
    tables: Floats  # (kinds, labels, labels)
    constant: float

    @property
    def variable_count(self) -> int:
        return len(self.unary)

    @property
    def label_count(self) -> int:
        return self.unary.shape[1]

    @property
    def has_zeros(self) -> bool:
        """Whether an edge forbids some pair of labels."""
        return bool(self.tables.min(initial=0) == -np.inf)

    def edge_tables(self, edges: Ints | slice) -> Floats:
        return self.scales[edges, None, None] * self.tables[self.kinds[edges]]

    def edge_entries(self, firsts: Ints | int, seconds: Ints | int) -> Floats:
        """Each edge's entry for the given labels of its two ends."""
        places = np.asarray((self.kinds * self.label_count + firsts) * self.label_count + seconds, np.int64)
        return self.scales * self.tables.take(places)

    def terms(self, labels: Ints) -> Floats:
        """The numbers that add up to θ(labels)."""
        own = self.unary[np.arange(self.variable_count), labels]
        return np.concatenate([[self.constant], own, self.edge_entries(*labels[self.edges.T])])

    def score(self, labels: Ints) -> float:
        """θ(labels), added up in blocks, since fresh memory for all its terms costs more than the sum."""
        total = self.constant
        for block in self.variable_blocks():
            total += np.take_along_axis(self.unary[block], labels[block, None], axis=1).sum()
        for block in self.blocks(BLOCK_ROWS):
            first, second = labels[self.edges[block].T]
            total += (self.scales[block] * self.tables[self.kinds[block], first, second]).sum()
        return float(total)

    def variable_blocks(self) -> Iterator[slice]:
        return (slice(first, first + BLOCK_ROWS) for first in range(0, self.variable_count, BLOCK_ROWS))

    def blocks(self, size: int) -> Iterator[slice]:
        """The edges, `size` at a time."""
        for first in range(0, len(self.edges), max(size, 1)):
            yield slice(first, first + max(size, 1))


def is_field(model: Model) -> bool:
    """Whether the model has shared tables, and no factor on more than two variables."""
    if model.structured or model.shared is None:
        return False
    return model.layout.variable_count > 0 and bool(model.layout.arities.max(initial=0) <= 2)


def is_large_field(model: Model) -> bool:
    """Whether to work on the field rather than expand the model."""
    if not (is_field(model) and model.shared and model.shared.entry_count > LARGE_ENTRIES):
        return False
    return field_size(model) <= MOST_PADDING * model.shared.entry_count


def field_size(model: Model) -> int:
    """The numbers in the model's field, and in a message for each edge."""
    labels, layout = int(model.cardinalities.max()), model.layout
    tables = sum(len(batch.tables) for batch in _batches(model, 2))
    return labels * (layout.variable_count + int(np.count_nonzero(layout.arities == 2)) + labels * tables)


def field_digest(model: Model) -> str:
    """SHA-256 of the batches as they are stored. No model's own digest has the same first number."""
    assert model.shared
    digest = hashlib.sha256()

    def add(values: object, dtype: str) -> None:
        digest.update(np.ascontiguousarray(values, dtype).ravel().data)

    add([2 + model.is_log, model.layout.variable_count, len(model.shared.batches)], "<i8")
    add(model.cardinalities, "<i8")
    for scopes, tables, scales in model.shared.batches:
        add([*scopes.shape, len(tables), tables.size, scales is not None], "<i8")
        add(scopes, "<i8")
        add(tables, "<f8")
        add([] if scales is None else scales, "<f8")
    return digest.hexdigest()


def _plain_logs(weights: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(weights)


def _plain_sums(size: int, targets: Ints, terms: Floats) -> Floats:
    return np.bincount(targets, terms, size).astype(np.float64, copy=False)


def field_of(
    model: Model, observed: Ints, logs: Logs = _plain_logs, add_up: AddUp = _plain_sums
) -> PairwiseField:
    """The field of a model, given the observed state of each variable or −1.

    `logs` and `add_up` are all the arithmetic that rounds, so the checker can direct it.
    """
    labels = int(model.cardinalities.max())

    def in_logs(arity: int) -> list[TableBatch]:
        batches = _batches(model, arity)
        return batches if model.is_log else [batch._replace(tables=logs(batch.tables)) for batch in batches]

    constants = flattened(batch.expanded() for batch in in_logs(0))
    constant = add_up(1, np.zeros(len(constants), np.int64), constants)[0]
    unary = _unary(in_logs(1), model.layout.variable_count, labels, add_up)
    if (observed >= 0).any() or (model.cardinalities < labels).any():
        every = np.arange(labels)
        allowed = np.where(
            observed[:, None] < 0, every < model.cardinalities[:, None], every == observed[:, None]
        )
        unary = np.where(allowed, unary, -np.inf)
    edges, kinds, scales, tables = [np.zeros((0, 2), np.int64)], [], [], [np.zeros((0, labels, labels))]
    count = 0
    for batch in in_logs(2):
        first, second = batch.scopes.T
        edges.append(np.column_stack([np.minimum(first, second), np.maximum(first, second)]))
        variants, chosen, sizes = _variants(batch, labels)
        kinds.append(count + chosen)
        scales.append(sizes)
        tables.append(variants)
        count += len(variants)
    return PairwiseField(
        unary=frozen(unary),
        edges=frozen(np.concatenate(edges)),
        kinds=frozen(flattened(kinds, np.int64)),
        scales=frozen(flattened(scales)),
        tables=frozen(np.concatenate(tables)),
        constant=float(constant),
    )


def _batches(model: Model, arity: int) -> list[TableBatch]:
    assert model.shared
    return [batch for batch in model.shared.batches if len(batch.scopes) and batch.scopes.shape[1] == arity]


def _unary(batches: list[TableBatch], count: int, labels: int, add_up: AddUp) -> Floats:
    if len(batches) == 1 and np.array_equal(batches[0].scopes[:, 0], np.arange(count)):
        return np.ascontiguousarray(batches[0].expanded())
    places = (batch.scopes * labels + np.arange(batch.tables.shape[1]) for batch in batches)
    targets = flattened((place.ravel() for place in places), np.int64)
    terms = flattened(batch.expanded().ravel() for batch in batches)
    return add_up(count * labels, targets, terms).reshape(count, labels)


def _variants(batch: TableBatch, labels: int) -> tuple[Floats, Ints, Floats]:
    """Square tables with the lower variable first, and each edge's table and positive scale."""
    count, (_, rows, columns) = len(batch.scopes), batch.tables.shape
    tables = batch.tables
    if rows < labels or columns < labels:
        tables = np.pad(tables, [(0, 0), (0, labels - rows), (0, labels - columns)], mode="edge")
    turned = batch.scopes[:, 0] > batch.scopes[:, 1]
    if len(tables) > 1:
        return (
            np.where(turned[:, None, None], tables.transpose(0, 2, 1), tables),
            np.arange(count),
            np.ones(count),
        )
    table = tables[0]
    turned &= not np.array_equal(table, table.T)
    scales = np.ones(count) if batch.scales is None else batch.scales
    signs = np.sign(scales).astype(np.int64)
    keys = 2 * (signs + 1) + turned  # edges with one sign and one direction share a table
    used = np.bincount(keys) > 0
    variants = []
    for key in np.flatnonzero(used):
        sign, is_turned = key // 2 - 1.0, key % 2
        variants.append(scaled(table.T if is_turned else table, np.array(sign)))
    kinds = (np.cumsum(used) - 1)[keys]
    return np.array(variants), kinds, np.where(scales == 0, 1.0, np.abs(scales))
