import itertools
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from messagepassing import Model, generators, infer
from polytope import membership, relax, solve
from polytope.crosschecks import realisability
from polytope.output.serialising import to_json
from polytope.programs import ExponentialFamily


def cut_with(probability, count):
    """Uniform variables, of which each pair disagrees with this probability."""
    table = np.where(np.eye(2), 1 - probability, probability) / 2
    return dict.fromkeys(itertools.combinations(range(count), 2), table) | dict.fromkeys(
        [(v,) for v in range(count)], np.full(2, 0.5)
    )


def assert_separates(inequality, beliefs, count):
    tables = inequality.coefficients.items()
    for x in itertools.product(range(2), repeat=count):
        assert sum(int(table[tuple(x[v] for v in scope)]) for scope, table in tables) >= inequality.least
    pairs = [pair for scope, table in tables for pair in zip(table.flat, beliefs[scope].flat, strict=True)]
    assert inequality.least - sum(int(c) * Fraction(b) for c, b in pairs) == inequality.violation > 0


def assert_realises(distribution, beliefs):
    assert distribution.probabilities.min() > 0
    for scope, table in beliefs.items():
        marginal = np.zeros(np.shape(table))
        np.add.at(marginal, tuple(distribution.outcomes[:, list(scope)].T), distribution.probabilities)
        assert marginal == pytest.approx(table, abs=1e-6)


def test_the_frustrated_triangle_is_local_but_violates_a_cycle_inequality():
    result = membership(generators.complete(3), cut_with(1.0, 3))
    assert (result.local, result.cycle, result.marginal) == (True, False, False)
    assert (result.inequality.kind, result.inequality.violation) == ("cycle", 1)
    assert_separates(result.inequality, cut_with(1.0, 3), 3)
    assert '"kind": "cycle"' in to_json(result)


def test_five_variables_can_meet_every_cycle_inequality_and_still_be_unrealisable():
    """No cut of K5 has more than 6 of its 10 edges, while the triangles allow two thirds."""
    result = membership(generators.complete(5), cut_with(0.65, 5))
    assert (result.local, result.cycle, result.marginal) == (True, True, False)
    assert_separates(result.inequality, cut_with(0.65, 5), 5)
    assert_realises(membership(generators.complete(5), cut_with(0.6, 5)).distribution, cut_with(0.6, 5))


@pytest.mark.parametrize("single", [[0.6, 0.4], [0.4, 0.6], [0.7, 0.7], [1.5, -0.5]])
def test_inconsistent_beliefs_violate_a_local_constraint(single):
    beliefs = cut_with(0.5, 3) | {(1,): np.array(single)}
    result = membership(generators.complete(3), beliefs)
    assert (result.local, result.inequality.kind) == (False, "local")
    assert_separates(result.inequality, beliefs, 3)


def test_column_generation_goes_beyond_enumeration():
    model = generators.grid(3, 12)
    result = infer(model, "exact", evidence={5: 1})
    distribution = membership(model, result, evidence={5: 1}).distribution
    assert_realises(distribution, {(v,): marginal for v, marginal in enumerate(result.marginals)})


def test_a_model_too_wide_for_elimination_is_searched_with_solve(monkeypatch):
    monkeypatch.setattr(realisability, "WIDEST_ELIMINATION", 1)
    assert_realises(membership(generators.complete(3), cut_with(0.6, 3)).distribution, cut_with(0.6, 3))


def test_an_interrupt_that_solve_catches_ends_the_search(monkeypatch):
    def interrupted(*arguments, **options):
        return replace(solve(*arguments, **options), interrupted=True)

    monkeypatch.setattr(realisability, "solve", interrupted)
    with pytest.raises(KeyboardInterrupt):
        membership(generators.complete(3), cut_with(1.0, 3))


def test_a_fractional_optimum_is_outside():
    model = generators.grid(4, coupling=3)
    assert membership(model, relax(model, "local")).cycle is False
    assert membership(model, relax(model, "marginal")).marginal


def test_running_out_of_time_leaves_it_undecided():
    result = membership(generators.complete(5), cut_with(0.5, 5), time_limit=1e-9)
    assert (result.local, result.marginal) == (True, None)
    assert membership(ExponentialFamily([[0], [1]]), [0.5], time_limit=1e-9).marginal is None


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(st.integers(0, 3), min_size=12, max_size=12).filter(any))
def test_the_marginals_of_a_distribution_are_realised(weights):
    joint = np.reshape(weights, (2, 3, 2)) / sum(weights)
    beliefs = {scope: np.einsum(joint, range(3), scope) for scope in [(0, 1), (2, 1), (0, 2)]}
    assert_realises(membership(Model.from_tables([2, 3, 2], []), beliefs).distribution, beliefs)


def test_a_die_cannot_have_a_negative_variance():
    faces = np.arange(1.0, 7.0)
    family = ExponentialFamily(np.column_stack([faces, 1e6 * faces**2]))
    found = membership(family, [3.5, 14e6]).distribution
    assert found.probabilities @ family.statistics[found.outcomes] == pytest.approx([3.5, 14e6])
    inequality = membership(family, [3.5, 12.4e6]).inequality

    def value(point):
        return sum(Fraction(c) * Fraction(x) for c, x in zip(inequality.coefficients, point, strict=True))

    assert value([3.5, 12.4e6]) < inequality.least <= min(map(value, family.statistics))
