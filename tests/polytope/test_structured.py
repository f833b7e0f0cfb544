"""Structured factors against enumeration of tables that are written out from their definitions."""

import hashlib
import itertools
import math
import pickle
import struct
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from scipy.special import logsumexp

import polytope
from messagepassing import FactorGraph, InputError, Model, factors, infer
from messagepassing.decomposition import Decomposition
from messagepassing.factors import Clause, Count, NoisyOr, Parity
from messagepassing.likelihoods import likelihood_of, prior_of, weighted
from tests import reference


def weight(factor, x):
    states = [x[variable] for variable in factor.scope]
    match factor:
        case Parity():
            return float(sum(states) % 2 == factor.odd)
        case Clause():
            return factor.weight if tuple(states) == factor.states else 1.0
        case Count():
            return factor.weights[sum(states)]
    *causes, effect = np.equal(states, factor.on)
    off = (1 - factor.leak) * math.prod(1 - s for s, on in zip(factor.strengths, causes, strict=True) if on)
    return 1 - off if effect else off


def random_model(rng):
    """A model with every kind of factor, and the log-weight of each of its assignments."""
    binary = int(rng.integers(2, 9))
    counts = [2] * binary + [3, 1][: rng.integers(3)]

    def scope(among, least=0):
        return rng.permutation(among)[: rng.integers(least, among + 1)]

    def chances(size):
        return rng.choice([0, 1, *rng.random(8)], size)

    clause, count, (*parents, child) = scope(len(counts)), scope(binary), scope(binary, 1)
    weights = 3 * chances(len(count) + 1)
    weights[rng.integers(2 * len(weights)) :] = weights[-1]
    strengths = chances(len(parents)).round(rng.choice([0, 20, 20]))
    structured = [
        Parity(scope(binary, 1), odd=rng.random() < 0.5),
        Clause(clause, [rng.integers(counts[v]) for v in clause], rng.choice([0, 0.3, 7])),
        Count(count, weights),
        NoisyOr(parents, child, strengths, rng.choice([0, 0.1]), rng.integers(2, size=len(parents) + 1)),
    ]
    structured = [factor for factor in structured if rng.random() < 0.8] or structured
    unary, coupling, log = [rng.random(k) for k in counts], rng.random((2, 2)), rng.random() < 0.5
    tables = [*(([v], table) for v, table in enumerate(unary)), ([1, 0], coupling)]
    items = [(scope, np.log(table) if log else table) for scope, table in tables]
    joint = np.zeros(counts)
    for x in itertools.product(*map(range, counts)):
        joint[x] = coupling[x[1], x[0]] * math.prod(
            table[state] for table, state in zip(unary, x, strict=True)
        )
        joint[x] *= math.prod(weight(factor, x) for factor in structured)
    with np.errstate(divide="ignore"):
        return Model.from_tables(counts, [*structured, *items], log=log), np.log(joint)


@pytest.fixture
def short_links(monkeypatch):
    """Even small factors become chains."""
    monkeypatch.setattr(factors, "WHOLE_ENTRIES", 4)
    monkeypatch.setattr(factors, "WHOLE_PARENTS_IN_MAP", 3)


def check_all_tasks(seed):
    rng = np.random.default_rng(seed)
    model, logs = random_model(rng)
    evidence = {v: int(rng.integers(k)) for v, k in enumerate(logs.shape) if rng.random() < 0.2}
    for variable, state in evidence.items():
        np.moveaxis(logs, variable, 0)[np.arange(logs.shape[variable]) != state] = -np.inf
    query = [v for v in range(logs.ndim) if rng.random() < 0.6]
    for task, kept in [("map", range(logs.ndim)), ("pr", []), ("mar", []), ("mmap", query)]:
        values = np.asarray(logsumexp(logs, tuple(set(range(logs.ndim)) - set(kept))))
        asked = query if task == "mmap" else None
        solution = polytope.solve(model, task, evidence=evidence, query=asked, threads=1)
        for verdict in (solution, polytope.check(model, solution.certificate)):
            assert verdict.lower - 1e-12 <= values.max() <= verdict.upper + 1e-12
            assert verdict.status == ("infeasible" if values.max() == -np.inf else "solved")
            if verdict.assignment is not None:
                assert len(verdict.assignment) == logs.ndim
                assert values[tuple(verdict.assignment[v] for v in kept)] >= verdict.lower - 1e-12
            if verdict.marginals:
                assert len(verdict.marginals.lower) == logs.ndim
                for variable, lower in enumerate(verdict.marginals.lower):
                    others = tuple(set(range(logs.ndim)) - {variable})
                    assert lower == pytest.approx(np.exp(logsumexp(logs, others) - values), abs=1e-6)


@pytest.mark.parametrize("seed", reference.cases(15, 1000))
def test_all_tasks_agree_with_enumeration(seed):
    check_all_tasks(seed)


@pytest.mark.parametrize("seed", reference.cases(15, 1000))
def test_all_tasks_agree_with_enumeration_on_chains(seed, short_links):
    check_all_tasks(10_000 + seed)


def test_a_pickled_model_keeps_its_likelihoods_apart():
    model = Model.from_tables([2] * 3, [Parity([0, 1, 2])])
    copy = pickle.loads(pickle.dumps(weighted(model, {0: [1, 2]})))
    assert prior_of(copy).digest == model.digest
    assert likelihood_of(copy)[0].tolist() == [1, 2]


@pytest.mark.parametrize("seed", range(10))
def test_exact_inference_and_full_tables_hide_the_helpers(seed, short_links):
    model, logs = random_model(np.random.default_rng(seed))
    for form in (model, model.tabulated(), pickle.loads(pickle.dumps(model))):
        if logs.max() > -np.inf:
            result = infer(form, "exact")
            assert result.log_z == pytest.approx(logsumexp(logs))
            assert tuple(map(len, result.marginals)) == logs.shape
            best = infer(form, "exact", query=range(logs.ndim))
            assert logs[best.assignment] == pytest.approx(logs.max())


def test_code_for_tables_is_refused():
    model = Model.from_tables([2] * 40, [Parity(range(40))])
    for read in ("entries", "log_entries", "factors"):
        with pytest.raises(InputError, match="this needs"):
            getattr(model, read)
    for read in ("scope_variables", "arities", "sizes", "entry_count", "incidence"):
        with pytest.raises(InputError, match="this needs"):
            getattr(model.layout, read)
    assert polytope.solve(model, "pr").lower == pytest.approx(39 * math.log(2))


def test_a_large_noisy_or_is_summed_even_in_map():
    priors = [([v], [0.45, 0.55]) for v in range(40)]
    model = Model.from_tables([2] * 41, [*priors, NoisyOr(range(40), 40, [0.1] * 40)])
    solution = polytope.solve(model, evidence={40: 1}, start=[1] * 41)
    assert solution.status == "solved"
    assert solution.lower == pytest.approx(40 * math.log(0.55) + math.log(1 - 0.9**40))
    with pytest.raises(InputError, match="only maximises"):
        FactorGraph.of(model)
    assert infer(model, "mplp", evidence={40: 0}).value == pytest.approx(40 * math.log(0.55 * 0.9))


def test_long_chains():
    at_most_two = Model.from_tables([2] * 500, [Count(range(500), np.arange(501) <= 2)])
    assert polytope.solve(at_most_two, "pr").lower == pytest.approx(math.log(1 + 500 + math.comb(500, 2)))
    clause = Model.from_tables(
        [3] * 500, [(np.arange(500)[:, None], [1, 1, 2]), Clause(range(500), [2] * 500)]
    )
    assert polytope.solve(clause).lower == pytest.approx(499 * math.log(2))
    with pytest.raises(InputError, match="passes the limit"):
        polytope.solve(Model.from_tables([2] * 1000, [Count(range(1000), np.arange(1001))]))


@pytest.mark.parametrize("run", [polytope.solve, polytope.relax, partial(infer, method="bp")])
def test_large_links_are_refused_before_they_are_built(run, monkeypatch):
    monkeypatch.delattr(Decomposition, "of")
    counts = [Count(range(340), np.arange(341) + k) for k in range(11)]
    for model, cause in [
        (Model.from_tables([2] * 340, counts[:1]), "over the memory limit"),
        (Model.from_tables([2] * 340, counts), "which is the limit"),
        (Model.from_tables([10**7, 2], [Clause([0, 1], [0, 0])]), "over the memory limit"),
    ]:
        with pytest.raises(InputError, match=cause):
            run(model, memory="100MB")


@pytest.mark.parametrize("seed", range(20))
def test_least_entries_never_overstates(seed, short_links):
    model = random_model(np.random.default_rng(seed))[0]
    for factor, chain in zip(model.structured, model.decomposition(summing=True).chains, strict=True):
        assert factor.least_entries(model.cardinalities) <= len(chain.weights)


def test_a_clause_on_many_variables_of_one_state():
    model = Model.from_tables([1] * 100 + [2], [Clause(range(101), [0] * 101, 0.5)])
    assert polytope.solve(model, "pr").lower == pytest.approx(math.log(1.5))
    with pytest.raises(InputError, match="at most 60 variables"):
        model.tabulated()


def test_a_noisy_ors_links_enclose_their_exact_values():
    strengths = [1e-320, 1e-17, 0.1, 1 - 2**-53, 0.3, 0.7, 1 / 3, 1e-9, 0.999, 0.5]
    model = Model.from_tables([2] * 11, [NoisyOr(range(10), 10, strengths, leak=1e-300)])
    for parents in np.random.default_rng(0).random((10, 10)) < np.linspace(0, 1, 10)[:, None]:
        off = math.prod(1 - Fraction(chance) for chance in [1e-300, *np.array(strengths)[parents]])
        for task, child in itertools.product(("map", "pr"), (0, 1)):
            solution = polytope.solve(model, task, evidence=dict(enumerate([*parents, child])))
            assert solution.status == "solved"
            assert reference.encloses(solution.lower, solution.upper, 1 - off if child else off)


def test_the_digest_is_as_specified():
    model = Model.from_tables([2] * 3, [Parity([2, 0], True), NoisyOr([1], 0, [0.5], 0.25)])
    head = struct.pack("<2q", 0x5354525543545552, 2) + bytes.fromhex(Model.from_tables([2] * 3, []).digest)
    rest = struct.pack("<8q5d", 0, 3, 2, 2, 2, 0, 1, 0, 1, 0.5, 0.25, 1, 1)
    assert model.digest == hashlib.sha256(head + rest).hexdigest()


def test_the_digest_counts_every_part_of_a_factor():
    kinds = [
        [],
        [Parity([0, 1])],
        [Parity([0, 1], odd=True)],
        [Parity([0, 2])],
        [Parity([0]), Parity([1])],
        [Clause([0, 1], [0, 1])],
        [Clause([0, 1], [0, 1], 0.5)],
        [Count([0, 1], [0, 1, 0.5])],
        [NoisyOr([0], 1, [0.5])],
        [NoisyOr([0], 1, [0.5], 0.1)],
    ]
    assert len({Model.from_tables([2] * 3, items).digest for items in kinds}) == len(kinds)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Parity([0, 0]), "twice"),
        (lambda: Parity([0.5]), "whole numbers"),
        (lambda: Parity([0, 5]), "names variable 5"),
        (lambda: Parity([0, 2]), "must have 2 states"),
        (lambda: Parity([0], odd="no"), "True or False"),
        (lambda: Clause([0, 2], [1, 3]), "no state 3"),
        (lambda: Clause([0, 2], [1]), "as many states"),
        (lambda: Clause([0], [1], -1), "not negative"),
        (lambda: Count([0, 1], [1, 1]), "3 numbers"),
        (lambda: NoisyOr([0], 0, [0.5]), "twice"),
        (lambda: NoisyOr([0], 1, [math.nan]), "between 0 and 1"),
    ],
)
def test_bad_factors_are_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        Model.from_tables([2, 2, 3], [make()])
