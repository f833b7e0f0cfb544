import json
from dataclasses import replace

import numpy as np
import pytest

import messagepassing
from messagepassing import FactorGraph, InputError, Model, generators
from messagepassing.inference import Beliefs, Stop
from messagepassing.methods import method_named
from polytope import crosscheck
from polytope.cli import run
from polytope.crosschecks import case, map_pairs, partition_pairs
from tests import reference

DETERMINISTIC = [*map_pairs.PAIRS, *partition_pairs.PAIRS]
MODEL = generators.grid(2, 3, states=3, tables="random", coupling=0.7)


def plant(monkeypatch, name, bug):
    """Have `bug(method, graph, settings, **options)` run in the place of one method."""

    def buggy(*arguments, **options):
        return bug(method_named(name), *arguments, **options)

    monkeypatch.setattr(case, "method_named", lambda asked: buggy if asked == name else method_named(asked))


def transposed_table(method, graph, settings, **options):
    theta, first = graph.theta.copy(), graph.layout.variable_count
    graph.layout.table(theta, first)[...] = graph.layout.table(graph.theta, first).T
    return method(FactorGraph(graph.layout, theta), settings, **options)


def wrong_counting_number(method, graph, settings, regions):
    counting = regions.counting + 0.5 * (np.arange(len(regions.counting)) == 0)
    return method(graph, settings, regions=replace(regions, counting=counting, reweighted=True))


def skipped_message(method, graph, settings):
    """Sum-product in which the last coupling never writes to its second variable."""
    layout, count = graph.layout, graph.layout.variable_count
    arcs = [(f, k) for f in range(count, layout.factor_count) for k in (0, 1)]
    messages = {arc: np.ones(3) for arc in arcs}

    def belief(variable, without=None):
        incoming = [messages[f, k] for f, k in arcs if layout.scope(f)[k] == variable and f != without]
        return np.exp(layout.table(graph.theta, variable)) * np.prod(incoming, axis=0)

    def pair(f):
        return np.exp(layout.table(graph.theta, f)) * np.outer(*(belief(v, f) for v in layout.scope(f)))

    for f, k in arcs[:-1] * 25:
        message = pair(f).sum(axis=1 - k) / belief(layout.scope(f)[k], f)
        messages[f, k] = message / message.sum()
    tables = [*map(belief, range(count)), *map(pair, range(count, layout.factor_count))]
    beliefs = np.concatenate([table.ravel() / table.sum() for table in tables])
    return replace(method(graph, settings), factor_beliefs=beliefs, marginals=beliefs[: layout.state_count])


@pytest.mark.parametrize(
    ("method", "bug", "pair"),
    [
        ("bp", transposed_table, "bp vs Bethe program"),
        ("bp", skipped_message, "bp vs Lagrangian"),
        ("bp", lambda *_: Beliefs(Stop.CONTRADICTION, 1), "bp vs exact"),
        ("gbp", wrong_counting_number, "gbp vs Lagrangian"),
        ("gbp", wrong_counting_number, "junction-tree gbp vs exact"),
        ("trw", transposed_table, "trw vs its program"),
        ("mean-field", transposed_table, "mean-field vs exact"),
        ("mplp", transposed_table, "mplp vs local LP"),
    ],
)
def test_a_planted_bug_breaks_an_identity(monkeypatch, method, bug, pair):
    assert crosscheck(MODEL, only=pair).passed
    plant(monkeypatch, method, bug)
    assert pair in [check.name for check in crosscheck(MODEL, only=pair).checks if not check.passed]


@pytest.mark.parametrize("seed", reference.cases(4, 200))
def test_sound_methods_pass_on_random_models(seed):
    model = reference.random_model(seed)
    query = [v for v in range(len(model.cardinalities)) if seed >> v & 1]
    result = crosscheck(model, query=query, only=DETERMINISTIC)
    assert [check for check in result.checks if not check.passed] == []
    assert len(result.checks) + len(result.skipped) == len(DETERMINISTIC)


def test_the_smallest_model_on_which_hybrid_is_not_stationary():
    model = Model.from_tables([2, 2], [((0, 1), [[3, 1], [1, 2]])])
    assert messagepassing.infer(model, "hybrid", query=[0]).marginals[1] == pytest.approx([3 / 5, 2 / 5])
    assert reference.marginals(model, {0: 0})[1] == pytest.approx([3 / 4, 1 / 4])
    checks = crosscheck(model, query=[0], only="hybrid vs").checks
    assert [(check.passed, check.finding) for check in checks] == [(True, True), (True, False), (True, False)]


def test_the_smallest_model_on_which_hybrid_picks_a_wrong_assignment():
    model = Model.from_tables([2] * 3, [((0, 1), [[1, 2], [3, 1]]), ((2, 1), [[2, 3], [3, 1]])])
    result = messagepassing.infer(model, "hybrid", query=[0, 2])
    assert (result.converged, result.assignment) == (True, (1, None, 0))
    assert [reference.exact_weight(model, (), {0: 1, 2: state}) for state in (0, 1)] == [9, 10]
    (check,) = crosscheck(model, query=[0, 2], only="hybrid vs exact").checks
    assert (check.passed, check.finding) == (True, True)


def test_pairs_are_skipped_with_a_reason():
    assert {skip.reason for skip in crosscheck(MODEL, only="hybrid vs").skipped} == {"it needs a query"}
    assert {skip.reason for skip in crosscheck(MODEL, time_limit=1e-9).skipped} == {"the time ran out"}
    impossible = Model.from_tables([2], [((0,), [0, 1])])
    assert not crosscheck(impossible, evidence={0: 0}).checks
    with pytest.raises(InputError, match="no pair has 'simplex'"):
        crosscheck(MODEL, only="simplex")


def test_it_is_undecided_when_nothing_was_compared(tmp_path, capsys):
    path = tmp_path / "model.LG"
    messagepassing.write(MODEL, path)
    assert run(["crosscheck", str(path), "--only", "hybrid vs", "--observe", "1=2"]) == 3
    verdict, evidence, *_ = capsys.readouterr().out.splitlines()
    assert verdict.startswith("undecided: 0 broken")
    assert evidence.split() == ["evidence", "1=2"]
    result = crosscheck(MODEL, evidence={1: 2}, query=[3, 0], time_limit=1e-9)
    assert (result.verdict, result.passed) == ("undecided", False)
    assert (result.evidence, result.query) == (((1, 2),), (0, 3))


def test_a_method_that_does_not_converge_passes_nothing(monkeypatch):
    plant(monkeypatch, "bp", lambda method, graph, settings: method(graph, replace(settings, iterations=1)))
    result = crosscheck(MODEL, only=["bp vs Bethe program"])
    assert [check.note for check in result.checks] == ["it did not converge in 1 iterations"]
    assert result.verdict == "undecided"


def test_exact_marginals_that_are_too_wide_confirm_nothing(monkeypatch):
    exact = case.Case.exact.fget
    monkeypatch.setattr(case.Case, "exact", property(lambda self: replace(exact(self), residual=0.3)))
    result = crosscheck(generators.chain(3), only="bp vs exact")
    assert result.verdict == "undecided"
    assert all("too wide to tell" in skip.reason for skip in result.skipped)


def test_findings_exit_0_and_broken_identities_exit_1(tmp_path, capsys, monkeypatch):
    path = tmp_path / "model.LG"
    messagepassing.write(MODEL, path)
    assert run(["crosscheck", str(path), "--only", "mean-field", "--json"]) == 0
    (check,) = json.loads(capsys.readouterr().out)["checks"]
    assert check["passed"]
    assert check["finding"]
    plant(monkeypatch, "mean-field", transposed_table)
    assert run(["crosscheck", str(path), "--only", "mean-field"]) == 1
    assert capsys.readouterr().out.startswith("failed: 1 broken")
