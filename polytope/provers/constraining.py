"""The checked bound of a program with a user's linear constraints, by Lagrangian relaxation.

With the constraints' optimal multipliers priced into θ, the plain relaxation has the constrained optimum.
So the relaxation's own prover does the rest.
"""

import math
from dataclasses import replace

import cvxpy as cp
import numpy as np

from messagepassing import Budget, Layout, OverBudget
from messagepassing.arrays import Floats, flattened, owners_of
from messagepassing.tables import spreads
from messagepassing.threads import one_blas_thread
from polytope.programs import ProgramSolution, Termination
from polytope.programs.extensions import Extension, LinearRows, NotProvable
from polytope.proof.certificate import Certificate
from polytope.proof.checking import certify
from polytope.proof.derivation import Bound, Problem, Rejected
from polytope.proof.questions import Verdict
from polytope.proof.rules.constraints import LinearConstraints, price_constraints
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import fix
from polytope.proof.rules.splits import meet
from polytope.proof.verdict import conclude, pose
from polytope.provers.relaxing import TASKS, _solved
from polytope.provers.solving import ask

LEAST_VIOLATION = 1e-9  # below this, a solver cannot tell constraints that fail from ones that just hold


def prove_extension(extension: Extension, solution: ProgramSolution) -> tuple[Verdict, Certificate]:
    source = extension.source
    budget = Budget(memory=extension.memory).within(extension.seconds)
    question = ask(source.model, TASKS[source.relaxation], source.evidence)
    try:
        if len(extension.rows.limits):
            question = replace(question, terms=(_term(source.program.regions.layout, extension.rows),))
        root = pose(source.model, question, Budget(memory=budget.memory))
        with one_blas_thread:
            bound = meet(root, *_bounds(root, extension, solution, budget))
    except (Rejected, OverBudget) as error:
        raise NotProvable(f"the checker cannot take the constraints: {error}") from None
    verdict = conclude(source.model, question, bound.interval)
    return verdict, certify(source.model, verdict, bound)


def _term(regions: Layout, rows: LinearRows) -> LinearConstraints:
    """The belief in an entry becomes the event that x selects that entry."""
    entries = rows.matrix.indices
    holders = regions.entry_factors[entries]
    slots, summands = regions.slots_of(holders), owners_of(regions.arities[holders])
    variables = regions.scope_variables[slots]
    places = (entries - regions.table_offsets[holders])[summands]
    states = places // regions.strides[slots] % regions.cardinalities[variables]
    order = np.lexsort((variables, summands))
    return LinearConstraints(
        limits=rows.limits,
        equal=rows.equal,
        lengths=np.diff(rows.matrix.indptr),
        coefficients=rows.matrix.data,
        arities=regions.arities[holders],
        variables=variables[order],
        states=states[order],
    )


def _bounds(root: Problem, extension: Extension, solution: ProgramSolution, budget: Budget) -> list[Bound]:
    priced = root
    if root.terms:
        priced = price_constraints(root, _multipliers(root, extension, solution, budget))
    bounds = [factorwise(priced)]
    try:
        relaxed = _solved(extension.source.relaxation, priced, "", budget)[1]
    except OverBudget:
        relaxed = None
    if relaxed is not None:
        bounds.append(relaxed)
    if solution.beliefs is not None and root.maximised.all():
        beliefs = extension.source.program.regions.factor_beliefs(solution.beliefs)
        likeliest = root.layout.best_states(beliefs[: root.layout.state_count])
        bounds.append(factorwise(fix(root, likeliest)))
    return bounds


def _multipliers(root: Problem, extension: Extension, solution: ProgramSolution, budget: Budget) -> Floats:
    equal = extension.rows.equal
    multipliers = np.zeros(len(equal))
    if solution.status is Termination.INFEASIBLE:
        multipliers = _refuting(root, extension, budget.fraction(1 / 2))
    elif solution.duals:
        multipliers = flattened(np.ravel(solution.duals[name]) for name in extension.names)
    return np.where(equal, multipliers, np.maximum(multipliers, 0))


def _refuting(root: Problem, extension: Extension, budget: Budget) -> Floats:
    """Farkas's multipliers, those of the least violation, scaled until they outweigh all of θ and H."""
    program, (matrix, limits, equal) = extension.source.program, extension.rows
    violation = cp.Variable(nonneg=True)
    excess = matrix @ program.beliefs - limits
    elastic = replace(program, costs=np.zeros_like(program.costs), other_terms=-violation, source=None)
    least = elastic.subject_to(above=excess <= violation, below=cp.multiply(equal, -excess) <= violation)
    solution = least.solve(budget)
    if not solution.duals or solution.value is None or -solution.value < LEAST_VIOLATION:
        return np.zeros(len(limits))
    most_entropy = math.fsum(np.log(root.layout.cardinalities) + 1)  # the log-determinant's is below this too
    reach = spreads(root.layout, root.graph.theta).sum() + most_entropy + 1
    return (solution.duals["above"] - equal * solution.duals["below"]) * 2 * reach / -solution.value
