"""What a user added to a model's relaxation, read back from cvxpy so that the checker can state it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality, NonNeg, Zero
from scipy import sparse

from messagepassing import Model
from messagepassing.arrays import Bools, Floats, flattened

if TYPE_CHECKING:
    from polytope.programs.program import Program

SIGNS = {Inequality: 1, NonNeg: -1, Equality: 1, Zero: 1}  # that turn each one's expression into one ≤ 0
AGREEMENT = 1e-9  # relative; far above the rounding of a row, and far below a misreading
UNREADABLE = "the constraints could not be read back from cvxpy; write them as matrix @ beliefs"


class NotProvable(Exception):
    """No rule proves a bound from this program. The message says why."""


@dataclass(frozen=True, eq=False)
class ProgramSource:
    """A program as its builder returned it, and the question that it relaxes."""

    relaxation: str  # as `relax` names it
    model: Model
    evidence: dict[int, int]
    program: Program = field(repr=False)


class LinearRows(NamedTuple):
    """matrix @ beliefs ≤ limits, with equality where `equal`."""

    matrix: sparse.csr_array
    limits: Floats
    equal: Bools


@dataclass(frozen=True, eq=False)
class Extension:
    """A relaxation with the linear constraints that were added to it, as they were when it was solved."""

    source: ProgramSource
    names: tuple[str, ...]  # of the added constraints, each of which may have many rows
    rows: LinearRows
    seconds: float  # that the solver was allowed, and so is the proof
    memory: int

    @staticmethod
    def of(program: Program, seconds: float, memory: int) -> Extension:
        source = program.source
        if source is None:
            raise NotProvable("the program was not built as a named relaxation of a model")
        if program.other_terms is not source.program.other_terms:
            raise NotProvable("a term was added to the objective")
        added = {name: each for name, each in program.stated.items() if name not in source.program.stated}
        [free] = program.beliefs.variables()
        for name, constraint in added.items():
            if type(constraint) not in SIGNS or not constraint.expr.is_affine():
                raise NotProvable(f"constraint {name} is not linear, written with <=, >= or ==")
            if constraint.expr.is_complex():
                raise NotProvable(f"constraint {name} is complex")
            if any(variable is not free for variable in constraint.variables()):
                raise NotProvable(f"constraint {name} has variables other than the beliefs")
        return Extension(source, tuple(added), _rows(program, list(added.values())), seconds, memory)


def _rows(program: Program, constraints: list[cp.Constraint]) -> LinearRows:
    equal = flattened((np.full(each.size, isinstance(each, Equality | Zero)) for each in constraints), bool)
    count, width = len(equal), len(program.support)
    if not count:
        return LinearRows(sparse.csr_array((0, width)), np.zeros(0), equal)
    sides = cp.hstack([SIGNS[type(each)] * cp.vec(each.expr, order="C") for each in constraints])

    # A stand-in takes trial values, so that the user's variable keeps the solver's.
    [free] = program.beliefs.variables()
    stand_in = cp.Variable(free.size)
    sides = sides.tree_copy({id(free): stand_in})
    matrix, limits = _compiled(sides, stand_in) or _differentiated(sides, stand_in)
    _require_agreement(sides, stand_in, matrix, limits)

    entries = np.flatnonzero(program.support)
    matrix = matrix[:, : len(entries)]
    matrix.eliminate_zeros()
    widened = sparse.csr_array((matrix.data, entries[matrix.indices], matrix.indptr), (count, width))
    return LinearRows(widened, limits, equal)


def _compiled(sides: cp.Expression, x: cp.Variable) -> tuple[sparse.csr_array, Floats] | None:
    """A and b with sides = A x − b. None if cvxpy adds variables and rows of its own, as for `cumsum`."""
    any_x = cp.Minimize(cp.sum(x))  # so that x is there even if the sides are constant
    data, *_ = cp.Problem(any_x, [sides == 0]).get_problem_data(cp.CLARABEL, ignore_dpp=True)
    return (sparse.csr_array(data["A"]), data["b"]) if data["A"].shape == (sides.size, x.size) else None


def _differentiated(sides: cp.Expression, x: cp.Variable) -> tuple[sparse.csr_array, Floats]:
    """The same A and b, more slowly, from the gradient and the value at 0."""
    x.value = np.zeros(x.size)
    gradient = sides.grad.get(x)
    if gradient is None:
        raise NotProvable(UNREADABLE)
    return sparse.csr_array(gradient.T if sparse.issparse(gradient) else [[gradient]]), -sides.value


def _require_agreement(
    sides: cp.Expression, x: cp.Variable, matrix: sparse.csr_array, limits: Floats
) -> None:
    """The checker proves whatever rows it is given, so test them against the user's own at a random point."""
    x.value = point = np.random.default_rng(0).uniform(1, 2, x.size)
    rounding = AGREEMENT * (abs(matrix) @ point)
    if not np.allclose(matrix @ point - limits, sides.value, rtol=AGREEMENT, atol=rounding):
        raise NotProvable(UNREADABLE)
