"""`sdp`, `sdp-cycle` and `log-det`, against conic programs written from their definitions alone."""

import itertools
import math
import warnings

import cvxpy as cp
import numpy as np
import pytest

import polytope
from messagepassing import InputError, Model, generators
from polytope import programs
from polytope.provers import tuning
from tests import reference
from tests.proving import rechecked

NAMES = ["sdp", "sdp-cycle", "log-det"]
PENTAGON = Model.from_tables([2] * 5, [([(v, (v + 1) % 5) for v in range(5)], 1 - np.eye(2))], log=True)


def small_model(seed):
    """Frustrated pairs, or wider factors; with two or three states, and with zeros in every other one."""
    rng = np.random.default_rng(seed)
    counts = rng.integers(2, 3 + (seed % 5 < 2), rng.integers(3, 6))
    scopes = [pair for pair in itertools.combinations(range(len(counts)), 2) if rng.random() < 0.8]
    scopes += [(v,) for v in range(len(counts))] + [rng.permutation(len(counts))[:3]] * (seed % 7 < 2)
    tables = []
    for scope in scopes:
        shape = counts[list(scope)]
        table = rng.normal(size=shape) * (0.2 if len(scope) == 1 else 1)
        if len(scope) == 2:
            table = 0.3 * table - rng.normal(1) * np.eye(*shape)
        tables.append((scope, np.where(rng.random(shape) < 0.12 * (seed % 2), -np.inf, table)))
    return Model.from_tables(counts, tables, log=True)


def conic_value(model, name):
    """Here the matrix leaves out each last state, and the cycle inequalities are those of all triangles."""
    counts = model.cardinalities.tolist()
    size = sum(counts) - len(counts) + 1
    matrix, unit = cp.Variable((size, size), PSD=True), np.eye(size)
    moments, beliefs = cp.vec(matrix, order="C"), cp.Variable(len(model.log_entries), nonneg=True)
    forms, start = [], 1  # for each variable, a row for the indicator of each state
    for count in counts:
        rows = unit[start : start + count - 1]
        forms.append(np.vstack([rows, unit[0] - rows.sum(axis=0)]))
        start += count - 1

    # Each moment within a factor is a sum of its beliefs. Every variable has a factor of its own.
    products, sums, linked, start = [], [], set(), 0
    for scope, table in model.factors:
        states = dict(zip(scope, np.indices(table.shape).reshape(len(scope), -1), strict=True))
        for u, v in itertools.combinations_with_replacement(sorted(scope), 2):
            linked.add((u, v))
            for a, b in np.ndindex(counts[u], counts[v]):
                if u < v or (len(scope) == 1 and a <= b):
                    products.append(np.kron(forms[u][a], forms[v][b]))
                    sums.append(np.zeros(beliefs.size))
                    sums[-1][start : start + table.size] = (states[u] == a) & (states[v] == b)
        start += table.size
    objective = np.nan_to_num(model.log_entries, neginf=0) @ beliefs
    constraints = [matrix[0, 0] == 1, np.array(products) @ moments == np.array(sums) @ beliefs]
    constraints.append(np.isinf(model.log_entries).astype(float) @ beliefs == 0)
    if name == "sdp-cycle":
        nodes = [(v, row) for v, form in enumerate(forms) for row in form[: 1 if len(form) == 2 else 3]]
        places = {pair: place for place, pair in enumerate(itertools.combinations(range(len(nodes)), 2))}
        cut, links, squares = cp.Variable(len(places)), [], []
        for (i, j), place in places.items():
            (u, first), (v, second) = nodes[i], nodes[j]
            if u < v and (u, v) in linked:
                links.append(place)
                squares.append(np.kron(first - second, first - second))
        if links:
            constraints.append(cut[np.array(links)] == np.array(squares) @ moments)
        triples = itertools.combinations(range(len(nodes)), 3)
        sides = np.array([[places[pair] for pair in itertools.combinations(each, 2)] for each in triples])
        a, b, c = (cut[side] for side in sides.T)
        constraints += [a <= b + c, b <= a + c, c <= a + b, a + b + c <= 2]
    if name == "log-det":
        numbers = np.array([unit[0], *(np.arange(len(form)) @ form for form in forms)])
        objective += cp.log_det(numbers @ matrix @ numbers.T + np.diag([0] + [1 / 12] * len(counts))) / 2
        objective += len(counts) / 2 * math.log(2 * math.pi * math.e)
    problem = cp.Problem(cp.Maximize(objective), constraints)
    tolerance = 1e-11 if name == "log-det" else 1e-9  # beside zeros, its value errs by 300 times this
    for solver, options in (
        (cp.CLARABEL, dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), tolerance)),
        (cp.SCS, {"eps": tolerance, "max_iters": 3000}),
    ):
        with warnings.catch_warnings(action="ignore"):
            try:
                problem.solve(solver, **options)
            except cp.SolverError:
                continue
        if problem.status in ("optimal", "infeasible"):
            return problem.solution.opt_val
    pytest.skip("neither conic solver reaches its tolerance")


def assert_holds(model, name, width):
    result, expected = polytope.relax(model, name), conic_value(model, name)
    verdict = rechecked(model, result.certificate)
    assert (verdict.optimum, verdict.upper) == (result.optimum, result.upper)
    lower, upper = result.optimum
    exact = reference.value(model, () if name == "log-det" else range(len(model.cardinalities)))
    assert exact <= result.upper + 1e-12
    if expected == -math.inf:
        assert (result.status, lower, upper) == ("infeasible", -math.inf, -math.inf)
        return
    scale = 1 + abs(expected)
    assert lower - 1e-7 * scale <= expected <= upper + 1e-7 * scale
    assert upper - lower <= width * scale


@pytest.mark.parametrize("seed", reference.cases(18, 2100))
def test_the_optimum_holds_the_conic_value(seed):
    assert_holds(small_model(seed), NAMES[seed % 3], width=1e-4 if seed % 2 else 1e-6)


@pytest.mark.parametrize("seed", reference.cases(6, 150))
def test_admm_solves_the_same_programs(seed, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_CONIC_ORDER", 0)
    assert_holds(small_model(seed), NAMES[seed % 3], width=1e-4)


def test_the_pentagon_has_the_bound_of_goemans_and_williamson():
    lower, upper = polytope.relax(PENTAGON, "sdp").optimum
    assert lower <= 2.5 * (1 + math.cos(math.pi / 5)) <= upper < lower + 1e-7
    assert polytope.relax(PENTAGON, "sdp-cycle").optimum == pytest.approx((4, 4))


def test_free_spins_have_the_bound_of_wainwright_and_jordan():
    """In their terms, ½ ln det(I + I/3) + n/2 · ln(πe/2)."""
    model = Model.from_tables([2] * 4, [((0,), [1, 1])])
    lower, upper = polytope.relax(model, "log-det", evidence={3: 1}).optimum
    assert lower <= 1.5 * math.log(4 / 3 * math.pi * math.e / 2) <= upper < lower + 1e-7


@pytest.mark.parametrize("conic_order", [0, 20])
def test_zeros_that_only_the_matrix_refutes(conic_order, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_CONIC_ORDER", conic_order)
    odd = Model.from_tables([2] * 3, [([(0, 1), (1, 2), (0, 2)], 1 - np.eye(2))])
    assert polytope.relax(odd, "local").status == "optimal"
    result = polytope.relax(odd, "sdp")
    assert (result.status, result.upper, result.optimum) == ("infeasible", -math.inf, (-math.inf, -math.inf))


@pytest.mark.parametrize("penalty", [-math.inf, -1e30])
def test_a_fractional_optimum_with_a_singular_matrix(penalty):
    """Variable 5 copies variable 0, so no feasible matrix is positive definite."""
    copy = ((0, 5), [[0, penalty], [penalty, 0]])
    model = Model.from_tables([2] * 6, [*PENTAGON.factors, copy], log=True)
    lower, upper = polytope.relax(model, "sdp").optimum
    assert lower <= 2.5 * (1 + math.cos(math.pi / 5)) <= upper < lower + 1e-4


@pytest.mark.parametrize("seed", reference.cases(9, 300))
def test_odd_models_get_true_bounds(seed):
    model, name = reference.random_model(seed), NAMES[seed % 3]
    result = polytope.relax(model, name, time_limit=5)
    maximised = () if name == "log-det" else range(len(model.cardinalities))
    assert reference.encloses(-math.inf, result.upper, reference.exact_weight(model, maximised))
    assert polytope.check(model, result.certificate).optimum == result.optimum


def test_a_run_that_is_cut_short_still_has_a_true_bound():
    model = generators.complete(16, states=3, tables="random", seed=0)
    result = polytope.relax(model, "sdp-cycle", time_limit=1e-9)
    assert result.status == "unfinished"
    assert result.upper >= polytope.infer(model, "trws").value > 0
    assert polytope.check(model, result.certificate).upper == result.upper
    with pytest.raises(InputError, match="too large"):
        polytope.relax(model, "sdp", memory="100kB")


def test_the_program_is_an_ordinary_cvxpy_problem():
    program = programs.sdp_program(PENTAGON, cycles=True)
    assert program.problem.solve(cp.CLARABEL) == pytest.approx(4)
    assert np.linalg.eigvalsh(program.solve().moments).min() > -1e-8
