"""From a solver's moment matrix to a point that the checker finds exactly feasible.

An optimum lies on the boundary, where rounding breaks a constraint. A small step towards a point in the
middle makes room for it. Whatever is 0 even there, a belief or an eigenvalue, must be kept exactly 0.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from messagepassing import Budget, Layout
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.connectivity import relation
from messagepassing.consistency import Consistency
from messagepassing.elimination import elimination_order
from messagepassing.moments.indices import FREE, ONE, ZERO, MomentIndices, with_constants
from messagepassing.moments.points import MomentPoint
from polytope.proof.derivation import Bound, Problem, Rejected
from polytope.proof.rules.moments import moment_point
from polytope.provers import tuning
from polytope.provers.relaxations.rounding import whole_solution

OFFSET = 2  # a free place may be negative, and `whole_solution` moves only what is positive


class Kernel(NamedTuple):
    """divisor · M[not kept] = relations · M[kept]."""

    kept: Bools
    relations: Ints
    divisor: int


def uniform_point(indices: MomentIndices) -> MomentPoint:
    layout = indices.layout
    beliefs = 1 / layout.sizes[layout.entry_factors]
    means = np.append(beliefs[: layout.state_count], 1.0)[indices.minimal]
    known = with_constants(beliefs)[indices.minimal_entries]
    return MomentPoint(beliefs, np.where(indices.minimal_entries == FREE, np.outer(means, means), known))


def likeliest_point(indices: MomentIndices, found: MomentPoint) -> MomentPoint:
    """That of each variable's likeliest state. It is the optimum where the relaxation is tight."""
    layout = indices.layout
    beliefs = np.zeros(layout.entry_count)
    beliefs[layout.selected_entries(layout.best_states(found.beliefs[: layout.state_count]))] = 1
    indicators = np.append(beliefs[: layout.state_count], 1)[indices.minimal]
    return MomentPoint(beliefs, np.outer(indicators, indicators))


def assignment_bound(problem: Problem, indices: MomentIndices, point: MomentPoint) -> Iterator[Bound]:
    """From the point of an assignment, if that is possible. Each row of its matrix is 0 or the last row."""
    counts, matrix = point.beliefs.astype(np.int64), point.matrix.astype(np.int64)
    if (problem.graph.theta[counts[: problem.layout.entry_count] > 0] > -np.inf).all():
        completion = matrix[np.triu(indices.minimal_entries == FREE)]
        last = indices.minimal == indices.order - 1
        yield moment_point(problem, counts, 1, completion, last, matrix[-1, :-1], 1)


def mixed_bound(
    problem: Problem, indices: MomentIndices, found: MomentPoint, centre: MomentPoint, budget: Budget
) -> Iterator[Bound]:
    """The point nearest to the one found, on the way to the centre, that the checker takes."""
    if (kernel := _kernel(centre.matrix)) is None:
        return
    layout, free = indices.layout, np.triu(indices.minimal_entries == FREE)
    positive = centre.beliefs * layout.sizes[layout.entry_factors] > tuning.MOMENT_LEAST_POSITIVE
    equations, right_side = _equations(indices, kernel)
    start, end = (np.append(each.beliefs * positive, each.matrix[free] + OFFSET) for each in (found, centre))
    order = _cycle_order(problem.layout, budget)
    step = _least_step(found, centre, kernel.kept, positive)
    while step <= 1:
        if (whole := whole_solution(equations, right_side, start + step * (end - start), budget)) is None:
            return
        numbers, total = whole
        counts, completion = numbers[: layout.entry_count], numbers[layout.entry_count :] - OFFSET * total
        step *= tuning.MOMENT_STEP_GROWTH
        with suppress(Rejected):
            relations = kernel.relations.ravel()
            yield moment_point(
                problem, counts, total, completion, kernel.kept, relations, kernel.divisor, order
            )
            return


def _cycle_order(layout: Layout, budget: Budget) -> Ints | None:
    """Any order suits a few variables, and spares loading the kernels."""
    few = layout.variable_count <= tuning.MOST_CONIC_ORDER
    return None if few else elimination_order(layout, budget=budget.fraction(1 / 10)).variables


def _least_step(found: MomentPoint, centre: MomentPoint, kept: Bools, positive: Bools) -> float:
    """Enough to make the beliefs and the kept part of the matrix positive, were it not for rounding."""
    core = np.ix_(kept, kept)
    eigenvalue = linalg.eigh(
        found.matrix[core], centre.matrix[core], eigvals_only=True, subset_by_index=(0, 0)
    )
    ratios = np.append(found.beliefs[positive] / centre.beliefs[positive], eigenvalue)
    shortfall = max(-ratios.min(), 0.0)
    return min(1.1 * shortfall / (1 + shortfall) + tuning.MOMENT_LEAST_STEP, 1.0)


def _kernel(matrix: Floats) -> Kernel | None:
    """The dependence between the rows, if small whole numbers state it."""
    rank = np.count_nonzero(np.linalg.eigvalsh(matrix) > tuning.MOMENT_LEAST_POSITIVE)
    kept = np.zeros(len(matrix), bool)
    kept[linalg.qr(matrix, mode="r", pivoting=True)[1][:rank]] = True
    weights = np.linalg.solve(matrix[np.ix_(kept, kept)], matrix[np.ix_(kept, ~kept)]).T
    for divisor in range(1, tuning.MOMENT_MOST_DIVISOR + 1):
        relations = np.rint(divisor * weights)
        if np.all(np.abs(divisor * weights - relations) < tuning.MOMENT_WHOLE):
            return Kernel(kept, relations.astype(np.int64), divisor)
    return None


def _equations(indices: MomentIndices, kernel: Kernel) -> tuple[sparse.csr_array, Ints]:
    """Those of consistency and of the kernel, on the beliefs and then OFFSET + each free place of M."""
    consistency, size = Consistency(indices.layout, *indices.arcs), len(indices.minimal)
    unknowns = indices.minimal_entries.copy()
    rows, columns = np.nonzero(np.triu(unknowns == FREE))
    width = indices.layout.entry_count + len(rows) + 1
    unknowns[rows, columns] = unknowns[columns, rows] = indices.layout.entry_count + np.arange(len(rows))
    unknowns[unknowns == ONE] = width - 1
    places = np.flatnonzero(unknowns != ZERO)
    matrix = relation(places, unknowns.ravel()[places], size**2, width)

    vectors = np.zeros((len(kernel.relations), size))
    vectors[:, kernel.kept] = kernel.relations
    vectors[:, ~kernel.kept] = -kernel.divisor * np.eye(len(vectors))
    singular = sparse.kron(sparse.csr_array(vectors), sparse.eye_array(size)) @ matrix
    unused = sparse.csr_array((len(consistency.right_side), len(rows)))
    consistent = sparse.hstack([consistency.matrix, unused, -consistency.right_side[:, None]])
    both = sparse.vstack([consistent, singular], format="csr").astype(np.int64)
    both.eliminate_zeros()
    origin = np.concatenate([np.zeros(indices.layout.entry_count, int), np.full(len(rows), OFFSET), [-1]])
    return both[:, :-1], both @ origin
