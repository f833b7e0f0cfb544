import itertools
import json

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from messagepassing import FactorGraph, InputError, Model, generators, regions
from messagepassing.connectivity import relation
from tests import reference

SQUARES = [(0, 1, 3, 4), (1, 2, 4, 5), (3, 4, 6, 7), (4, 5, 7, 8)]
SEPSETS = [(1, 4), (3, 4), (4, 5), (4, 7)]
GRID = FactorGraph.of(generators.grid(3))[0]


def numbers(region_graph):
    return dict(zip(region_graph.scopes, region_graph.counting, strict=True))


def test_squares_and_sepsets_miscount_the_centre_and_repair_adds_it():
    eight = regions.from_regions(GRID, SQUARES + SEPSETS, [1] * 4 + [-1] * 4)
    assert regions.faults(eight) == ["variable 4: its regions' counting numbers add up to 0, not 1"]
    with pytest.raises(InputError, match="variable 4"):
        regions.region_graph(GRID, eight)
    repaired = regions.repair(eight)
    assert numbers(repaired) == numbers(eight) | {(4,): 1}
    assert not regions.faults(repaired)
    assert numbers(regions.region_graph(GRID)) == numbers(regions.kikuchi(GRID, SQUARES)) == numbers(repaired)


def test_faults_name_the_culprit():
    assert regions.faults(regions.from_regions(GRID, SQUARES[:3] + SEPSETS[:2])) == [
        "variable 8: no region holds it",
        "the factor on variables 5, 8: no region contains it",
        "the factor on variables 7, 8: no region contains it",
    ]
    assert (
        "variable 1: its regions fall into 2 groups" in regions.faults(regions.from_regions(GRID, SQUARES))[0]
    )
    halved = regions.bethe(GRID, np.full(12, 0.5))
    unflagged = regions.from_regions(GRID, halved.scopes, halved.counting)
    assert not regions.faults(halved)
    assert "variables 0, 1: its regions' counting numbers add up to 0.5" in regions.faults(unflagged)[0]


def test_a_cluster_graph_needs_a_tree_of_sepsets_for_each_variable():
    edges = [(0, 1), (0, 2), (1, 3), (2, 3)]
    assert regions.faults(regions.cluster_graph(GRID, SQUARES, edges))
    assert not regions.faults(regions.cluster_graph(GRID, SQUARES, edges, [*SEPSETS[:3], (7,)]))


def plain_kikuchi(graph, longest):
    factors = {frozenset(graph.layout.scope(f).tolist()) for f in range(graph.layout.factor_count)}
    clusters = set(factors)
    for length in range(3, longest + 1):
        for path in itertools.permutations(range(graph.layout.variable_count), length):
            if all(any({path[k - 1], path[k]} <= factor for factor in factors) for k in range(length)):
                clusters.add(frozenset(path))
    family = {a for a in clusters if not any(a < b for b in clusters)}
    while more := {a & b for a in family for b in family if a & b} - family:
        family |= more
    counting = {}
    for region in sorted(family, key=len, reverse=True):
        counting[region] = 1 - sum(number for other, number in counting.items() if region < other)
    return {tuple(sorted(region)): number for region, number in counting.items()}


@pytest.mark.parametrize("seed", reference.cases(12, 300))
def test_constructions_are_valid_and_keep_the_energy(seed):
    graph = FactorGraph.of(reference.random_model(seed, variables=8, factors=14, arity=3))[0]
    assert numbers(regions.region_graph(graph, f"loops:{3 + seed % 2}")) == plain_kikuchi(graph, 3 + seed % 2)
    point = np.random.default_rng(seed).integers(graph.layout.cardinalities)
    for spec in ("bethe", "loops:4", "convex:3", "junction-tree"):
        built = regions.region_graph(graph, spec)
        assert not regions.faults(built)
        energy = built.theta[built.layout.selected_entries(point)].sum() + graph.constant
        assert energy == pytest.approx(graph.score(point))
    assert not regions.faults(regions.repair(regions.from_regions(graph, built.scopes[::2])))


@pytest.mark.parametrize("seed", range(8))
def test_the_cover_consists_of_forests(seed):
    graph = FactorGraph.of(generators.random_factor_graph(9, 14, seed=seed))[0]
    forests, (couplings, variables) = regions.greedy_cover(graph), graph.arcs
    assert forests.appearance.min() > 0
    assert forests.weights.sum() == pytest.approx(1)
    for members in forests.members:
        arcs, nodes = members[couplings - 9], graph.layout.factor_count
        trees, _ = connected_components(relation(couplings[arcs], variables[arcs], nodes), directed=False)
        assert arcs.sum() == nodes - trees


def test_hubs_and_empty_models():
    wheel = [(0, v) for v in range(1, 3001)] + [(v, v + 1) for v in range(1, 3000)]
    assert (
        numbers(regions.region_graph(FactorGraph.of(generators.on_graph(3001, wheel))[0]))[(0, 1, 2, 3)] == 1
    )
    empty = FactorGraph.of(Model.from_tables([], []))[0]
    for spec in ("bethe", "loops:4", "convex:4", "junction-tree"):
        assert regions.region_graph(empty, spec).scopes == []


@pytest.mark.parametrize(
    "fields",
    [{"clusters": SQUARES}, {"regions": [*SQUARES, *SEPSETS, [4]]}, {"regions": SQUARES, "repair": True}],
)
def test_files(tmp_path, fields):
    (tmp_path / "r.json").write_text(json.dumps(fields))
    assert numbers(regions.region_graph(GRID, tmp_path / "r.json")) == numbers(regions.region_graph(GRID))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 1 2", "not JSON"),
        ("[]", "JSON object"),
        ('{"region": []}', "not one of"),
        ('{"regions": 3}', "must be a list"),
        ('{"regions": [3]}', "region 0"),
        ('{"regions": [[0, 9]]}', "from 0 to 8"),
        ('{"regions": [[0, 0]]}', "listed once"),
        ('{"regions": [[0]], "counting": [NaN]}', "counting"),
        ('{"regions": [[0], [1]], "arcs": [[0, 1]]}', "inside its parent"),
        ('{"regions": [[0], [0]], "arcs": [[0, 1], [1, 0]]}', "own ancestor"),
        ('{"clusters": [[0], [1]], "edges": [[0, 1]]}', "share no variable"),
        ('{"clusters": [], "arcs": []}', "it needs"),
    ],
)
def test_bad_files(tmp_path, text, cause):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(InputError, match=f"r.json: .*{cause}"):
        regions.region_graph(GRID, tmp_path / "r.json")
