import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import find, given, settings, strategies as st

from messagepassing import Model, infer
from polytope import crosscheck, testing
from polytope.testing import ZOO
from polytope.testing.zoo import traits_of
from tests import reference

SUITE = """
import pytest
from polytope.testing import assert_map

@pytest.mark.polytope_trees
@pytest.mark.polytope_binary
@pytest.mark.polytope_no_zeros
@pytest.mark.polytope_moderate
@pytest.mark.polytope_except("asymmetric-chain", "repeated-factor")
def test_filtered(polytope_model, polytope_evidence, polytope_query):
    assert not set(polytope_evidence) & set(polytope_query)

@pytest.mark.polytope_only("tied-optima")
def test_wrong(polytope_model):
    assert_map(polytope_model, [0])
"""


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options).stdout


def test_it_is_active_on_install_and_markers_filter_the_zoo(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYTOPE_FAILURES", str(tmp_path / "saved"))
    (tmp_path / "test_theirs.py").write_text(SUITE)
    output = python("-m", "pytest", "-rA", "--strict-markers", cwd=tmp_path)
    assert [line for line in output.splitlines() if line.startswith("PASSED")] == [
        "PASSED test_theirs.py::test_filtered[tied-optima]"
    ]
    assert "tied-optima catches: ties broken" in output
    assert f"saved as {next((tmp_path / 'saved').iterdir())}" in output


def test_loading_it_imports_nothing_heavy():
    modules = python("-c", "import sys, polytope.testing.plugin; print(*sys.modules)").split()
    assert "polytope.testing.plugin" in modules
    assert not {"numpy", "numba", "scipy", "hypothesis"} & set(modules)


def test_specimens_are_small_and_feasible(polytope_model, polytope_evidence, polytope_query):
    assert math.prod(polytope_model.cardinalities) <= 2**10
    assert reference.value(polytope_model, (), polytope_evidence) > -math.inf
    assert polytope_query
    assert not set(polytope_query) & set(polytope_evidence)


def best(model):
    joint = reference.joint(model)
    return np.unravel_index(joint.argmax(), joint.shape)


@pytest.mark.polytope_only("modes-are-not-map", "tied-optima")
def test_modes_miss_the_optimum(polytope_model):
    modes = tuple(table.round(9).argmax() for table in reference.marginals(polytope_model))
    assert reference.joint(polytope_model)[modes] < reference.joint(polytope_model).max() - 0.1


@pytest.mark.parametrize(
    ("name", "faulty"),
    [
        ("repeated-factor", lambda factors: factors[:2]),
        ("shared-scope", lambda factors: factors[:1]),
        ("shared-scope", lambda factors: factors[1:]),
    ],
)
def test_dropping_a_factor_moves_the_optimum(name, faulty):
    model = ZOO[name].model
    assert best(model.from_tables(model.cardinalities, faulty(model.factors), log=True)) != best(model)


def test_traits():
    def lacking(trait):
        return {name for name, specimen in ZOO.items() if trait not in traits_of(specimen.model)}

    assert {"shared-scope", "frustrated-triangle"} <= lacking("trees")
    assert not {"parity-check", "repeated-factor", "islands"} & lacking("trees")
    assert lacking("pairwise") == {"rotated-triple", "parity-check"}
    assert lacking("connected") == {"islands", "constants-and-one-state"}


@settings(derandomize=True, deadline=None, max_examples=40)
@given(testing.models(min_states=1, min_arity=0, extreme=True, trees=True), st.data())
def test_strategies_keep_their_promises(model, data):
    assert "trees" in traits_of(model)
    assert reference.value(model, (), data.draw(testing.evidence_for(model))) > -math.inf


@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.data())
def test_indices_are_never_read_as_labels(data):
    names = {"variable_names": ["1", "0"], "state_names": [["1", "2", "0"]] * 2}
    model = Model.from_tables([3, 3], [((0, 1), [[1, 2, 0], [0, 0, 5], [3, 0, 0]])], **names)
    evidence = data.draw(testing.evidence_for(model))
    query = data.draw(testing.queries_for(model))
    marginals = reference.marginals(model, evidence)
    assert np.allclose(infer(model, "exact", evidence=evidence).marginals, marginals)
    testing.assert_fixed_point(model, marginals, evidence=evidence)
    testing.assert_realisable(model, marginals, evidence=evidence)
    result = crosscheck(model, evidence=evidence, query=query, only="enumeration")
    assert (result.passed, dict(result.evidence), result.query) == (True, evidence, query)


def test_a_label_is_resolved_once():
    model = Model.from_tables([3], [((0,), [1, 2, 3])], variable_names=["Stars"], state_names=["123"])
    assert crosscheck(model, evidence={"Stars": "2"}, only="enumeration").evidence == ((0, 1),)
    assert testing.assert_fixed_point(model, [[0, 1, 0]], evidence={"Stars": "2"}).evidence == ((0, 1),)
    assert testing.assert_realisable(model, [[0, 1, 0]], evidence={"Stars": "2"}).evidence == ((0, 1),)
    testing.assert_kernel(model, lambda state, choose: (1,), evidence={"Stars": "2"})


def test_a_fault_shrinks_to_a_minimal_model():
    def is_lopsided(model):
        return any(table.ndim == 2 and table[0, 1] != table[1, 0] for _, table in model.factors)

    model = find(
        testing.models(max_states=2, max_arity=2),
        is_lopsided,
        settings=settings(derandomize=True, deadline=None, database=None),
    )
    assert (model.cardinalities.tolist(), sorted(model.entries)) == ([2, 2], [1, 1, 1, 2])
