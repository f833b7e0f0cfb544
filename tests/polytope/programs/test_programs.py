import itertools
import math

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from messagepassing import InputError, Model, Settings, generators
from messagepassing.regions import bethe, greedy_cover, region_graph
from messagepassing.sumproduct.bp import bp
from messagepassing.sumproduct.gbp import gbp
from messagepassing.sumproduct.trw import trw
from polytope import programs
from tests import reference
from tests.reference import graph_of

TRIANGLE = [(0, 1), (1, 2), (0, 2)]
FRUSTRATED = Model.from_tables([2] * 3, [(TRIANGLE, 1 - np.eye(2))], log=True)


def family_member(seed):
    """Grids, complete graphs and higher-order factors with zeros, at couplings up to 10."""
    energy = {"coupling": (0.5, 2, 10)[seed // 3 % 3], "seed": seed}
    if seed % 3 == 0:
        return generators.grid(3, 4, **energy)
    if seed % 3 == 1:
        return generators.complete(4, states=3, tables="random", **energy)
    return generators.random_factor_graph(7, 6, zeros=0.15, **energy)


@pytest.mark.parametrize("seed", range(5))
def test_every_assignment_satisfies_the_matrix(seed):
    graph = graph_of(reference.random_model(seed, variables=4))
    layout, constraints = graph.layout, programs.Consistency.of(graph)
    support = constraints.support(graph.theta > -np.inf)
    for assignment in itertools.product(*map(range, layout.cardinalities)):
        entries = layout.selected_entries(np.array(assignment))
        assert np.array_equal(constraints.matrix[:, entries].sum(axis=1), constraints.right_side)
        assert support[entries].all() or graph.score(assignment) == -math.inf


def test_the_frustrated_triangle_needs_one_cycle_inequality():
    builders = programs.local_program, programs.cycle_program, programs.marginal_program
    local, cycle, marginal = (build(FRUSTRATED).solve() for build in builders)
    assert [local.value, cycle.value, marginal.value] == pytest.approx([3, 2, 2])
    assert cycle.multipliers == pytest.approx([1])


def test_tiny_costs_are_still_told_apart():
    model = Model.from_tables([2, 2], [((0, 1), [[1e-12, 0], [0, 2e-12]])], log=True)
    assert programs.local_program(model).solve().beliefs[:2] == pytest.approx([0, 1])


def test_a_program_can_be_extended():
    model = Model.from_tables([2, 3], [((0, 1), [[0, 1, 5], [2, 0, 0]])], log=True)
    program = programs.local_program(model)
    solution = program.subject_to(program.marginal(1, 0)[2, 0] <= 0.25).solve()
    assert solution.value == pytest.approx(0.25 * 5 + 0.75 * 2)
    assert solution.duals[1] == pytest.approx(3)
    assert program.problem.solve() == pytest.approx(5)
    softened = program.plus(cp.sum(cp.entr(program.marginal(0, 1)))).solve()
    assert softened.value == pytest.approx(reference.value(model))
    with pytest.raises(InputError, match="no region"):
        programs.local_program(FRUSTRATED).marginal(0, 1, 2)


@pytest.mark.parametrize(
    ("model", "concave", "strictly"),
    [(generators.tree(9), True, True), (FRUSTRATED, True, False), (generators.grid(2, 3), False, False)],
)
def test_bethe_is_concave_up_to_one_loop(model, concave, strictly):
    regions = bethe(graph_of(model))
    split, count = programs.split_entropy(regions), len(regions.counting)
    assert (split.concave, split.strictly_concave) == (concave, strictly)
    flows = [np.bincount(ends, split.conditional, count) for ends in (regions.parents, regions.children)]
    assert split.own + flows[0] - flows[1] - split.deficit == pytest.approx(regions.counting)


@pytest.mark.parametrize("seed", sorted({*reference.cases(6, 180), 71}))  # on 71, Clarabel's first try stalls
def test_on_trees_and_junction_trees_all_routes_agree(seed):
    model = family_member(seed)
    regions, log_z = region_graph(graph_of(model), "junction-tree"), reference.value(model)
    assert programs.free_energy_program(regions).solve().value == pytest.approx(log_z, abs=1e-6)
    assert gbp(regions.graph, Settings(), regions=regions).log_z == pytest.approx(log_z, abs=1e-6)
    tree = generators.tree(7, states=3, tables="random", coupling=(1, 10)[seed % 2], seed=seed)
    graph, log_z = graph_of(tree), reference.value(tree)
    assert programs.free_energy_program(bethe(graph)).solve().value == pytest.approx(log_z, abs=1e-6)
    assert bp(graph, Settings()).log_z == pytest.approx(log_z, abs=1e-6)
    assert programs.local_program(tree).solve().value == pytest.approx(reference.value(tree, range(7)))


@pytest.mark.parametrize("method", ["trw", "convex"])
def test_convex_message_passing_meets_its_program(method):
    converged, seeds = 0, reference.cases(9, 180)
    for seed in seeds:
        graph = graph_of(family_member(seed))
        result = trw(graph, Settings()) if method == "trw" else gbp(graph, Settings(), regions="convex:4")
        if result.converged:
            converged, split = converged + 1, programs.split_entropy(result.regions)
            solution = programs.free_energy_program(result.regions, split).solve()
            assert solution.value == pytest.approx(result.log_z, rel=1e-6)
            if split.strictly_concave:
                assert solution.beliefs == pytest.approx(result.region_beliefs, abs=1e-4)
    assert converged >= 0.95 * len(seeds)


def test_the_concave_convex_procedure_reaches_the_fixed_point_of_bp():
    graph = graph_of(generators.grid(2, 3, coupling=0.5))
    solution, passed = programs.maximise_free_energy(bethe(graph)), bp(graph, Settings())
    assert solution.status == "stationary"
    assert solution.value == pytest.approx(passed.log_z, abs=1e-7)
    assert solution.beliefs == pytest.approx(passed.factor_beliefs, abs=1e-4)
    with pytest.raises(InputError, match="not provably concave"):
        programs.free_energy_program(bethe(graph))


def test_cycle_inequalities_tighten_the_reweighted_program():
    model = Model.from_tables([2] * 3, [(TRIANGLE, 5 - 5 * np.eye(2))], log=True)
    forests = greedy_cover(graph_of(model))
    plain, tight = (programs.reweighted_program(model, forests=forests, cycles=c).solve() for c in (0, 1))
    assert reference.value(model) < tight.value < plain.value - 3


def test_the_hybrid_objective_spans_map_and_ln_z():
    model = generators.chain(4, states=3, tables="random")
    for query in ([], [0], [0, 1], [0, 1, 2, 3]):
        regions = programs.hybrid_regions(graph_of(model), model.queried(query))
        assert programs.free_energy_program(regions).solve().value == pytest.approx(
            reference.value(model, query)
        )
    assert not programs.split_entropy(programs.hybrid_regions(graph_of(model), model.queried([0, 3]))).concave


def test_the_maximum_entropy_program_gives_the_log_partition_function_and_its_inverse():
    statistics, parameters = np.random.default_rng(0).normal(size=(12, 3)), np.array([1.0, -2.0, 0.5])
    family, scores = programs.ExponentialFamily(statistics), statistics @ parameters
    solution = programs.maximum_entropy_program(family, parameters).solve()
    assert solution.value == pytest.approx(logsumexp(scores))
    assert solution.beliefs == pytest.approx(softmax(scores), abs=1e-5)
    program = programs.maximum_entropy_program(family, np.zeros(3))
    matched = program.subject_to(statistics.T @ program.beliefs == softmax(scores) @ statistics).solve()
    assert -matched.duals[1] == pytest.approx(parameters, abs=1e-4)


def test_entropy_takes_an_iterator_of_variables():
    program = programs.local_program(Model.from_tables([2, 3], [([0, 1], np.ones((2, 3)))]))
    assert program.plus(program.entropy(iter([1]), given=0)).solve().value == pytest.approx(np.log(3))


def test_the_stated_cycle_program_solves_beside_huge_penalties():
    triangle = ([[0, 1], [1, 2], [0, 2]], [[0, 1], [1, 0]])
    model = Model.from_tables([2] * 4, [triangle, ([0, 3], [[0, -1e30], [-1e30, 0]])], log=True)
    assert programs.cycle_program(model).problem.solve() == pytest.approx(2, abs=1e-6)
