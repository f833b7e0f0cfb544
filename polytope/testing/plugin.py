"""The pytest plugin. It loads with every pytest run, so it imports the zoo only for tests that use it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from messagepassing.model import Model
    from polytope.testing.zoo import Specimen

TRAITS = {  # each is a marker, and one of `zoo.traits_of`
    "trees": "whose factor graph has no cycle",
    "pairwise": "whose factors have at most two variables",
    "binary": "whose variables all have two states",
    "no_zeros": "with no zero weight",
    "moderate": "whose non-zero weights lie between 1e-6 and 1e6",
    "connected": "that are connected, with no constant factor and no one-state variable",
}


def pytest_configure(config: pytest.Config) -> None:
    for trait, meaning in TRAITS.items():
        config.addinivalue_line("markers", f"polytope_{trait}: only the zoo's models {meaning}.")
    config.addinivalue_line("markers", "polytope_only(*names): only the zoo's models of these names.")
    config.addinivalue_line("markers", "polytope_except(*names): all but the zoo's models of these names.")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "polytope_specimen" not in metafunc.fixturenames:
        return
    from polytope.testing.zoo import ZOO, traits_of

    test, chosen = metafunc.definition, list(ZOO)
    for trait in TRAITS:
        if test.get_closest_marker(f"polytope_{trait}"):
            chosen = [name for name in chosen if trait in traits_of(ZOO[name].model)]
    for marker, keep in (("polytope_only", True), ("polytope_except", False)):
        for mark in test.iter_markers(marker):
            for unknown in set(mark.args) - set(ZOO):
                pytest.fail(f"{marker}: the zoo has no {unknown!r}; it has {', '.join(ZOO)}", pytrace=False)
            chosen = [name for name in chosen if (name in mark.args) == keep]
    if not chosen:
        pytest.fail(f"{test.name}: its markers leave no model of the zoo", pytrace=False)
    metafunc.parametrize("polytope_specimen", chosen, indirect=True)


@pytest.fixture
def polytope_specimen(request: pytest.FixtureRequest) -> Specimen:
    """Each entry of the zoo in turn: its `name`, `aim`, `model`, `evidence` and `query`."""
    from polytope.testing.zoo import ZOO

    specimen = ZOO[request.param]
    request.node.add_report_section("call", "zoo", f"{specimen.name} catches: {specimen.aim}")
    return specimen


@pytest.fixture
def polytope_model(polytope_specimen: Specimen) -> Model:
    """Each model of the zoo in turn. Markers such as `polytope_trees` choose among them."""
    return polytope_specimen.model


@pytest.fixture
def polytope_evidence(polytope_specimen: Specimen) -> dict[int, int]:
    """Evidence of positive probability for `polytope_model`."""
    return dict(polytope_specimen.evidence)


@pytest.fixture
def polytope_query(polytope_specimen: Specimen) -> tuple[int, ...]:
    """The variables of `polytope_model` to maximise in marginal MAP. None of them is in the evidence."""
    return polytope_specimen.query
