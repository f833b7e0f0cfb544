import math
import time
from types import SimpleNamespace

import numpy as np
import pytest

import polytope
from messagepassing import generators
from messagepassing.budget import Budget, OverBudget
from messagepassing.inference import Settings
from messagepassing.marginalmap import Split, neighbourhood_step
from messagepassing.model import Model
from polytope.proof.checking import certify
from polytope.proof.questions import Question
from polytope.proof.rules.maxima import factorwise
from polytope.proof.verdict import conclude, pose
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.marginal_map.annealing import Annealing
from polytope.provers.marginal_map.portfolio import Methods
from polytope.provers.marginal_map.probing import Probing
from polytope.provers.marginal_map.pruning import Pruning
from polytope.provers.marginal_map.witnesses import Witnesses
from polytope.provers.presolve import presolve
from polytope.provers.scheduler import Scheduler
from tests import reference
from tests.polytope.proof.recipes import assert_true, random_question


@pytest.mark.parametrize("memory", [None, 3000, 30_000])
def test_random_models(memory):
    for seed in reference.cases(25, 2000):
        model, rng = reference.random_model(seed, factors=12), np.random.default_rng(seed)
        query = np.flatnonzero(rng.random(len(model.cardinalities)) < 0.5).tolist()
        evidence = dict(random_question(model, rng).evidence)
        solution = polytope.solve(model, "mmap", query=query, evidence=evidence, memory=memory, time_limit=20)
        assert_true(model, solution)
        assert polytope.check(model, solution.certificate).upper == solution.upper
        assert memory or solution.status != "bounded"


def test_a_grid_too_wide_for_memory_is_solved_by_search():
    model, query = generators.grid(9, coupling=4, seed=2), range(0, 81, 3)
    solution = polytope.solve(model, "mmap", query=query, memory=4 * 10**6)
    assert solution.status == "solved"
    assert "search" in {line.rule for line in solution.certificate.steps}
    exact = polytope.solve(model, "pr", evidence={v: solution.assignment[v] for v in query})
    assert exact.lower == pytest.approx(solution.lower, abs=1e-8)


def test_a_summed_hub_with_many_queried_neighbours():
    tables = np.random.default_rng(0).normal(size=(60, 2, 2))
    model = Model.from_tables([2] * 61, [([(0, leaf) for leaf in range(1, 61)], tables)], log=True)
    solution = polytope.solve(model, "mmap", query=range(1, 61))
    # A convex function of two sums peaks where some mixture of them does.
    mixtures = np.linspace(0, 1, 2001)[:, None, None]
    states = (mixtures * tables[:, 0] + (1 - mixtures) * tables[:, 1]).argmax(axis=2)
    best = np.logaddexp(*(tables[np.arange(60), hub, states].sum(axis=1) for hub in (0, 1))).max()
    assert (solution.status, solution.lower) == ("solved", pytest.approx(best, abs=1e-6))


@pytest.mark.parametrize("name", ["most_probable", "pass_messages", "reweigh"])
def test_each_method_alone_improves_the_ledger_soundly(name):
    model, query = generators.grid(4, coupling=2, seed=3), (0, 5, 10, 12)
    ledger = Ledger(pose(model, Question("mmap", (), query), Budget().within(5)))
    getattr(Methods(Witnesses(ledger, ledger.problem)), name)(ledger.budget)
    assert ledger.lower <= reference.value(model, query) <= ledger.upper
    assert ledger.lower > -math.inf or ledger.upper_label != "table maxima"


def test_a_possible_assignment_that_decoding_finds_gives_a_lower_bound():
    model, query = Model.from_tables([2] * 3, [([[0, 1], [1, 2]], [[0, 2], [3, 0]])]), (0, 2)
    ledger = Ledger(pose(model, Question("mmap", (), query), Budget()))
    Witnesses(ledger, ledger.problem).satisfy(ledger.budget)
    assert ledger.lower == pytest.approx(math.log(6))


def test_heuristics_that_overrun_their_turns_and_then_lack_memory_end_without_a_fault(monkeypatch):
    def overrun(self, assignment, label, budget):
        time.sleep(0.02)
        raise OverBudget("it needs more memory")

    monkeypatch.setattr(Witnesses, "propose", overrun)
    monkeypatch.setattr(tuning, "FIRST_TURN_SECONDS", 1e-3)
    monkeypatch.setattr(tuning, "LONGEST_TURN_SHARE", 0.0)
    ledger = Ledger(pose(generators.grid(3), Question("mmap", (), (0, 4)), Budget().within(60)))
    methods = Methods(Witnesses(ledger, ledger.problem))
    assert not Scheduler(ledger, [(methods.pass_messages, 1.0), (methods.climb, 1.0)])(ledger.budget)


def test_local_search_finds_the_optimum_when_one_cell_holds_the_model():
    model, query = generators.grid(4, coupling=2, seed=3), (0, 5, 10, 12)
    problem = pose(model, Question("mmap", (), query), Budget())
    split = Split(problem.graph, Settings(maximised=problem.maximised))
    found = neighbourhood_step(split, np.where(problem.maximised, 0, -1), np.random.default_rng(0))
    value = reference.value(model, (), {v: found[v] for v in query})
    assert reference.value(model, (), dict.fromkeys(query, 0)) < value
    assert value == pytest.approx(reference.value(model, query))


def test_ln_z_bounds_a_wheel_whose_query_is_too_wide_to_eliminate():
    rim = np.arange(1, 301)
    edges = np.vstack([np.column_stack([0 * rim, rim]), np.column_stack([rim, np.roll(rim, 1)])])
    model = generators.on_graph(301, edges)
    ledger = Ledger(pose(model, Question("mmap", (), tuple(range(1, 301, 3))), Budget()))
    Methods(Witnesses(ledger, ledger.problem)).sum_everything(ledger.budget)
    assert ledger.upper == pytest.approx(polytope.infer(model, "exact").log_z)
    assert ledger.lower == -math.inf


def run_alone(make, model, query, budget):
    """The ledger once one prover has finished, and the rules that its checked certificate uses."""
    question = Question("mmap", (), tuple(query))
    ledger = Ledger(pose(model, question, budget))
    witnesses = Witnesses(ledger, presolve(ledger.problem))
    ledger.offer(factorwise(witnesses.problem), "elimination")
    witnesses.propose(np.zeros(witnesses.problem.layout.variable_count, int), "a guess", budget)
    prover = make(witnesses)
    while witnesses.problem.maximised.any() and not ledger.done and prover(budget):
        pass
    certificate = certify(model, conclude(model, question, ledger.interval), ledger.best())
    return polytope.check(model, certificate), {line.rule for line in certificate.steps}


def pruning(witnesses):
    return Pruning(witnesses, witnesses.problem)


@pytest.mark.parametrize("make", [pruning, Probing, Annealing])
def test_each_prover_alone_is_sound_on_random_models(make, monkeypatch):
    monkeypatch.setattr(tuning, "ANNEALING_SWEEPS", 10)
    for seed in reference.cases(12, 500):
        model, rng = reference.random_model(seed, variables=7, factors=20), np.random.default_rng(seed)
        query = np.flatnonzero(rng.random(len(model.cardinalities)) < 0.5).tolist()
        assert_true(model, run_alone(make, model, query, Budget())[0])


def test_pruning_settles_a_query_that_makes_a_grid_too_wide(monkeypatch):
    monkeypatch.setattr(tuning, "FIRST_SEARCH_WIDTH", 1)  # so that no search settles it first
    monkeypatch.setattr(tuning, "WIDEST_PRUNING_SEARCH", 1)
    model, query = generators.grid(14, coupling=5, seed=1), range(0, 196, 5)
    verdict, rules = run_alone(pruning, model, query, Budget().within(30))
    assert verdict.status == "solved"
    assert {"max_marginals", "exclude"} <= rules
    exact = polytope.solve(model, "pr", evidence={v: verdict.assignment[v] for v in query})
    assert exact.lower == pytest.approx(verdict.lower, abs=1e-8)


@pytest.mark.parametrize("seconds_per_read", [1e-9, 3e-5], ids=["all at once", "a third in each round"])
def test_probing_shows_that_no_job_is_worth_the_slots_that_it_blocks(seconds_per_read, monkeypatch):
    """Each of 60 jobs gains 0.01, and all but forbids 6 of 30 free slots. Taking them all gains 0.6."""
    speeds = SimpleNamespace(entry=seconds_per_read)
    monkeypatch.setattr("polytope.provers.marginal_map.probing.speeds", lambda: speeds)
    rng = np.random.default_rng(0)
    conflicts = [(job, 60 + slot) for job in range(60) for slot in rng.permutation(30)[:6]]
    gains = [([job], [0, 0.01]) for job in range(60)]
    model = Model.from_tables([2] * 90, [*gains, (conflicts, [[0, 0], [0, -9]])], log=True)
    verdict, rules = run_alone(Probing, model, range(60), Budget().within(30))
    assert (verdict.status, verdict.upper) == ("solved", pytest.approx(30 * math.log(2)))
    assert {"probe_query", "exclude"} <= rules


def test_a_formula_with_a_wide_query_is_solved_by_the_search_with_a_cache():
    """At most one of 40 is chosen, and all but the last leave one of two further variables no choice."""
    exclusions = [(a, b) for a in range(40) for b in range(a)] + [(a, 40 + a % 2) for a in range(39)]
    rewards = [([a], [1, 3 if a < 39 else 2]) for a in range(40)]
    model = Model.from_tables([2] * 42, [*rewards, (exclusions, [[1, 1], [1, 0]])])
    ledger = Ledger(pose(model, Question("mmap", (), tuple(range(40))), Budget().within(30)))
    Methods(Witnesses(ledger, ledger.problem)).count(ledger.budget)
    assert ledger.closed
    assert ledger.lower == pytest.approx(math.log(8))
