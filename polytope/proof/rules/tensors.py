"""Products of non-negative tables, summed over some variables, with a running bound on their error.

A table stands for a true one times a positive scale. It holds weights if they fit a double's range with
room to spare, so that nothing underflows and a sum of k products errs by a relative (k + 1)·EPSILON at
most, in whatever order BLAS takes them. Otherwise it holds logs x ≤ 0, each right to within slope·|x|.
All other errors are the same for every entry, and add up in `Arithmetic.error`.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from string import ascii_letters
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget
from messagepassing.threads import on_threads
from polytope.proof.rounding import EPSILON, LIBRARY_ERROR

REACH = 650.0  # weights stay within e^±REACH; doubles are normal within e^±708
BLOCK = 2**16  # large tables are worked on in blocks of about this many entries, which stay in cache
LEAST_BLOCK = 2**10
LONG_RUN = 16  # with a last axis of so many rows, `einsum` is quicker than gathering blocks
MOST_AT_ONCE = 2**26  # products between two polls of the budget
PRODUCTS_PER_MOVE = 2  # with more for each entry, it pays to rearrange whole tables as matrices
BLOCK_BYTES = 32  # the temporary arrays behind one entry of a block
CACHE_LINE = 8  # entries
THREAD_BLOCKS = 8  # fewer do not repay starting a thread
MATRIX_WORK = 256  # below this a BLAS call for each matrix of a batch does not pay


@dataclass(eq=False, slots=True)
class Tensor:
    variables: list[int]
    values: Floats  # flat, with the last variable varying fastest
    reach: float = 0.0  # of weights: no |ln weight| is larger, zeros apart
    slope: float = 0.0  # positive for logs, and 0 for weights


class _Axes(NamedTuple):
    """The variables of a product a·b, by their role when it is formed one block at a time."""

    outer: list[int]  # kept, and looped over
    repeated: list[int]  # summed, and looped over
    summed: list[int]  # within a block
    batch: list[int]  # kept within a block, and in both tables
    rows: list[int]  # likewise, in b alone
    columns: list[int]  # likewise, in a alone


class Arithmetic:
    """A true log is the computed one plus Σ shifts, within `error`, if each table enters it once."""

    def __init__(self, cardinalities: Ints, budget: Budget, unsummed: Set[int] = frozenset()) -> None:
        self.states, self.budget, self.unsummed = cardinalities.tolist(), budget, unsummed
        self.shifts: list[float] = []
        self.error = 0.0

    def size(self, variables: Iterable[int]) -> int:
        return math.prod(map(self.states.__getitem__, variables))

    def shaped(self, table: Tensor) -> Floats:
        return table.values.reshape([self.states[variable] for variable in table.variables])

    def product(self, a: Tensor, b: Tensor, kept: Set[int], bytes_held: int) -> Tensor:
        """Σ a·b over the variables that are not kept. It may rescale a and b in place."""
        a, b = (a, b) if len(a.values) >= len(b.values) else (b, a)
        every = {*a.variables, *b.variables}
        work, size = self.size(every), self.size(every.intersection(kept))
        self.budget.require(bytes_held + 8 * size)
        terms = work // size
        reach = self._choose_form(a, b, math.log(terms))
        has_long_runs = self.size(every.intersection(self.unsummed)) >= LONG_RUN
        if not a.slope and (work <= LEAST_BLOCK or (has_long_runs and work <= MOST_AT_ONCE)):
            result, repeats = self._at_once(a, b, every, kept), 1
        else:
            axes = self._axes(a, b, kept, bytes_held + 8 * size)
            result, repeats = self._by_blocks(a, b, axes, bytes_held + 8 * size), self.size(axes.repeated)
        if a.slope:
            self._account_for_logs(result, max(a.slope, b.slope), terms, repeats)
        else:
            self.error += (terms // repeats + repeats) * EPSILON
            result.reach = reach
        return result

    def _choose_form(self, a: Tensor, b: Tensor, log_terms: float) -> float:
        """Turn both to logs, unless both are weights whose product stays in range. Returns its reach."""
        if a.reach + b.reach + log_terms > REACH:
            self._centre(a)
            self._centre(b)
        reach = a.reach + b.reach + log_terms
        if a.slope or b.slope or reach > REACH:
            self._take_logs(a)
            self._take_logs(b)
        return reach

    def _account_for_logs(self, result: Tensor, slope: float, terms: int, repeats: int) -> None:
        """Errors of s·|x| in k terms x ≤ 0 move their ln Σ exp by at most s·(|ln Σ exp| + ln k)."""
        result.slope = slope + 3 * repeats * EPSILON
        of_exp_and_log = 2 * (terms // repeats + 2 * repeats) * LIBRARY_ERROR
        self.error += of_exp_and_log + 4 * result.slope * math.log(terms)
        self._centre(result)

    def _at_once(self, a: Tensor, b: Tensor, every: set[int], kept: Set[int]) -> Tensor:
        labels, variables = dict(zip(every, ascii_letters, strict=False)), sorted(every.intersection(kept))
        names = ["".join(map(labels.__getitem__, axes)) for axes in (a.variables, b.variables, variables)]
        moved = len(a.values) + len(b.values) + self.size(variables)
        by_blas = self.size(every) > max(LEAST_BLOCK, PRODUCTS_PER_MOVE * moved)
        formula = "{},{}->{}".format(*names)
        values = np.einsum(formula, self.shaped(a), self.shaped(b), order="C", optimize=by_blas)
        return Tensor(variables, np.ravel(values))

    def _axes(self, a: Tensor, b: Tensor, kept: Set[int], bytes_held: int) -> _Axes:
        """Give each variable its role, if the blocks will fit in memory."""
        every = list(dict.fromkeys([*a.variables, *b.variables]))
        formed = every if a.slope else [v for v in every if v in kept]  # in logs, every term is held
        in_a, in_b, in_result = self._block(a.variables, b.variables, formed)
        axes = _Axes(
            outer=[v for v in every if v not in in_a + in_b and v in kept],
            repeated=[v for v in every if v not in in_a + in_b and v not in kept],
            summed=[v for v in every if v in in_a + in_b and v not in kept],
            batch=[v for v in in_a if v in kept and v in in_b],
            rows=[v for v in in_b if v in kept and v not in in_a],
            columns=[v for v in in_a if v in kept and v not in in_b],
        )
        blocks = [in_a + axes.summed, in_b + axes.summed, in_result, axes.outer + axes.repeated]
        self.budget.require(bytes_held + BLOCK_BYTES * sum(self.size(set(block)) for block in blocks))
        return axes

    def _by_blocks(self, a: Tensor, b: Tensor, axes: _Axes, bytes_held: int) -> Tensor:
        """Gather a block of each table, multiply them as batches of matrices, and add that to the result.

        Each block of the result is made by one thread, so no digit depends on how many there are.
        """
        outer, repeated, summed, batch, rows, columns = axes
        by_blas = not a.slope and self.size(summed) > 1 and self.size(rows + summed + columns) >= MATRIX_WORK
        if by_blas:
            a_places, b_places = self._places(a, batch, summed, columns), self._places(b, batch, rows, summed)
            order = [outer, batch, rows, columns]
        else:
            a_places, b_places = self._places(a, summed, columns, batch), self._places(b, summed, rows, batch)
            order = [outer, rows, columns, batch]
        result = np.empty([self.size(axis) for axis in order])
        a_starts, b_starts = self._places(a, outer, repeated), self._places(b, outer, repeated)
        terms = self.size(summed) * result[0].size if a.slope else result[0].size
        thread_bytes = BLOCK_BYTES * (a_places.size + b_places.size + terms)
        room = (self.budget.memory - bytes_held) // thread_bytes
        threads = max(1, min(self.budget.threads, room, len(result), a_starts.size // THREAD_BLOCKS))
        if threads > 1:  # they fit, but steps that run beside this one must leave room for them
            self.budget.require(bytes_held + threads * thread_bytes)

        def fill(places: range, budget: Budget) -> None:
            left, right, spare = np.empty(b_places.shape), np.empty(a_places.shape), np.empty_like(result[0])
            for place, repeat in itertools.product(places, range(a_starts.shape[1])):
                budget.require()
                b.values[b_starts[place, repeat] :].take(b_places, out=left, mode="clip")
                a.values[a_starts[place, repeat] :].take(a_places, out=right, mode="clip")
                block = spare if repeat else result[place]
                if a.slope:
                    block[:] = _log_sums(left[:, :, None] + right[:, None])
                elif by_blas:
                    np.matmul(left, right, out=block)
                else:
                    np.einsum("krb,kcb->rcb", left, right, out=block)
                if repeat and a.slope:
                    result[place] = _log_sums(np.stack([result[place], block]))
                elif repeat:
                    result[place] += block

        shares = [range(first, len(result), threads) for first in range(threads)]
        on_threads(fill, shares, self.budget.within(threads=threads))
        return Tensor([v for axis in order for v in axis], result.ravel())

    def _block(self, *groups: list[int]) -> list[list[int]]:
        """What is left of each table's variables when enough are looped over. It affects only speed."""
        left = list(groups)
        slow = [{v for i, v in enumerate(own) if self.size(own[i + 1 :]) >= CACHE_LINE} for own in groups[:2]]

        def waste(variable: int) -> int:
            """A block is fetched anew for each state of a variable that it lacks, or has in a cache line."""
            pairs = zip(left, [*slow, left[2]], strict=True)
            return sum(self.size(own) for own, far in pairs if variable not in far)

        while self.size(widest := max(left, key=self.size)) > BLOCK:
            looped = min(widest, key=waste)
            if self.size(widest) < LEAST_BLOCK * self.states[looped]:
                break
            left = [[v for v in own if v != looped] for own in left]
        return left

    def _places(self, table: Tensor, *axes: list[int]) -> Ints:
        """Where each joint state lies in the table, with an axis for each list of variables."""
        strides, stride = {}, 1
        for variable in reversed(table.variables):
            strides[variable], stride = stride, stride * self.states[variable]
        places = np.zeros(1, np.int64)
        for variable in reversed([variable for axis in axes for variable in axis]):
            places = (np.arange(self.states[variable])[:, None] * strides.get(variable, 0) + places).ravel()
        return places.reshape([self.size(axis) for axis in axes])

    def _pieces(self, table: Tensor) -> Iterator[Floats]:
        for start in range(0, len(table.values), BLOCK):
            self.budget.require()
            yield table.values[start : start + BLOCK]

    def _centre(self, table: Tensor) -> None:
        """Rescale to weights centred on 1 or, if logs span too much for that, to logs with a maximum of 0."""
        zero = -math.inf if table.slope else 0.0
        low, high = math.inf, -math.inf
        for piece in self._pieces(table):
            low, high = min(low, np.where(piece > zero, piece, np.inf).min()), max(high, piece.max())
        if high == zero:
            table.values[:], table.reach, table.slope = 0.0, 0.0, 0.0
            return
        low, high = (low, high) if table.slope else (math.log(low), math.log(high))
        wide = table.slope and high - low > REACH
        shift = high if wide else (low + high) / 2
        for piece in self._pieces(table):
            if wide:
                piece -= shift
            elif table.slope:
                piece[:] = np.exp(piece - shift)
            else:
                piece *= np.exp(-shift)
        self.shifts.append(shift)
        if wide:
            table.slope += EPSILON
            self.error += table.slope * abs(high)
        else:
            self.error += 2 * (LIBRARY_ERROR + table.slope * max(abs(low), abs(high)))
            table.reach, table.slope = (high - low) / 2 + 1, 0.0

    def _take_logs(self, table: Tensor) -> None:
        if not table.slope:
            top = table.reach + 1
            for piece in self._pieces(table):
                piece[:] = np.log(piece) - top
            self.shifts.append(top)
            self.error += 2 * LIBRARY_ERROR * top
            table.reach, table.slope = 0.0, EPSILON


def _log_sums(terms: Floats) -> Floats:
    """ln Σ exp over the first axis, of length k. It errs by less than 2k·LIBRARY_ERROR and one rounding."""
    tops = terms.max(axis=0)
    tops[tops == -np.inf] = 0
    terms -= tops
    return tops + np.log(np.exp(terms, out=terms).sum(axis=0))
