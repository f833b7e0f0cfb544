"""Answers in a file's own sense, bounds on the total cost, and dimod."""

import itertools
import json
import math
import pickle
import random

import numpy as np
import pytest

import polytope
from messagepassing import InputError, from_dimod, read
from messagepassing.formats import costs
from messagepassing.objectives import cutoff_of
from polytope.cli import run
from polytope.testing import assert_map
from tests import reference


@pytest.fixture
def saved(tmp_path):
    def save(kind, text):
        path = tmp_path / f"model.{kind}"
        path.write_text(text)
        return path

    return save


def test_solve_and_check_state_the_value_in_the_sense_of_the_file(saved, tmp_path, capsys):
    path, proof = saved("cfn", "{{n >-5.0} [2 2] {{[0] [0.1 0]} {[0 1] [0.2 0 0 0]}}}"), tmp_path / "proof"
    assert run(["solve", str(path), "--certificate", str(proof)]) == 0
    assert "objective 0.3\n" in capsys.readouterr().out
    assert run(["check", str(path), str(proof), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["objective"]["exact"] == 0.3
    assert polytope.solve(path, likelihood={0: [1, 2]}).objective is None
    assert polytope.solve(path, "pr").objective is None


def test_a_count_is_whole_only_if_the_interval_pins_it_down(saved):
    def count(text, **options):
        return polytope.solve(pickle.loads(pickle.dumps(read(saved("cnf", text)))), "pr", **options).objective

    wide = " ".join(map(str, range(1, 21)))
    assert count(f"p cnf 20 1\n{wide} 0").text == f"model count {2**20 - 1}"
    assert count("p cnf 3 1\n1 2 0", evidence={0: 0}).exact == 2
    assert count("p cnf 1 2\n1 0 -1 0").exact == 0
    large = count("p cnf 100 1\n1 2 0")
    assert large.exact is None
    assert large.lower <= 3 * 2**98 <= large.upper < large.lower * (1 + 1e-9)
    weighted = count("p cnf 1 1\nw 1 0.3\n1 0")
    assert weighted.lower < 0.3 < weighted.upper < 0.3 + 1e-9


@pytest.mark.parametrize("seed", reference.cases(30, 600))
@pytest.mark.parametrize("enumerated", [0, costs.MAX_ENUMERATED])
def test_no_result_ignores_the_bound_on_the_total(saved, monkeypatch, seed, enumerated):
    monkeypatch.setattr(costs, "MAX_ENUMERATED", enumerated)
    rng = random.Random(seed)
    top, lines, totals = rng.randint(6, 30), [], np.zeros([2] * 4)
    for u, v in itertools.combinations(range(4), 2):
        table = np.reshape([rng.randint(0, 6) for _ in range(4)], (2, 2))
        lines += [f"2 {u} {v} 0 4", *(f"{a} {b} {table[a, b]}" for a, b in np.ndindex(2, 2))]
        totals += table[tuple(np.indices(totals.shape)[[u, v]])]
    model = read(saved("wcsp", "\n".join([f"n 4 2 6 {top}", "2 2 2 2", *lines])))
    weights = np.where(totals < top, np.exp(-totals), 0)

    best, summed = polytope.solve(model), polytope.solve(model, "mar")
    assert polytope.check(model, best.certificate).status == best.status
    if not weights.any():
        assert best.status == "infeasible"
        assert summed.lower == -math.inf
        return
    assert best.objective.exact == totals.min()
    assert summed.lower - 1e-12 <= math.log(weights.sum()) <= summed.upper + 1e-12
    first = weights[0].sum() / weights.sum()
    assert summed.marginals.lower[0][0] - 1e-12 <= first <= summed.marginals.upper[0][0] + 1e-12
    mixed = polytope.solve(model, "mmap", query=[0])
    assert mixed.lower - 1e-12 <= math.log(weights.sum(axis=(1, 2, 3)).max()) <= mixed.upper + 1e-12
    assert summed.status == "solved" or cutoff_of(model)


def test_a_cutoff_holds_under_evidence_or_is_refused(saved):
    functions = "".join(f"1 {variable} 0 1 1 1\n" for variable in range(20))
    model = read(saved("wcsp", f"n 20 2 20 3\n{'2 ' * 20}\n{functions}"))
    assert polytope.solve(model, evidence={0: 1, 1: 1}).objective.text == "cost 2"
    assert polytope.solve(model, evidence={0: 1, 1: 1, 2: 1}).status == "infeasible"
    assert "weight zero" in polytope.audit(model, assignment=[1] * 3 + [0] * 17, diagnose=False).reason
    rows = polytope.solve_rows(model, [{0: 1, 1: 1}, {0: 1, 1: 1, 2: 1}], "map")
    assert [row.status for row in rows] == ["solved", "infeasible"]
    with pytest.raises(InputError, match="bound on the total cost"):
        polytope.crosscheck(model)
    with pytest.raises(InputError, match="bound on the total cost"):
        polytope.sample(model, 1)
    beliefs = {(variable,): [0.5, 0.5] for variable in range(20)} | {(0, 1): np.full((2, 2), 0.25)}
    with pytest.raises(InputError, match="bound on the total cost"):
        polytope.audit(model, beliefs=beliefs)
    with pytest.raises(AssertionError, match=r"could not be saved: .* bound on the total cost"):
        assert_map(model, [1] * 3 + [0] * 17)
    for options in ({"top": 2}, {"likelihood": {0: [1, 2]}}):
        with pytest.raises(InputError, match="bound on the total cost"):
            polytope.solve(model, **options)


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_from_dimod_keeps_labels_and_energies(vartype):
    dimod = pytest.importorskip("dimod")
    labels = ["b", ("a", 1), 2, 0]
    bqm = dimod.generators.gnp_random_bqm(labels, 0.9, vartype, random_state=1)
    model = from_dimod(bqm)
    assert model.variable_names == tuple(map(str, bqm.variables))
    for states in itertools.product(range(2), repeat=4):
        sample = {label: sorted(bqm.vartype.value)[s] for label, s in zip(bqm.variables, states, strict=True)}
        assert model.entries[model.layout.selected_entries(np.array(states))].sum() == pytest.approx(
            -bqm.energy(sample)
        )
    least = dimod.ExactSolver().sample(bqm).first.energy
    assert polytope.solve(model).objective.lower == pytest.approx(least)
    assert polytope.solve(from_dimod(dimod.BQM(vartype))).objective.text == "energy 0"
    with pytest.raises(InputError, match="not a dimod"):
        from_dimod({})
