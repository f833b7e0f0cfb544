import _thread
import json
import math
import time

import numpy as np
import pytest

import messagepassing
import polytope
from messagepassing import InputError, Model, generators
from polytope import programs
from polytope.cli import run
from polytope.provers import relaxing
from tests import reference

TRIANGLE = [(0, 1), (1, 2), (0, 2)]
NAMES = ["local", "cycle", "marginal", "trw", "trw-cycle", "region"]


def tolerance_of(model):
    return 1e-7 * max(1, np.abs(model.log_entries[model.log_entries > -np.inf]).sum())


def assert_ladder(model, evidence, names, maximised):
    """The values rise from the truth, and each bound is true, close to its value, and replays."""
    weight, tolerance = reference.exact_weight(model, maximised, evidence), tolerance_of(model)
    below = reference.value(model, maximised, evidence)
    for name in names:
        result = polytope.relax(model, name, evidence=evidence)
        assert result.finished
        assert below - tolerance <= result.value
        assert result.upper == pytest.approx(result.value, abs=10 * tolerance)
        assert reference.encloses(-math.inf, result.upper, weight)
        assert polytope.check(model, result.certificate).upper == result.upper
        below = result.value


@pytest.mark.parametrize("seed", reference.cases(20, 2000))
def test_marginal_is_below_cycle_is_below_local(seed):
    model, evidence = reference.random_model(seed), {0: 0} if seed % 5 == 0 else {}
    everything = range(len(model.cardinalities))
    assert_ladder(model, evidence, ["marginal", "cycle", "local"], everything)
    best = reference.value(model, everything, evidence)
    assert polytope.relax(model, "marginal", evidence=evidence).value == pytest.approx(
        best, abs=tolerance_of(model)
    )


@pytest.mark.parametrize("seed", reference.cases(10, 500))
def test_ln_z_is_below_trw_cycle_is_below_trw(seed):
    assert_ladder(reference.random_model(seed), {0: 0} if seed % 5 == 0 else {}, ["trw-cycle", "trw"], ())


def test_a_frustrated_grid_reports_its_cycles():
    model = generators.grid(4, coupling=3)
    local, cycle = polytope.relax(model, "local"), polytope.relax(model, "cycle")
    assert cycle.upper == pytest.approx(reference.value(model, range(16)))
    assert cycle.upper < local.upper - 1
    edges = {frozenset(factor.scope) for factor in model.factors}
    assert cycle.inequalities == len(cycle.cycles) > 0
    assert all({loop[k - 1], loop[k]} in edges for loop in cycle.cycles for k in range(len(loop)))


def test_concavity_alone_gives_no_bound():
    model = Model.from_tables([2] * 3, [(TRIANGLE, 2 * np.eye(2))], log=True)
    concave = polytope.relax(model, "region", regions="bethe")
    assert (concave.status, concave.upper) == ("optimal", None)
    assert polytope.check(model, concave.certificate).upper == math.inf
    assert concave.optimum == pytest.approx([concave.value] * 2)
    assert concave.value < reference.value(model) - 0.1
    exact = polytope.relax(model, "region", regions="junction-tree")
    assert [exact.value, exact.upper] == pytest.approx([reference.value(model)] * 2)


def test_kikuchi_reaches_a_stationary_point():
    model = generators.grid(3, 4, coupling=0.5)
    result = polytope.relax(model, "region")
    assert (result.status, result.upper) == ("stationary", None)
    assert result.value == pytest.approx(messagepassing.infer(model, "gbp").log_z)


@pytest.mark.parametrize("name", NAMES)
def test_an_odd_cycle_of_disagreements_is_infeasible_beyond_the_local_polytope(name):
    result = polytope.relax(Model.from_tables([2] * 3, [(TRIANGLE, 1 - np.eye(2))]), name)
    if name in ("local", "trw"):
        assert result.upper == pytest.approx(result.value, abs=1e-6)
        assert result.value > -1
    else:
        assert (result.status, result.value, result.upper) == ("infeasible", -math.inf, -math.inf)


@pytest.mark.parametrize("name", NAMES)
def test_a_model_without_variables_has_its_constant(name):
    result = polytope.relax(Model.from_tables([], [((), 3.0)]), name)
    assert [result.value, result.upper] == pytest.approx([math.log(3)] * 2)


@pytest.mark.parametrize("name", NAMES)
def test_running_out_of_time_is_a_status(name):
    model = generators.grid(3)
    result = polytope.relax(model, name, time_limit=1e-9)
    assert (result.status, result.value) == ("unfinished", None)
    assert name == "region" or polytope.check(model, result.certificate).upper >= reference.value(
        model, maximised=range(9) if result.task == "map" else ()
    )


def test_bad_requests_are_refused():
    with pytest.raises(InputError, match="no relaxation 'lasserre'"):
        polytope.relax(generators.grid(2), "lasserre")
    with pytest.raises(InputError, match="regions go with"):
        polytope.relax(generators.grid(2), "trw", regions="bethe")
    with pytest.raises(InputError, match="too large for the relaxation `marginal`"):
        polytope.relax(generators.complete(23), "marginal")


def test_the_command_prints_a_bound_that_check_accepts(tmp_path, capsys):
    path, proof = tmp_path / "grid.LG", tmp_path / "proof.json"
    messagepassing.write(generators.grid(3, coupling=3), path)
    assert run(["relax", str(path), "--relaxation", "trw-cycle", "--certificate", str(proof), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["upper"] == polytope.check(path, proof).upper
    assert run(["relax", str(path), "--relaxation", "cycle"]) == 0
    assert capsys.readouterr().out.startswith("optimal: MAP value ≤ ")


def test_the_result_and_the_text_state_the_evidence(tmp_path, capsys):
    path = tmp_path / "grid.LG"
    messagepassing.write(generators.grid(2), path)
    assert polytope.relax(path, evidence={3: 0, 1: 1}).evidence == ((1, 1), (3, 0))
    assert run(["relax", str(path)]) == 0
    assert ["evidence", "none"] in [line.split() for line in capsys.readouterr().out.splitlines()]
    assert run(["relax", str(path), "--observe", "1=1"]) == 0
    assert ["evidence", "1=1"] in [line.split() for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize("victim", ["grid.LG", "grid.evid", "regions.json"])
def test_the_certificate_replaces_no_input(tmp_path, victim):
    model, evidence, regions = (tmp_path / name for name in ("grid.LG", "grid.evid", "regions.json"))
    messagepassing.write(generators.grid(2), model)
    evidence.write_text("1 0 1")
    regions.write_text('{"clusters": [[0, 1, 2, 3]]}')
    before = (tmp_path / victim).read_bytes()
    with pytest.raises(InputError, match="already uses"):
        polytope.relax(model, "region", evidence=evidence, regions=regions, certificate=tmp_path / victim)
    assert (tmp_path / victim).read_bytes() == before


def penalised_grid(penalties):
    grid, rng = generators.grid(2, 3, states=3, tables="random"), np.random.default_rng(1)
    forbidden, costs = rng.random(len(grid.entries)) < 0.15, rng.choice(penalties, len(grid.entries))
    return Model(grid.layout, np.where(forbidden, -costs, grid.entries), True)


@pytest.mark.parametrize("penalties", [[1e4], [1e5], [1e30], [9e4, 1e30]])
@pytest.mark.parametrize("name", ["cycle", "marginal", "trw"])
def test_penalties_give_the_answer_of_zeros(name, penalties):
    soft, hard = (polytope.relax(penalised_grid(each), name) for each in (penalties, [math.inf]))
    assert [soft.value, soft.upper] == pytest.approx([hard.value] * 2, abs=1e-6)


def test_a_program_avoids_penalties_that_no_assignment_can():
    tables = [(TRIANGLE, [[-1e30, 1], [2, -1e30]]), ([0], [0, 1])]
    assert polytope.relax(Model.from_tables([2] * 3, tables, log=True), "local").value == pytest.approx(5)


def test_evidence_is_resolved_once_where_labels_are_numbers(tmp_path, capsys):
    path = tmp_path / "stars.bif"
    path.write_text(
        "network n {} variable Stars { type discrete [3] {1, 2, 3}; }"
        " probability (Stars) { table 0.1, 0.2, 0.7; }"
    )
    result = polytope.relax(path, evidence={"Stars": "2"})
    assert result.evidence == ((0, 1),)
    assert result.marginals[0] == pytest.approx([0, 1, 0])
    assert programs.local_program(path, {"Stars": "2"}).solve().value == pytest.approx(math.log(0.2))
    assert run(["relax", str(path), "--observe", "Stars=2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["value"] == pytest.approx(math.log(0.2))


def test_ctrl_c_keeps_a_checked_bound(monkeypatch, tmp_path):
    solved = relaxing._proved

    def interrupted(model, question, request, budget):
        time.sleep(0.2)
        _thread.interrupt_main()
        while not budget.spent:
            time.sleep(0.001)
        return solved(model, question, request, budget)

    monkeypatch.setattr(relaxing, "_proved", interrupted)
    model = generators.spin_glass(3)
    result = polytope.relax(model, "cycle", certificate=tmp_path / "proof")
    assert (result.status, result.interrupted) == ("unfinished", True)
    assert polytope.check(model, tmp_path / "proof").upper == result.upper >= polytope.solve(model).lower
