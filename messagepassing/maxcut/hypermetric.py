"""Hypermetric inequalities: an odd number of signed spins has a sum whose square is at least 1.

With 3, 5 and 7 members they are the triangle, pentagonal and heptagonal inequalities (Deza and Laurent 1997).
A relaxation has a unit vector for each spin, and violates one if the signed vectors' sum is shorter than 1.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from messagepassing.arrays import Bools, Floats, Ints, Singles
from messagepassing.fields.lanes import LANES, greatest, lanewise, larger, load, spread, store, times_plus
from messagepassing.kernels import kernel, subroutine

Members = NDArray[np.int32]
WIDEST = 11  # members of an inequality
NODE_BITS = 12  # the last bits of a single, which hold its node in the search for the largest
MOST_NODES = 2**NODE_BITS
SIZE_BITS = 2**31 - MOST_NODES  # the others, apart from the sign
LEAST_GAIN = 1e-4  # of an exchange of members; well above the rounding errors, so that a search ends
LEAST_VIOLATION = 0.01  # a smaller one is lost in the motion of the vectors
DEPTH_POWER = 0.2  # of the size, by which a violation is divided: a wide inequality costs more to keep
# Percentages of the searches. The others start from an inequality of the pool with one member replaced.
FRESH, WIDENED, NARROWED = 10, 7, 10


class Hypermetrics(NamedTuple):
    """Inequality c has the members `members[c, : sizes[c]]`, each 2 · node + (1 if it is negated)."""

    sizes: NDArray[np.int32]
    members: Members
    multipliers: Floats

    @staticmethod
    def blank(count: int = 0) -> "Hypermetrics":
        members = np.zeros((count, WIDEST), np.int32)
        return Hypermetrics(np.zeros(count, np.int32), members, np.zeros(count))

    @staticmethod
    def of(sizes: Ints, signed: Ints, multipliers: Floats) -> "Hypermetrics":
        """From members end to end, with −1 − node for a negated one. None may have more than WIDEST."""
        members = np.zeros((len(sizes), WIDEST), np.int32)
        members[np.arange(WIDEST) < sizes[:, None]] = np.where(signed < 0, 2 * ~signed + 1, 2 * signed)
        return Hypermetrics(sizes.astype(np.int32), members, multipliers)

    @property
    def signed(self) -> Members:
        """The members as `of` takes them."""
        members = self.members[np.arange(WIDEST) < self.sizes[:, None]]
        return np.where(members & 1, ~(members >> 1), members >> 1)

    def priced(self, multipliers: Floats) -> "Hypermetrics":
        return Hypermetrics(self.sizes, self.members, multipliers)

    def only(self, chosen: Ints) -> "Hypermetrics":
        return Hypermetrics(self.sizes[chosen], self.members.take(chosen, axis=0), self.multipliers[chosen])

    def extended(self, other: "Hypermetrics") -> "Hypermetrics":
        return Hypermetrics(
            np.append(self.sizes, other.sizes),
            np.concatenate([self.members, other.members]),
            np.append(self.multipliers, other.multipliers),
        )

    def tight_at(self, spins: Floats) -> "Hypermetrics":
        """Those that the spins meet with equality."""
        values = np.stack([spins, -spins], axis=1).ravel()[self.members]
        sums = values.sum(axis=1, where=np.arange(WIDEST) < self.sizes[:, None])
        return self.only(np.flatnonzero(np.abs(sums) == 1))

    def renamed(self, nodes: Ints, negated: Bools | bool = False) -> "Hypermetrics":
        """With each node replaced by another, or by its negative. Members that then cancel are dropped."""
        names = 2 * nodes + negated
        table = np.stack([names, names ^ 1], axis=1).ravel().astype(np.int32)
        pool = Hypermetrics(self.sizes.copy(), table[self.members], self.multipliers)
        _cancel(pool)
        return pool.only(np.flatnonzero(pool.sizes > 1))


def violated(
    vectors: Singles, nodes: Ints, pool: Hypermetrics, tries: int, most: int, seed: int
) -> Hypermetrics:
    """The most violated inequalities on the nodes that so many local searches find, and that are new.

    It needs three nodes or more.
    """
    count = len(vectors)
    padded = np.zeros((count + -count % LANES, vectors.shape[1]), np.float32)
    padded[:count] = vectors
    masks = np.zeros(len(padded), np.int32)
    masks[nodes] = SIZE_BITS
    labels = np.arange(len(padded), dtype=np.int32)
    gram, products = vectors @ padded.T, np.zeros(len(padded), np.float32)
    random = np.array([seed], np.uint64)
    search = _Search(gram, products, masks, masks.view(np.float32), labels.view(np.float32), nodes, random)
    found, violations = Hypermetrics.blank(tries), np.zeros(tries, np.float32)
    slots = 1 << (2 * (len(pool.sizes) + tries)).bit_length()
    total = _separate(search, pool, found, violations, np.zeros(slots, np.uint64))
    depths = violations[:total] / found.sizes[:total] ** DEPTH_POWER
    return found.only(np.argpartition(-depths, most)[:most] if total > most else np.arange(total))


class _Search(NamedTuple):
    """Rows are padded to whole lanes."""

    gram: Singles
    products: Singles  # of each node's vector with the sum of the members'
    masks: NDArray[np.int32]  # SIZE_BITS if the node may join, and else 0
    masks_as_singles: Singles
    labels: Singles  # the bits of each node's number
    nodes: Ints  # those that may be members
    random: NDArray[np.uint64]  # the state of a generator


@lanewise
def _labelled(builder: Any, values: Any, masks: Any, labels: Any) -> Any:
    bits = ir.VectorType(ir.IntType(32), LANES)
    kept = builder.and_(builder.bitcast(values, bits), builder.bitcast(masks, bits))
    return builder.bitcast(builder.or_(kept, builder.bitcast(labels, bits)), values.type)


@subroutine
def sign_of(member: int) -> np.float32:
    return np.float32(1 - 2 * (member & 1))


@subroutine
def _add(search: _Search, member: int) -> None:
    gram, products = search.gram, search.products
    sign, row = spread(sign_of(member)), (member >> 1) * len(products)
    for start in range(0, len(products), LANES):
        store(products, start, times_plus(sign, load(gram, row + start), load(products, start)))


@subroutine
def _join(search: _Search, member: int) -> None:
    _add(search, member)
    search.masks[member >> 1] = 0


@subroutine
def _best_instead(search: _Search, member: int) -> tuple[int, float]:
    """The outsider that would best take a member's place, and how much the squared length would fall."""
    gram, products, node = search.gram, search.products, member >> 1
    sign = sign_of(member)
    negated, row = spread(-sign), node * len(products)
    best = spread(np.float32(0))
    for start in range(0, len(products), LANES):
        rest = times_plus(negated, load(gram, row + start), load(products, start))
        best = larger(best, _labelled(rest, load(search.masks_as_singles, start), load(search.labels, start)))
    other = np.float32(greatest(best)).view(np.int32) & (MOST_NODES - 1)
    if search.masks[other] == 0:
        return member, 0.0
    product = products[other] - sign * gram[node, other]
    return 2 * other + (product > 0), 2 * (sign * products[node] - 1 + abs(product))


@subroutine
def _descend(search: _Search, members: Members, size: int, place: int) -> None:
    """Exchange one member at a time, from a place on, until no exchange shortens the sum."""
    settled = 0
    while settled < size:
        old = members[place]
        new, gain = _best_instead(search, old)
        settled += 1
        if gain > LEAST_GAIN:
            _add(search, old ^ 1)
            search.masks[old >> 1] = SIZE_BITS
            _join(search, new)
            members[place] = new
            settled = 1
        place = place + 1 if place + 1 < size else 0


@subroutine
def _mixed(number: np.uint64) -> np.uint64:
    """The output function of SplitMix64."""
    number = (number ^ (number >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    number = (number ^ (number >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return number ^ (number >> np.uint64(31))


@subroutine
def _draw(state: NDArray[np.uint64], count: int) -> int:
    """A random number below `count`."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    return int(np.int64(((_mixed(state[0]) >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32)))


@subroutine
def _is_new(seen: NDArray[np.uint64], members: Members, size: int) -> bool:
    """Enter an inequality in a hash table, whatever the order of its members and their common sign."""
    plain = negated = np.uint64(0)
    for place in range(size):
        plain += _mixed(np.uint64(members[place] + 1))
        negated += _mixed(np.uint64((members[place] ^ 1) + 1))
    key = min(plain, negated) | np.uint64(1)
    slot = np.int64(key >> np.uint64(8)) & (len(seen) - 1)
    while seen[slot] != 0 and seen[slot] != key:
        slot = (slot + 1) & (len(seen) - 1)
    new = seen[slot] == 0
    seen[slot] = key
    return new


@subroutine
def _start(search: _Search, pool: Hypermetrics, members: Members) -> tuple[int, int]:
    """Choose the members that a search starts from. Returns their number, and the place to exchange first."""
    kind = _draw(search.random, 100)
    widest = len(search.nodes) - 1 + len(search.nodes) % 2
    size, kept, widened = 3, 0, False
    if len(pool.sizes) and kind >= FRESH:
        parent = _draw(search.random, len(pool.sizes))
        size = old_size = pool.sizes[parent]
        widened = kind < FRESH + WIDENED and size + 2 <= WIDEST
        if widened:
            size += 2
        elif kind >= 100 - NARROWED and size > 3:
            size -= 2
        place = _draw(search.random, old_size)
        for _ in range(min(old_size, size - 1, widest - 1)):
            place = place + 1 if place + 1 < old_size else 0
            if search.masks[pool.members[parent, place] >> 1]:  # merging may have repeated a node
                members[kept] = pool.members[parent, place]
                _join(search, members[kept])
                kept += 1
    elif not len(pool.sizes) and kind < FRESH:  # a wide one may be violated though no triangle is
        size = 5 + 2 * _draw(search.random, 2)
    size = min(size, widest)
    while kept < size:
        node = search.nodes[_draw(search.random, len(search.nodes))]
        if search.masks[node]:
            members[kept] = 2 * node + (search.products[node] > 0)
            _join(search, members[kept])
            kept += 1
    return size, size - 1 if widened else 0  # the others adapt to a new member before it may leave again


@kernel
def _separate(
    search: _Search, pool: Hypermetrics, found: Hypermetrics, violations: Singles, seen: NDArray[np.uint64]
) -> int:
    """Search once for each place in `found`, and return how many of them were filled."""
    for index in range(len(pool.sizes)):
        _is_new(seen, pool.members[index], pool.sizes[index])
    total = 0
    for _ in range(len(violations)):
        members = found.members[total]
        for start in range(0, len(search.products), LANES):
            store(search.products, start, spread(np.float32(0)))
        size, first = _start(search, pool, members)
        _descend(search, members, size, first)
        violation = np.float32(1)
        for place in range(size):
            violation -= sign_of(members[place]) * search.products[members[place] >> 1]
            search.masks[members[place] >> 1] = SIZE_BITS
        if violation > LEAST_VIOLATION and _is_new(seen, members, size):
            found.sizes[total], violations[total] = size, violation
            total += 1
    return total


@kernel
def _cancel(pool: Hypermetrics) -> None:
    for index in range(len(pool.sizes)):
        members, kept = pool.members[index], 0
        for place in range(pool.sizes[index]):
            member = members[place]
            opposite = 0
            while opposite < kept and members[opposite] != member ^ 1:
                opposite += 1
            if opposite < kept:
                kept -= 1
                members[opposite] = members[kept]
            else:
                members[kept] = member
                kept += 1
        pool.sizes[index] = kept
