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
                raise NotProvable(f"constraint {name} is not linear")
            if any(variable is not free for variable in constraint.variables()):
                raise NotProvable(f"constraint {name} has variables other than the beliefs")
        return Extension(source, tuple(added), _rows(program, list(added.values())), seconds, memory)


def _rows(program: Program, constraints: list[cp.Constraint]) -> LinearRows:
    """cvxpy compiles `expression == 0` to the first rows of A x = b, where x is the support's beliefs."""
    equal = flattened((np.full(each.size, isinstance(each, Equality | Zero)) for each in constraints), bool)
    count, width = len(equal), len(program.support)
    if not count:
        return LinearRows(sparse.csr_array((0, width)), np.zeros(0), equal)
    sides = cp.hstack([SIGNS[type(each)] * cp.vec(each.expr, order="C") for each in constraints])
    any_beliefs = cp.Minimize(cp.sum(program.beliefs))  # so that x is there even if the sides are constant
    data, *_ = cp.Problem(any_beliefs, [sides == 0]).get_problem_data(cp.CLARABEL, ignore_dpp=True)
    entries = np.flatnonzero(program.support)
    compiled = sparse.csr_array(data["A"])[:count, : len(entries)]
    compiled.eliminate_zeros()
    matrix = sparse.csr_array((compiled.data, entries[compiled.indices], compiled.indptr), (count, width))
    return LinearRows(matrix, data["b"][:count], equal)
