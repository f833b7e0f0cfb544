"""The checked bound of a program with a user's linear constraints, by Lagrangian relaxation.

With the constraints' duals priced into θ, the program's other duals prove its optimum as they would without.
"""

import math
from contextlib import suppress
from dataclasses import replace

import cvxpy as cp
import numpy as np

from messagepassing import Budget, Layout, OverBudget
from messagepassing.arrays import Floats, flattened, owners_of
from messagepassing.cubes import states_at
from messagepassing.moments.indices import MomentIndices
from messagepassing.tables import spreads
from messagepassing.threads import one_blas_thread
from polytope.programs.bounds import bound_by_descent, bound_from_duals, bound_from_moments, moment_duals
from polytope.programs.extensions import Extension, LinearRows, NotProvable
from polytope.programs.solutions import Named, ProgramSolution, Termination
from polytope.proof.certificate import Certificate
from polytope.proof.checking import certify
from polytope.proof.derivation import Bound, Problem, Rejected
from polytope.proof.questions import Question, Verdict
from polytope.proof.rules.constraints import LinearConstraints, price_constraints
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import fix
from polytope.proof.rules.splits import meet
from polytope.proof.verdict import conclude, pose

OF_LOG_Z = ("trw", "trw-cycle", "log-det")
LEAST_VIOLATION = 1e-9  # below this, a solver cannot tell constraints that fail from ones that just hold


def prove_extension(extension: Extension, solution: ProgramSolution) -> tuple[Verdict, Certificate]:
    source, untimed = extension.source, Budget(memory=extension.memory)
    task = "pr" if source.relaxation in OF_LOG_Z else "map"
    question = Question(task, tuple(sorted(source.evidence.items())))
    try:
        if len(extension.rows.limits):
            term = _term(source.program.regions.layout, extension.rows)
            if np.any(term.variables >= len(source.model.cardinalities)):
                raise NotProvable("a constraint is on a region with a structured factor's helper variable")
            question = question.with_terms(term)
        root = pose(source.model, question, untimed)
        with one_blas_thread:
            bound = meet(root, *_bounds(root, extension, solution, untimed.within(extension.seconds)))
    except (Rejected, OverBudget) as error:
        raise NotProvable(f"the checker refuses it: {error}") from None
    verdict = conclude(source.model, question, bound.interval)
    return verdict, certify(source.model, verdict, bound)


def _term(regions: Layout, rows: LinearRows) -> LinearConstraints:
    """The belief in an entry becomes the event that x selects that entry."""
    flat_states, arities = states_at(regions, rows.matrix.indices)
    flat_states = flat_states[np.lexsort((flat_states, owners_of(arities)))]  # ascending in each event
    variables = regions.state_variables[flat_states]
    return LinearConstraints(
        limits=rows.limits,
        equal=rows.equal,
        lengths=np.diff(rows.matrix.indptr),
        coefficients=rows.matrix.data,
        arities=arities,
        variables=variables,
        states=flat_states - regions.state_offsets[variables],
    )


def _bounds(root: Problem, extension: Extension, solution: ProgramSolution, budget: Budget) -> list[Bound]:
    regions, relaxation = extension.source.program.regions, extension.source.relaxation
    bounds = [factorwise(root)]
    if solution.beliefs is not None and root.maximised.all():
        marginals = regions.factor_beliefs(solution.beliefs)[: root.layout.state_count]
        bounds.append(factorwise(fix(root, root.layout.best_states(marginals))))

    infeasible = solution.status is Termination.INFEASIBLE
    if infeasible:
        solution = _farkas(root, extension, budget)  # whose program has no entropy
    if not solution.duals:
        return bounds
    if infeasible:
        prices = solution.duals["above"] - extension.rows.equal * solution.duals["below"]
    else:
        prices = flattened(np.ravel(solution.duals[name]) for name in extension.names)
    priced = root
    if len(prices):
        priced = price_constraints(root, np.where(extension.rows.equal, prices, prices.clip(0)))

    with suppress(OverBudget):
        if relaxation in ("trw", "trw-cycle") and not infeasible:
            bounds.append(bound_by_descent(priced, solution.cuts, budget))
        elif solution.moments is None:
            bounds.append(bound_from_duals(priced, regions, solution.duals["consistency"], solution.cuts))
        else:
            log_det = relaxation == "log-det" and not infeasible
            duals = moment_duals(MomentIndices(root.layout), solution, log_det)
            bounds.append(bound_from_moments(priced, regions, duals))
    return bounds


def _farkas(root: Problem, extension: Extension, budget: Budget) -> ProgramSolution:
    """The duals of the least violation of the constraints, scaled until they outweigh all of θ and H."""
    program, (matrix, limits, equal) = extension.source.program, extension.rows
    if not len(limits):
        return ProgramSolution(Termination.INFEASIBLE)
    violation = cp.Variable(nonneg=True)
    excess = matrix @ program.beliefs - limits
    elastic = replace(program, costs=np.zeros_like(program.costs), other_terms=-violation, source=None)
    least = elastic.subject_to(above=excess <= violation, below=cp.multiply(equal, -excess) <= violation)
    solution = least.solve(budget)
    if not solution.duals or solution.value is None or -solution.value < LEAST_VIOLATION:
        return ProgramSolution(Termination.INFEASIBLE)
    most_entropy = math.fsum(np.log(root.layout.cardinalities))
    scale = 2 * (spreads(root.layout, root.graph.theta).sum() + most_entropy + 1) / -solution.value
    duals: Named[Floats] = Named((scale * dual for dual in solution.duals), solution.duals.by_name)
    return replace(solution, duals=duals, cuts=solution.cuts.priced(scale * solution.multipliers))
