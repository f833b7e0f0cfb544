"""A certificate is saved as the search goes, and a later search carries on from it."""

import math
import threading
from dataclasses import replace

import numpy as np
import pytest

import messagepassing
import polytope
from messagepassing import Budget, InputError, generators
from polytope.cli import run
from polytope.proof.certificate import Certificate
from polytope.proof.questions import Question
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import fix
from polytope.proof.verdict import pose
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.branch_and_bound import BranchAndBound
from polytope.provers.map.strategies import Reopening
from polytope.provers.partition import contraction
from tests import reference
from tests.polytope.proof import recipes
from tests.trees import TREES, only_tree, side_by_side


def count(certificate, rule):
    return sum(line.rule == rule for line in certificate.steps)


def splits(certificate):
    steps = (line.arguments for line in certificate.steps if line.rule == "branch")
    return {(each["factor"], *each["labels"]) for each in steps}


def stop_trees(monkeypatch, branchings):
    call = BranchAndBound.__call__

    def stopping(tree, turn, *_, **__):
        tree.lead()
        call(tree, turn, branchings)
        return False

    monkeypatch.setattr(BranchAndBound, "__call__", stopping)


def forbid_starting_afresh(monkeypatch):
    monkeypatch.setattr("polytope.provers.map.prove_maximum", lambda *_, **__: None)


@pytest.mark.parametrize("name", TREES)
def test_a_tree_goes_on_from_its_leaves(name, monkeypatch, tmp_path):
    model, path = only_tree(monkeypatch, name), tmp_path / "proof.json"
    with monkeypatch.context() as patch:
        stop_trees(patch, 3)
        first = polytope.solve(model, threads=1, certificate=path)
    assert (first.status, count(first.certificate, "branch")) == ("bounded", 3)
    forbid_starting_afresh(monkeypatch)
    second = polytope.solve(model, resume=path, certificate=path)
    assert (second.status, second.error) == ("solved", None)
    assert second.lower == pytest.approx(reference.joint(model).max(), abs=1e-6)
    assert splits(first.certificate) <= splits(second.certificate)
    assert polytope.check(model, path).status == "solved"


def test_each_component_goes_on_from_its_leaves(monkeypatch):
    pieces = [generators.complete(18, frustration=1.0, field=0.1, seed=seed) for seed in range(2)]
    model = side_by_side(pieces)

    def search(ledger):
        for piece in ledger.split(ledger.problem, np.repeat([0, 1], 18)):
            TREES["cycles"][0](piece, piece.problem)(piece.budget, 2)

    monkeypatch.setattr("polytope.provers.map.prove_maximum", search)
    first = polytope.solve(model, threads=1)
    assert first.status == "bounded"
    forbid_starting_afresh(monkeypatch)
    second = polytope.solve(model, resume=first.certificate)
    assert second.lower == pytest.approx(sum(reference.joint(piece).max() for piece in pieces), abs=1e-6)
    assert polytope.check(model, second.certificate).status == "solved"


@pytest.mark.parametrize("task", ["pr", "mar"])
def test_a_sum_goes_on_from_its_finished_slices(task, monkeypatch):
    monkeypatch.setattr(tuning, "SLICED_SECONDS", 0.0)
    monkeypatch.setattr(tuning, "CHEAP_SLICING", math.inf)
    model, summed, sum_here = generators.complete(12), [], contraction._SlicedSum._sum_here

    def counted(self, index, shared):
        summed.append(index)
        sum_here(self, index, shared)

    monkeypatch.setattr(contraction._SlicedSum, "_sum_here", counted)
    first = polytope.solve(model, task, threads=1, until=lambda _: len(summed) >= 3)
    assert (first.status, count(first.certificate, "contract")) == ("bounded", 3)
    summed.clear()
    second = polytope.solve(model, task, threads=1, resume=first.certificate)
    assert len(summed) == count(second.certificate, "contract") - 3
    assert second.lower == pytest.approx(np.logaddexp.reduce(reference.joint(model), axis=None))
    assert polytope.check(model, second.certificate).status == "solved"


@pytest.mark.parametrize("seed", reference.cases(20, 1000))
def test_any_valid_proof_can_be_resumed(seed):
    model, rng = reference.random_model(seed), np.random.default_rng(seed)
    verdict, certificate = recipes.certified(model, rng)
    question = certificate.question
    options = {"evidence": dict(question.evidence), "query": question.query}
    solution = polytope.solve(model, question.task, resume=certificate, **options)
    assert solution.error is None
    assert verdict.lower <= solution.lower
    assert solution.upper <= verdict.upper
    recipes.assert_true(model, polytope.check(model, solution.certificate))


def test_a_long_search_saves_as_it_goes(monkeypatch, tmp_path):
    model, path, saved = generators.complete(6), tmp_path / "proof.json", threading.Event()
    write = Certificate.write

    def search(ledger):
        ledger.offer_guess()
        assert saved.wait(60)
        assert polytope.check(model, path).upper == ledger.upper

    monkeypatch.setattr(tuning, "LEAST_SECONDS_BETWEEN_SAVES", 0.01)
    monkeypatch.setattr(Certificate, "write", lambda *arguments: (write(*arguments), saved.set()))
    monkeypatch.setattr("polytope.provers.map.prove_maximum", search)
    assert polytope.solve(model, certificate=path).error is None
    assert list(tmp_path.iterdir()) == [path]


def test_the_wrong_certificate_is_refused():
    model = generators.grid(3)
    certificate = polytope.solve(model).certificate
    cut = replace(certificate, steps=certificate.steps[1:])
    for other, options, message in [
        (generators.grid(3, seed=1), {}, "another model"),
        (model, {"task": "pr"}, "task map, not pr"),
        (model, {"evidence": {0: 1}}, "other evidence"),
        (model, {"likelihood": {0: [1, 2]}}, "question differs"),
        (model, {"resume": cut}, "step"),
    ]:
        with pytest.raises(InputError, match=message):
            polytope.solve(other, **{"resume": certificate} | options)


def test_bad_options_are_refused_before_any_kernel_is_loaded(monkeypatch, tmp_path):
    of_another_model = polytope.solve(generators.grid(3, seed=1)).certificate
    monkeypatch.setattr("polytope.provers.solving.prover_for", lambda _: pytest.fail("a search was loaded"))
    for options in ({"resume": of_another_model}, {"resume": tmp_path / "missing.json"}, {"scheduler": ""}):
        with pytest.raises(InputError):
            polytope.solve(generators.grid(3), **options)


def test_the_command_keeps_a_file_that_it_cannot_resume_from(tmp_path, capsys):
    model, path = str(tmp_path / "model.lg"), tmp_path / "proof.json"
    messagepassing.write(generators.grid(3), model)
    assert run(["solve", model, "--certificate", str(path)]) == 0
    again = ["solve", model, "--resume", str(path), "--certificate", str(path)]
    assert run(again) == 0
    path.write_text(cut := path.read_text()[:-20])
    capsys.readouterr()
    assert run(again) == 2
    assert capsys.readouterr().err.count("\n") == 1
    assert path.read_text() == cut


@pytest.mark.parametrize("name", ["semidefinite branch and bound", "branch and cut"])
def test_a_leaf_that_another_prover_reduced_is_not_reopened(name):
    root = pose(generators.complete(5), Question("map"), Budget())
    reduced = fix(root, np.array([0, 1, -1, -1, -1]))
    leaf = Reopening(name, Ledger(root), root).leaf(reduced, factorwise(reduced))
    assert not leaf.expand(leaf, -np.inf, Budget()).children
