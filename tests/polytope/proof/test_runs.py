"""Large steps work in runs. That changes no result, and keeps the working copies small."""

import numpy as np
import pytest

import polytope
from messagepassing import Budget, FactorGraph, InputError, Model, consistency, generators
from messagepassing.consistency import Consistency
from polytope.proof.questions import Question
from polytope.proof.rules import reductions, shifts
from polytope.proof.rules.maxima import factorwise, prune, score_lattice
from polytope.proof.verdict import pose
from tests import reference
from tests.memory import traced


def derived(model, seed):
    """Every problem on the way through the rules that work in runs."""
    root = pose(model, Question("map"), Budget())
    yield root
    parents, children = root.graph.arcs
    messages = np.random.default_rng(seed).normal(size=root.layout.sizes[children].sum())
    problem = shifts.shift(root, parents, children, messages)
    yield problem
    problem = prune(problem, max(factorwise(problem).upper, -1e6) - 4)
    yield problem
    for rounds in (1, 5):
        yield shifts.propagate(problem, rounds)
    yield reductions.compact(problem)


@pytest.mark.parametrize("seed", reference.cases(30, 500))
def test_runs_give_the_same_doubles_as_one_pass(seed, monkeypatch):
    model = reference.random_model(seed)
    whole = Model(model.layout, np.random.default_rng(seed).integers(3, size=len(model.entries)) * 2.0, True)

    def results():
        tables = [np.array(problem.tables).tolist() for problem in derived(model, seed)]
        return tables, score_lattice(pose(whole, Question("map"), Budget()))

    expected = results()
    monkeypatch.setattr(shifts, "REMEMBERED_TERMS", 0)
    monkeypatch.setattr(shifts, "RUN_TERMS", 3)
    monkeypatch.setattr(reductions, "RUN_TERMS", 3)
    assert results() == expected


@pytest.fixture(scope="module")
def large():
    return generators.grid(50, states=16, tables="random")


def test_working_copies_take_under_100_bytes_an_entry(large):
    with traced() as allocated:
        root = pose(large, Question("map"), Budget())
        parents, children = root.graph.arcs
        shifted = shifts.shift(root, parents, children, np.ones(root.layout.sizes[children].sum()))
        prune(shifted, 0.0)
    assert allocated.peak < 100 * large.layout.entry_count


@pytest.mark.parametrize(("command", "argument"), [("solve", "map"), ("infer", "bp"), ("relax", "local")])
def test_a_model_whose_copies_pass_the_memory_limit_is_refused(large, command, argument):
    with pytest.raises(InputError, match=r"1,294,400 entries, which need 129 MB"):
        getattr(polytope, command)(large, argument, memory="100MB")


@pytest.mark.parametrize(
    "use",
    [
        lambda image, _: polytope.crosscheck(image),
        lambda image, folder: polytope.report(image, folder),
        lambda image, _: polytope.certify_fixed_point(image, {}),
        lambda image, _: polytope.relax(image),
        lambda image, _: polytope.sample(image, 1),
        lambda image, _: polytope.solve(image, likelihood={0: np.ones(100)}),
    ],
    ids=["crosscheck", "report", "certify_fixed_point", "relax", "sample", "likelihood"],
)
def test_shared_tables_are_refused_before_they_are_written_out(use, tmp_path):
    edges = np.column_stack([np.arange(5000), np.arange(1, 5001)])
    image = Model.from_tables([100] * 5001, [(edges, np.eye(100))], log=True)
    with pytest.raises(InputError, match=r"50,000,[01]00 entries"):
        use(image, tmp_path)
    assert "entries" not in vars(image.shared)


def test_a_likelihood_on_shared_tables_is_the_same_as_on_written_ones():
    edges = np.column_stack([np.arange(7), np.arange(1, 8)])
    shared = Model.from_tables([3] * 8, [(edges, 1 + np.eye(3))])
    written = Model(shared.layout, shared.entries, shared.is_log)
    likelihood = {2: [0.1, 0.0, 0.9], 5: [3.0, 1.0, 1.0]}
    for method in ("exact", "bp"):
        one, other = (polytope.infer(each, method, likelihood=likelihood) for each in (shared, written))
        assert np.array_equal(one.marginals, other.marginals)


def test_the_consistency_matrix_is_the_same_when_built_in_runs(monkeypatch):
    graph = FactorGraph.of(reference.random_model(3, variables=7, factors=12, arity=3))[0]
    whole = Consistency.of(graph).matrix.toarray()
    monkeypatch.setattr(consistency, "REMEMBERED_TERMS", 5)
    assert np.array_equal(Consistency.of(graph).matrix.toarray(), whole)
