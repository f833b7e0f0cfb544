"""`relax(...).optimum`, against exact rational solves and the conic programs."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

import messagepassing
import polytope
from messagepassing import FactorGraph, InputError, Model, generators
from messagepassing.factors import Parity
from messagepassing.regions import region_graph
from polytope import programs
from polytope.cli import run
from polytope.output.serialising import to_json
from polytope.programs import room
from polytope.programs.relaxations import sherali_adams_program
from polytope.proof.rules.relaxed import Optimum
from tests import exact_relaxations, reference
from tests.exact_relaxations import frustrated_model
from tests.proving import rechecked

LINEAR = [
    ("local", False),
    ("cycle", False),
    ("marginal", False),
    ("sherali-adams:2", False),
    ("sherali-adams:3", True),
    ("sherali-adams:3", False),
]
ENTROPIC = ["trw", "trw-cycle", "region"]


def checked(model, name, **options):
    result = polytope.relax(model, name, **options)
    assert rechecked(model, result.certificate).optimum == result.optimum
    return result.optimum


def assert_closed_round(optimum, value, slack=0, width=1e-6):
    lower, upper = optimum
    assert lower - slack <= value <= upper + slack
    assert lower == upper or upper - lower <= width * max(1, abs(upper))


def conic_value(model, name):
    if name == "region":
        return programs.free_energy_program(region_graph(FactorGraph.of(model)[0], "convex:3")).solve().value
    return programs.reweighted_program(model, cycles=name == "trw-cycle").solve().value


@pytest.fixture
def without_cvxpy(monkeypatch):
    monkeypatch.setattr(room, "BYTES_PER_TERM", 1e30)


@pytest.mark.parametrize("seed", reference.cases(24, 2000))
def test_a_linear_optimum_holds_the_exact_value(seed):
    model = frustrated_model(seed)
    for name, connected in (LINEAR[seed % 2], LINEAR[2 + seed // 2 % 4]):
        exact = exact_relaxations.optimum(model, name, connected)
        assert_closed_round(checked(model, name, connected=connected), exact)


@pytest.mark.parametrize("seed", reference.cases(12, 2000))
def test_a_free_energy_optimum_holds_the_conic_value(seed):
    model, name = frustrated_model(seed), ENTROPIC[seed % 3]
    optimum = checked(model, name, regions="convex:3" if name == "region" else None)
    assert_closed_round(optimum, conic_value(model, name), slack=1e-7)


@pytest.mark.parametrize("seed", reference.cases(12, 300))
def test_pdhg_solves_the_same_programs(seed, without_cvxpy):
    model, (name, connected) = frustrated_model(seed), LINEAR[seed % 6]
    exact = exact_relaxations.optimum(model, name, connected)
    assert_closed_round(checked(model, name, connected=connected), exact)


@pytest.mark.parametrize("seed", reference.cases(6, 150))
def test_message_passing_solves_the_same_free_energies(seed, request):
    model, name = frustrated_model(seed), ENTROPIC[seed % 3]
    value = conic_value(model, name)
    request.getfixturevalue("without_cvxpy")
    optimum = checked(model, name, regions="convex:3" if name == "region" else None)
    assert_closed_round(optimum, value, slack=1e-7, width=1e-4)


@pytest.mark.parametrize("seed", reference.cases(6, 100))
def test_the_top_level_of_sherali_adams_is_map(seed):
    model = frustrated_model(seed)
    count = len(model.cardinalities)
    best = reference.value(model, range(count))
    assert sherali_adams_program(model, count).solve().value == pytest.approx(best)
    assert_closed_round(checked(model, f"sherali-adams:{count}"), best)


@pytest.mark.parametrize("seed", reference.cases(4, 100))
def test_level_three_is_cycle_on_complete_binary_graphs(seed):
    model = generators.complete(6 + seed % 3, coupling=2, seed=seed)
    assert checked(model, "sherali-adams:3") == pytest.approx(checked(model, "cycle"))


def test_only_all_triples_see_a_frustrated_pentagon():
    edges = [(0, 1), (1, 2), (2, 3), (3, 4), (0, 4)]
    model = Model.from_tables([2] * 5, [(edges, 1 - np.eye(2))], log=True)
    assert checked(model, "sherali-adams:3", connected=True) == pytest.approx((5, 5))
    assert checked(model, "sherali-adams:3") == pytest.approx((4, 4))


@pytest.mark.parametrize("name", ["local", "cycle"])
def test_pdhg_is_not_misled_by_penalties(name, without_cvxpy):
    hard = frustrated_model(57)
    soft = Model(hard.layout, hard.entries.clip(-1e30), True)
    assert np.isinf(hard.entries).sum() > 4
    assert_closed_round(checked(soft, name), exact_relaxations.optimum(hard, name))


def test_many_states_need_little_memory():
    model = generators.grid(2, states=48, tables="random")
    lower, upper = checked(model, "local", memory="20MB")
    assert_closed_round((lower, upper), programs.local_program(model).solve().value, slack=1e-9)


@pytest.mark.parametrize("name", ["local", "cycle", "sherali-adams:3", "trw"])
def test_evidence_likelihoods_and_structured_factors_are_part_of_the_question(name):
    model = Model.from_tables([2] * 6, [Parity(range(6)), ([(0, 1), (1, 2), (0, 2)], 3 - 2 * np.eye(2))])
    asked = {"evidence": {5: 1}, "likelihood": {0: [0.2, 0.9]}}
    lower, upper = checked(model, name, **asked)
    truth = polytope.solve(model, "pr" if name == "trw" else "map", **asked)
    assert truth.lower - 1e-9 <= lower <= upper <= lower + 1e-6


def test_the_verdict_leads_with_the_optimum_and_states_the_whole_relaxation():
    model = Model.from_tables([2] * 6, [Parity(range(6)), ([(0, 1), (1, 2), (0, 2)], 3 - 2 * np.eye(2))])
    for name, arrays in (("trw", {"members"}), ("region", {"variables", "numbers", "homes"})):
        result = polytope.relax(model, name)
        verdict, [term] = polytope.check(model, result.certificate), result.certificate.question.terms
        assert verdict.definition == result.definition
        assert next(verdict.lines()).endswith(f"with 1 helper variable): optimum {result.optimum.text()}")
        stated = json.loads(to_json(verdict))["parameters"]
        assert all(stated[array] == getattr(term, array).tolist() for array in arrays)


def test_cycles_show_no_helper():
    rng, cycles = np.random.default_rng(0), []
    for _ in range(5):
        priors = np.arange(8)[:, None], rng.uniform(0.2, 1, (8, 2))
        checks = [Parity(rng.permutation(8)[:5], odd=True) for _ in range(4)]
        cycles += polytope.relax(Model.from_tables([2] * 8, [priors, *checks]), "cycle").cycles
    assert max(variable for cycle in cycles for variable in cycle) < 8


def test_an_infeasible_program_says_which_part_is_checked():
    unequal = Model.from_tables([2] * 3, [([(0, 1), (1, 2), (0, 2)], 1 - np.eye(2))])
    result = polytope.relax(unequal, "cycle")
    assert next(result.lines()).endswith("(checked)")
    assert "only the latter" in next(replace(result, optimum=Optimum()).lines())


def test_an_unfinished_program_has_only_true_sides():
    model = frustrated_model(2)
    lower, upper = checked(model, "cycle", time_limit=1e-9)
    assert lower <= exact_relaxations.optimum(model, "cycle") < upper


@pytest.mark.parametrize(
    ("optimum", "value", "expected"),
    [
        ((2, 2), (2, 2), ("tight", 0, 0)),
        ((3, 3.5), (1, 2), ("loose", 1, 2.5)),
        ((3, None), (-math.inf, -math.inf), ("loose", math.inf, math.inf)),
        ((None, 3), (2, 2), ("open", -math.inf, 1)),
        ((3, 3), (2, 3), ("open", 0, 1)),
        ((None, None), (2, 2), ("open", -math.inf, math.inf)),
        ((1, 1), (2, 2), ("loose", -1, -1)),
        ((-math.inf, -math.inf), (-math.inf, -math.inf), ("tight", 0, 0)),
    ],
)
def test_a_gap_is_tight_loose_or_open(optimum, value, expected):
    gap = polytope.relaxation_gap(optimum, value)
    assert (gap.status, gap.lower, gap.upper) == expected


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sherali-adams", {}, "needs a level"),
        ("sherali-adams:0", {}, "needs a level"),
        ("local:2", {}, "no relaxation"),
        ("cycle", {"connected": True}, "connected goes with"),
        ("sherali-adams:20", {}, "too large for the relaxation `sherali-adams:20`"),
    ],
)
def test_bad_levels_are_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        polytope.relax(generators.grid(7), name, **options)


def test_both_commands_state_the_relaxation_and_its_optimum(tmp_path, capsys):
    path, proof = str(tmp_path / "grid.LG"), str(tmp_path / "proof.json")
    messagepassing.write(generators.grid(3, coupling=3), path)
    relaxing = ["relax", path, "--relaxation", "sherali-adams:3", "--connected", "--certificate", proof]
    optima = []
    for command in (relaxing, ["check", path, proof]):
        assert run([*command, "--json"]) == 0
        optima.append(json.loads(capsys.readouterr().out)["optimum"])
        assert run(command) == 0
        text = " ".join(capsys.readouterr().out.split())
        assert "relaxation sherali-adams:3 (connected sets only)" in text
        assert "optimum in [" in text
    assert optima[0] == optima[1] == pytest.approx([optima[0][0]] * 2)
