"""Every method and every task on every model of the zoo, through the plugin, as a user would test theirs."""

import math

import numpy as np
import pytest

import polytope
from messagepassing.methods import METHODS, NEED_A_QUERY
from polytope import testing
from polytope.testing.zoo import traits_of
from tests import reference

EXACT_ON_TREES = {
    "bp",
    "trw",
    "gbp",
    "double-loop",
    "max-product",
    "mplp",
    "mplp-cycle",
    "trws",
    "primal-dual",
}
SAMPLERS = {name for name, home in METHODS.items() if home.startswith("sampling")}
NEEDS = {
    "auxiliary": {"pairwise", "no_zeros"},
    "swendsen-wang": {"pairwise", "no_zeros", "binary"},
}


@pytest.fixture(params=["free", "observed"])
def evidence(request, polytope_evidence):
    return polytope_evidence if request.param == "observed" else {}


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("task", ["map", "pr", "mar", "mmap"])
def test_solve(polytope_model, polytope_query, evidence, task):
    model, query = polytope_model, polytope_query if task == "mmap" else None
    result = polytope.solve(model, task, evidence=evidence, query=query)
    maximised = range(len(model.cardinalities)) if task == "map" else query or ()
    truth = reference.value(model, maximised, evidence)
    assert result.status == polytope.check(model, result.certificate).status == "solved"
    assert result.lower - 1e-9 <= truth <= result.upper + 1e-9
    if maximised:
        chosen = {variable: result.assignment[variable] for variable in maximised}
        assert reference.value(model, (), evidence | chosen) == pytest.approx(truth, abs=2e-6)
    if task == "mar":
        for estimate, exact in zip(
            result.marginals.estimate, reference.marginals(model, evidence), strict=True
        ):
            np.testing.assert_allclose(estimate, exact, atol=1e-6)


def test_exact(polytope_model, polytope_evidence, polytope_query):
    model, evidence = polytope_model, polytope_evidence
    result = polytope.infer(model, "exact", evidence=evidence)
    testing.assert_log_z(model, result.log_z, evidence=evidence)
    testing.assert_marginals(model, result.marginals, evidence=evidence)
    mixed = polytope.infer(model, "exact", evidence=evidence, query=polytope_query)
    testing.assert_marginal_map(model, mixed.assignment, evidence=evidence)


@pytest.mark.parametrize("evidence", ["free", "observed"][: len(reference.cases(1, 2))], indirect=True)
@pytest.mark.parametrize("method", METHODS)
def test_infer(polytope_model, polytope_query, evidence, method):
    """What each method promises of its estimates, and that none is NaN or breaks the evidence."""
    model, query = polytope_model, polytope_query if method in NEED_A_QUERY else None
    if not traits_of(model).issuperset(NEEDS.get(method, ())):
        pytest.skip(f"{method} is not for such models")
    iterations = 8 if method in SAMPLERS else None
    result = polytope.infer(model, method, evidence=evidence, query=query, iterations=iterations)
    is_exact = method == "exact" or (method in EXACT_ON_TREES and "trees" in traits_of(model))
    maximised = query or range(len(model.cardinalities))
    log_z, best = reference.value(model, (), evidence), reference.value(model, maximised, evidence)
    assert not any(
        value is not None and math.isnan(value) for value in (result.log_z, result.value, result.dual)
    )
    for variable, table in enumerate(result.marginals or ()):
        assert table.min() >= 0
        assert table[evidence.get(variable, slice(None))].sum() == pytest.approx(1)
    if result.assignment is not None:
        chosen = {variable: result.assignment[variable] for variable in maximised}
        assert all(chosen.get(variable, state) == state for variable, state in evidence.items())
        worth = reference.value(model, (), evidence | chosen)
        assert worth > -math.inf
        assert result.value is None or method in SAMPLERS or result.value == pytest.approx(worth, abs=1e-6)
        assert not is_exact or worth == pytest.approx(best, abs=1e-6)
    if result.dual is not None:
        assert result.dual >= best - 1e-6
    if is_exact and result.log_z is not None:
        assert result.log_z == pytest.approx(log_z, abs=1e-6)
        np.testing.assert_allclose(
            np.concatenate(result.marginals), np.concatenate(reference.marginals(model, evidence)), atol=1e-6
        )
    if method == "mean-field":
        assert -math.inf < result.log_z <= log_z + 1e-6
    if method == "trw":
        assert result.log_z >= log_z - 1e-6
