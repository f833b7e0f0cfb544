"""The local relaxation, by the adaptive decoding LP where every coupling is a parity check."""

from collections.abc import Iterator

import numpy as np

from messagepassing import Budget
from messagepassing.arrays import Floats, Ints
from messagepassing.codes.checks import Code
from messagepassing.codes.inequalities import VIOLATION
from messagepassing.regions import bethe
from messagepassing.restriction import states_allowed
from polytope.programs import ProgramSolution, Termination
from polytope.programs.feldman import DecodingProgram
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.feasibility import Polytope
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.optima import optimum_from_dual
from polytope.proof.rules.reductions import fix
from polytope.proof.rules.shifts import shift
from polytope.proof.verdict import tolerance
from polytope.provers import tuning
from polytope.provers.relaxations.linear import linear, maximise
from polytope.provers.relaxations.outcomes import Request, SolvedProgram
from polytope.provers.relaxations.rounding import point_bound


def local(request: Request, root: Problem, budget: Budget) -> SolvedProgram:
    code = Code.of(root.graph) if len(root.graph.arcs[0]) else None
    if code and (solved := _decoded(root, code, budget)):
        return solved
    return linear(request, root, budget)


def _decoded(root: Problem, code: Code, budget: Budget) -> SolvedProgram | None:
    """None if the whole checks have no optimum, or it is not that of their links."""
    program = DecodingProgram(code)
    if not program.solve(budget.fraction(tuning.DECODING_SHARE)):
        return None
    word = np.rint(program.point).astype(np.int64)
    states = code.completed(np.where(np.abs(program.point - word) <= VIOLATION, word, -1))
    if states is None:
        return None
    bound = _dual_bound(root, code.messages(program.rewards()))
    solution = _maximised_on_face(root, states, budget.fraction(tuning.RELAX_SOLVING_SHARE))
    if solution.finished and bound.upper > (solution.value or 0.0) + tolerance(bound.upper, None):
        return None

    def prove(budget: Budget) -> Iterator[Bound]:
        yield optimum_from_dual(root, bound)
        if (states >= 0).all():
            yield factorwise(fix(root, states))
        elif solution.beliefs is not None:
            yield from point_bound(root, Polytope.local(root), solution.beliefs, solution.cycles, budget)

    return SolvedProgram(solution, bound, bethe(root.graph), prove)


def _dual_bound(root: Problem, rewards: Floats) -> Bound:
    """Most checks have no multiplier, so only the other arcs are shifted."""
    (parents, children), used = root.graph.arcs, rewards != 0
    messages = np.column_stack([np.zeros(len(rewards)), rewards])[used].ravel()
    return factorwise(shift(root, parents[used], children[used], messages))


def _maximised_on_face(root: Problem, states: Ints, budget: Budget) -> ProgramSolution:
    """The local program with the variables held in their states, apart from those at −1."""
    graph, beliefs = root.graph, np.zeros(root.layout.entry_count)
    if (states >= 0).all():
        beliefs[root.layout.selected_entries(states)] = 1
        return ProgramSolution(Termination.OPTIMAL, graph.score(states), beliefs)
    face, way_back = graph.restricted(states_allowed(root.layout, states), drop_fixed=True)
    solution = maximise(bethe(face), False, budget)
    if solution.beliefs is None:
        return solution
    beliefs[way_back.sources] = np.append(solution.beliefs, 1.0)[way_back.targets]
    return ProgramSolution(solution.status, solution.value, beliefs)
