import math

import numpy as np
import pytest

from messagepassing import Budget, Model, OverBudget, generators
from messagepassing.mini_buckets.plans import plan_buckets
from polytope.proof.derivation import Rejected
from polytope.proof.rules.ceilings import exclude, max_marginals, probe_query, query_part
from polytope.proof.rules.entropy import sum_all
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import fix
from polytope.provers.mini_buckets.rounds import checked
from tests import reference
from tests.polytope.proof.recipes_ceilings import from_mini_buckets, from_probes
from tests.proving import posed

EXCLUSIVE = Model.from_tables([2, 2], [([0], [1, 2]), ([0, 1], [[1, 1], [1, 0]])])


def eliminated(problem, order):
    return checked(problem, plan_buckets(problem.layout, np.array(order), math.inf, problem.budget))


@pytest.mark.parametrize("source", [from_mini_buckets, from_probes])
def test_each_ceiling_is_above_the_exact_value_of_its_state(source):
    for seed in reference.cases(40, 2000):
        model, rng = reference.random_model(seed), np.random.default_rng(seed)
        query = np.flatnonzero(rng.random(len(model.cardinalities)) < 0.6).tolist()
        problem = posed(model, "mmap", query)
        bound = source(problem, rng)
        assert reference.encloses(bound.lower, bound.upper, reference.exact_weight(model, query))
        for variable in query:
            for state, ceiling in enumerate(problem.layout.table(bound.ceilings, variable).tolist()):
                weight = reference.exact_weight(model, query, {variable: state})
                assert reference.encloses(-math.inf, ceiling, weight)


def test_an_exact_elimination_gives_exact_max_marginals():
    model, query = generators.grid(3, states=3, tables="random", coupling=2), [0, 2, 4, 8]
    problem = posed(model, "mmap", query)
    bound = max_marginals(problem, eliminated(problem, [1, 3, 5, 6, 7, *query]))
    exact = [[reference.value(model, query, {variable: state}) for state in range(3)] for variable in query]
    assert bound.ceilings.reshape(-1, 3)[query] == pytest.approx(np.array(exact), abs=1e-4)


def test_probes_are_exact_for_one_maximised_variable_without_a_table():
    tables = np.random.default_rng(0).random((4, 3, 3))
    model = Model.from_tables([3] * 4, [([(0, 1), (1, 2), (2, 3), (0, 3)], tables)])
    problem = posed(model, "mmap", [0])
    bound = probe_query(problem, factorwise(query_part(problem)), [2, 1, 3], [0, 1, 2])
    assert bound.ceilings[:3] == pytest.approx([reference.value(model, (), {0: state}) for state in range(3)])
    assert bound.upper == pytest.approx(reference.value(model, [0]))


def test_the_worked_example_is_as_specified_and_an_excluded_state_still_counts():
    problem = posed(EXCLUSIVE, "mmap", [0], Budget(memory=10**6))
    bound = probe_query(problem, factorwise(query_part(problem)), [1], [1])
    assert np.exp(bound.ceilings) == pytest.approx([4, 2, 4, 4])
    assert factorwise(exclude(problem, bound, [0, 1])).about(problem.origin).upper == bound.ceilings[0]


def test_premises_of_another_kind_or_problem_are_rejected():
    problem, twin = posed(EXCLUSIVE, "mmap", [0]), posed(EXCLUSIVE, "mmap", [0])
    maximum = factorwise(query_part(problem))
    ceilings = probe_query(problem, maximum, [1], [1])
    for step in (
        lambda: exclude(twin, ceilings, [1]),
        lambda: exclude(problem, factorwise(problem), [1]),
        lambda: exclude(problem, ceilings, [2]),
        lambda: exclude(problem, ceilings, [-3]),
        lambda: probe_query(problem, maximum, [1], [-3]),
        lambda: probe_query(twin, maximum, [1], [1]),
        lambda: probe_query(problem, factorwise(sum_all(problem)), [1], [1]),
        lambda: probe_query(problem, factorwise(query_part(fix(problem, [0, -1]))), [1], [1]),
        lambda: probe_query(problem, maximum, [0, 1], [1]),
        lambda: max_marginals(problem, eliminated(problem, [0, 1])),
        lambda: max_marginals(twin, eliminated(problem, [1, 0])),
    ):
        with pytest.raises(Rejected):
            step()


def test_a_sum_too_wide_for_memory_is_refused():
    problem = posed(generators.complete(40), "mmap", [0], Budget(memory=10**7))
    with pytest.raises(OverBudget):
        probe_query(problem, factorwise(query_part(problem)), np.arange(1, 40), [0])
