"""Sets as rows of 64-bit words: member k is bit k % 64 of word k // 64."""

import numpy as np

from messagepassing.arrays import Bools, Ints, offsets_of


def words_for(size: int) -> int:
    return size // 64 + 1


def bit_rows(rows: Ints, members: Ints, count: int, words: int) -> Ints:
    """`count` sets, of which set `rows[k]` holds `members[k]`."""
    bits = np.zeros((count, words), np.int64)
    np.bitwise_or.at(bits, (rows, members >> 6), 1 << (members & 63))
    return bits


def bit_row(members: Ints, words: int) -> Ints:
    return bit_rows(np.zeros_like(members), members, 1, words)[0]


def holds(bits: Ints, rows: Ints, members: Ints) -> Bools:
    return bits.take(rows * bits.shape[1] + (members >> 6)) >> (members & 63) & 1 == 1


def sizes_of(bits: Ints) -> Ints:
    return np.bitwise_count(bits.view(np.uint64)).sum(axis=1, dtype=np.int64)


def members_of(bits: Ints) -> tuple[Ints, Ints]:
    """The inverse of `bit_rows`: (rows, members), in ascending order."""
    octets = np.ascontiguousarray(bits, "<i8").view(np.uint8).ravel()
    used = np.flatnonzero(octets != 0)
    places = np.flatnonzero(np.unpackbits(octets[used], bitorder="little").view(bool))
    return np.divmod(8 * used[places >> 3] + (places & 7), 64 * bits.shape[1])


def unions(bits: Ints, lengths: Ints) -> Ints:
    """The union of each run of rows. A run may be empty."""
    result = np.zeros((len(lengths), bits.shape[1]), np.int64)
    result[lengths > 0] = np.bitwise_or.reduceat(bits, offsets_of(lengths)[:-1][lengths > 0])
    return result
