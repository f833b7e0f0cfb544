"""ln Z of dense pairwise models. Binary ones get counts or parabolas, and others the log-determinant."""

import math
from contextlib import suppress

import numpy as np

from messagepassing import Budget, OverBudget
from messagepassing.arrays import Floats, Ints
from messagepassing.maxproduct import anneal
from messagepassing.moments.indices import MomentIndices
from messagepassing.moments.points import paired_regions
from polytope.proof.derivation import Problem, Rejected
from polytope.proof.rules.alike import count_alike
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.parabolas import (
    LEAST_TANGENT,
    below,
    parabolas_above,
    parabolas_below,
    summed_in_turn,
)
from polytope.proof.rules.reductions import fix
from polytope.proof.spins import SpinForm, spin_form, suits_spins
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.partition.exact import exact_sum

PARABOLAS = "a parabola for each spin"


def _is_dense(problem: Problem) -> bool:
    count = problem.layout.variable_count
    return problem.layout.factor_count - count >= tuning.LEAST_DENSITY * count


def _has_dense_spins(problem: Problem) -> bool:
    return _is_dense(problem) and problem.layout.variable_count <= tuning.MOST_SPINS and suits_spins(problem)


def bound_dense(ledger: Ledger, problem: Problem, turn: Budget) -> None:
    """Bounds from one matrix of all the couplings, if the problem suits any."""
    if ledger.closed:
        return
    problem = problem.under(ledger.budget)  # a search that uses up the turn must still be checked
    if _has_dense_spins(problem):
        _bound_by_parabolas(ledger, problem, turn)
    elif _is_dense(problem) and problem.graph.is_pairwise and not problem.graph.has_zeros:
        _bound_by_log_det(ledger, problem, turn)


def _bound_by_log_det(ledger: Ledger, problem: Problem, turn: Budget) -> None:
    """Its own gap is about the most entropy that the variables can have, so it wins only over wider ones."""
    layout = problem.layout
    is_wide = ledger.width > tuning.LOG_DET_GAP * np.log(layout.cardinalities).sum()
    if not is_wide or layout.state_count > tuning.MOST_LOG_DET_STATES:
        return
    from polytope.provers.relaxations.semidefinite import by_admm  # it loads much of SciPy

    with suppress(OverBudget):
        indices = MomentIndices(layout)
        _, bound = by_admm("log-det", problem, paired_regions(problem.graph, indices), indices, turn)
        ledger.offer(bound, "the log-determinant relaxation")


def sum_counts(ledger: Ledger, problem: Problem, turn: Budget) -> None:
    """Sum over how many of each group of interchangeable variables are 1."""
    if not _has_dense_spins(problem):
        return
    with suppress(OverBudget):
        problem = problem.under(turn)
        groups = alike_groups(spin_form(problem))
        if groups.max() < tuning.MOST_GROUP_SHARE * len(groups):
            counted = count_alike(problem, groups)
            if bound := exact_sum(counted, marginals=ledger.wants_marginals):
                ledger.offer(bound, "a sum over counts of like variables")


def alike_groups(form: SpinForm) -> Ints:
    """Swapping i and j changes nothing if their rows agree outside those two columns.

    Then the rows' products y with a random vector r have y_i − y_j = J_ij·(r_j − r_i).
    """
    probe = np.random.default_rng(0).uniform(1, 2, len(form.fields))
    products = form.couplings @ probe + form.fields
    mismatch = products[:, None] - products - form.couplings * (probe - probe[:, None])
    sizes = np.abs(form.couplings).sum(axis=1) + np.abs(form.fields)
    is_alike = np.abs(mismatch) <= tuning.ALIKE_TOLERANCE * sizes[:, None]
    return np.unique(is_alike.argmax(axis=1), return_inverse=True)[1]


def _bound_by_parabolas(ledger: Ledger, problem: Problem, turn: Budget) -> None:
    """Both sides of ln Z. The spins with the weakest couplings go first, since a parabola fits them best."""
    with suppress(OverBudget, Rejected):  # couplings may be so strong that the fields overflow
        form = spin_form(problem.under(turn))
        order = np.argsort((form.couplings**2).sum(axis=1), kind="stable")
        form = form._replace(couplings=form.couplings[np.ix_(order, order)], fields=form.fields[order])
        _from_below(ledger, problem, form, order, turn.fraction(tuning.PARABOLAS_BELOW_SHARE))
        _from_above(ledger, problem, form, order, turn)


def _from_above(ledger: Ledger, problem: Problem, form: SpinForm, order: Ints, turn: Budget) -> None:
    """Newton's method under an ever lower barrier, with a check each time that it settles."""
    from messagepassing.sumproduct.jaakkola_jordan import JaakkolaJordan  # it loads SciPy's LAPACK

    search = JaakkolaJordan(form.couplings, form.fields)
    for barrier in tuning.SPIN_BARRIERS:
        settled = tuning.SPIN_SETTLED * barrier * len(order)
        while not turn.spent and search.descend(barrier, turn) > settled:
            pass
        ledger.offer(parabolas_above(problem, order, np.maximum(search.tangents, LEAST_TANGENT)), PARABOLAS)
        if turn.spent:
            return


def _from_below(ledger: Ledger, problem: Problem, form: SpinForm, order: Ints, turn: Budget) -> None:
    """From a likely assignment, move each tangent to the mean of its field until the bound stalls."""
    guess = problem.layout.best_states(problem.graph.unary)
    likely = anneal(problem.graph, guess, tuning.SPIN_START_SWEEPS, turn.fraction(1 / 4))
    ledger.offer(factorwise(fix(problem, likely)), "one assignment")
    tangents = form.couplings @ (2.0 * likely[order] - 1) + form.fields
    best, best_tangents = -math.inf, tangents
    while not turn.spent:
        summed = summed_in_turn(problem, order, tangents, below)
        value = math.fsum(summed.terms)
        has_stalled = value <= best + tuning.SPIN_LEAST_GAIN * len(order)
        if value > best:
            best, best_tangents = value, tangents
        if has_stalled:
            break
        tangents = _mean_fields(summed.rows)
    ledger.offer(parabolas_below(problem, order, best_tangents), PARABOLAS)


def _mean_fields(rows: Floats) -> Floats:
    fields, means = np.zeros(len(rows)), np.ones(len(rows) + 1)
    for k in reversed(range(len(rows))):
        fields[k] = rows[k] @ means
        means[k] = math.tanh(fields[k])
    return fields
