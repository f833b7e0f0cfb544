"""What each literal implies through the nogoods of two literals, and what each Boolean touches.

Both are rows of bits. With w words for the Booleans, and the tracked cubes numbered in order:

    a context    w words of false literals | w words of true literals | the tracked cubes
    a key        w words of Booleans | the tracked cubes
"""

from itertools import pairwise

import numpy as np

from messagepassing.arrays import Ints, offsets_of, owners_of
from messagepassing.bits import bit_rows, words_for
from messagepassing.budget import Budget
from messagepassing.cubes import Cubes

COPIES = 4  # of the rows that are held at once while they are made


class Implications:
    """`spared` has, for each literal, the context that it leaves. `near` has a key for each Boolean."""

    def __init__(self, cubes: Cubes, budget: Budget) -> None:
        count = cubes.boolean_count
        self.words = words = words_for(count)
        self.key_words = words + words_for(len(cubes.tracked))
        self.context_words = words + self.key_words
        self.bytes = 8 * count * (2 * self.context_words + self.key_words)
        budget.require(COPIES * self.bytes)

        pairs = cubes.literals_of(cubes.pairs).reshape(-1, 2)
        firsts, seconds = pairs.ravel(), pairs[:, ::-1].ravel()
        members, holders = cubes.literals_of(cubes.tracked), owners_of(cubes.lengths[cubes.tracked])
        booleans, literals = np.arange(count), np.arange(2 * count)

        owners = np.concatenate([booleans, firsts >> 1, members >> 1])
        touched = np.concatenate([booleans, seconds >> 1, 64 * words + holders])
        self.near = bit_rows(owners, touched, count, self.key_words)

        killers = np.append(literals, members ^ 1)
        killed = np.append(self.place_of(literals ^ 1), 128 * words + holders)
        kills = bit_rows(killers, killed, 2 * count, self.context_words)
        self.spared = ~closure(kills, firsts, seconds ^ 1, budget)

    def place_of(self, literals: Ints) -> Ints:
        """Their bits in a context."""
        return (literals & 1) * 64 * self.words + (literals >> 1)

    def key_of(self, contexts: Ints) -> Ints:
        """The Booleans that have both literals left, and the cubes that have all theirs."""
        keys = contexts[:, self.words :].copy()
        keys[:, : self.words] &= contexts[:, : self.words]
        return keys


def closure(bits: Ints, tails: Ints, heads: Ints, budget: Budget) -> Ints:
    """For each row, the union of all rows that it reaches along the arcs (DeRemer and Pennello 1982).

    A depth-first search finds the strong components as Tarjan's does, and each shares the set of its root.
    """
    count, finished = len(bits), len(bits) + 1
    sets = [int.from_bytes(row.tobytes(), "little") for row in bits]
    targets = heads[np.argsort(tails, kind="stable")].tolist()
    offsets = offsets_of(np.bincount(tails, minlength=count)).tolist()
    arcs = [targets[start:end] for start, end in pairwise(offsets)]
    lows = [0] * count  # the lowest depth of the stack that a row is known to reach; 0 until it is visited
    stack: list[int] = []

    for root in range(count):
        path = [] if lows[root] else [(root, len(stack) + 1)]
        while path:
            row, depth = path[-1]
            if not lows[row]:
                budget.require()
                stack.append(row)
                lows[row] = depth
            while arcs[row] and lows[arcs[row][-1]]:
                head = arcs[row].pop()
                lows[row] = min(lows[row], lows[head])
                sets[row] |= sets[head]
            if arcs[row]:
                path.append((arcs[row][-1], len(stack) + 1))
                continue
            path.pop()
            if lows[row] == depth:
                for member in stack[depth - 1 :]:
                    lows[member], sets[member] = finished, sets[row]
                del stack[depth - 1 :]

    data = b"".join(each.to_bytes(8 * bits.shape[1], "little") for each in sets)
    return np.frombuffer(data, np.int64).reshape(bits.shape)
