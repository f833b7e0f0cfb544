"""Each further question against enumeration, on random models with zeros and ties."""

import json
import math
from functools import partial

import numpy as np
import pytest
from scipy.special import bdtr, bdtrc

from messagepassing import InputError, Model, generators, write
from messagepassing.factors import NoisyOr, Parity
from messagepassing.likelihoods import weighted, written_out
from polytope import Certificate, Rejected, batch, check, infer, membership, sample, solve
from polytope.cli import run
from tests import reference
from tests.proving import rechecked

SLACK = 1e-11  # the error of the reference, which works in floating point
WEATHER = Model.from_tables(
    [2, 2, 3],
    [([0], [0.8, 0.2]), ([0, 1], [[0.9, 0.1], [0.2, 0.8]]), ([1, 2], [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])],
    variable_names=["rain", "wet", "mood"],
    state_names=[["no", "yes"], ["dry", "wet"], ["good", "fair", "poor"]],
)


def network(seed, count=7, parents=2, misses=(0, 1e-7, 1e-2), zeros=0.1):
    """A Bayesian network with zeros and ties, whose rows may miss 1."""
    rng = np.random.default_rng(seed)
    states, miss, tables = rng.integers(2, 4, count), rng.choice(misses), []
    for child in range(count):
        scope = [*rng.permutation(child)[:parents], child]
        table = rng.integers(1, 5, states[scope]) * (rng.random(states[scope]) >= zeros)
        table[..., 0] += ~table.any(axis=-1)
        tables.append((scope, table / table.sum(-1, keepdims=True) * (1 + miss * rng.random(table.shape))))
    return Model.from_tables(states, tables)


def drawn(seed, make=reference.random_model):
    """A model, evidence and likelihoods, with θ(x) under both."""
    rng, model = np.random.default_rng([seed, 1]), make(seed)
    if seed % 3 == 0:
        model = Model(model.layout, model.log_entries, True)
    counts = list(enumerate(model.cardinalities))
    evidence = {v: int(rng.integers(count)) for v, count in counts if rng.random() < 0.15}
    choices = [0, 0.1, 0.5, 0.5, 1, 1, 3]
    likelihood = {v: rng.choice(choices, count) for v, count in counts if rng.random() < 0.25}
    theta = reference.joint(model, evidence)
    for variable, weights in likelihood.items():
        with np.errstate(divide="ignore"):
            theta = theta + np.log(weights)[np.indices(theta.shape)[variable]]
    return rng, model, {"evidence": evidence, "likelihood": likelihood}, theta


def probabilities(theta, scope):
    weights = np.exp(theta - theta.max())
    return np.einsum(weights / weights.sum(), range(theta.ndim), list(scope))


def assert_holds(result, truth):
    assert np.shape(result.lower) == np.shape(result.upper) == np.shape(truth)
    slack = SLACK * (1 + np.abs(np.nan_to_num(truth, neginf=0)))
    assert np.all(result.lower - slack <= truth)
    assert np.all(truth <= result.upper + slack)


@pytest.mark.parametrize("seed", reference.cases(30, 2000))
def test_chosen_and_joint_marginals_agree_with_enumeration(seed, monkeypatch):
    rng, model, given, theta = drawn(seed, network if seed % 4 < 2 else reference.random_model)
    if seed % 4 < 3:
        monkeypatch.setattr("polytope.provers.solving.direct_bound", lambda *_, **__: None)
    scopes = [tuple(rng.permutation(theta.ndim)[: rng.integers(1, 4)].tolist()) for _ in range(3)]
    solution = solve(model, "mar", query=scopes, **given)
    for result in (solution, rechecked(model, solution.certificate)):
        assert result.status == ("solved" if theta.max() > -math.inf else "infeasible")
        assert_holds(result, np.logaddexp.reduce(theta.ravel()))
        for scope in scopes if result.status == "solved" else ():
            assert_holds(result.marginal(*scope), probabilities(theta, scope))
            assert_holds(result.marginal(*scope[::-1]), probabilities(theta, scope[::-1]))
            assert solution.marginal(*scope).estimate == pytest.approx(probabilities(theta, scope), abs=1e-6)


@pytest.mark.parametrize("seed", reference.cases(20, 2000))
def test_a_likelihood_weighs_every_task(seed):
    _, model, given, theta = drawn(seed)
    summed = np.logaddexp.reduce(theta.reshape(len(theta), -1), axis=1)
    for task, truth in {"map": theta.max(), "pr": np.logaddexp.reduce(summed), "mmap": summed.max()}.items():
        solution = solve(model, task, query=[0] if task == "mmap" else None, **given)
        verdict = rechecked(model, solution.certificate)
        assert verdict.status != "bounded"
        assert_holds(verdict, truth)
        assert (verdict.likelihood or {}).keys() == given["likelihood"].keys()


def test_a_certificate_is_bound_to_the_users_model_and_states_the_likelihood():
    likelihood = {"wet": {"wet": 0.75, "dry": 0.25}}
    for solution in (solve(WEATHER, "pr", likelihood=likelihood), solve(weighted(WEATHER, likelihood), "pr")):
        fields = json.loads(solution.certificate.to_bytes())
        assert fields["model"] == WEATHER.digest
        assert fields["likelihood"] == {"variables": [1], "weights": [0.25, 0.75]}
        assert_holds(rechecked(WEATHER, solution.certificate), math.log(0.76 * 0.25 + 0.24 * 0.75))
    fields["likelihood"]["weights"] = [0.75, 0.25]
    with pytest.raises(Rejected, match="claims"):
        check(WEATHER, Certificate.from_bytes(json.dumps(fields).encode()))


def test_an_assignment_by_name_can_be_given_back_as_evidence():
    solution = solve(WEATHER, evidence={"mood": "poor"})
    assert solution.named_assignment == {"rain": "yes", "wet": "wet", "mood": "poor"}
    assert solve(WEATHER, "pr", evidence=solution.named_assignment).upper == pytest.approx(solution.lower)
    assert solve(WEATHER, "mmap", query=["wet"]).named_assignment == {"wet": "dry"}


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"likelihood": {"wet": [1, 2, 3]}}, "needs 2 weights"),
        ({"likelihood": {"wet": [1, -1]}}, "between 0 and"),
        ({"likelihood": {"wet": [1, math.nan]}}, "between 0 and"),
        ({"likelihood": {"wet": "dry"}}, "must list numbers"),
        ({"likelihood": {"wet": np.array([1j, 1])}}, "must list numbers"),
        ({"likelihood": {"wet": {"dry": 1}}}, "each of the 2 states"),
        ({"likelihood": {"wet": [1, 1], "WET": [1, 2]}}, "given twice"),
        ({"likelihood": {"snow": [1, 1]}}, "no variable snow"),
        ({"likelihood": [0.5, 0.5]}, "must map variables"),
        ({"query": []}, "at least one variable"),
        ({"query": [("wet", "wet")]}, "twice"),
        ({"top": 2}, "task map"),
        ({"factor_marginals": True, "query": ["wet"]}, "no query"),
    ],
)
def test_a_bad_question_is_refused(keywords, cause):
    with pytest.raises(InputError, match=cause):
        solve(WEATHER, "mar", **keywords)


def test_a_marginal_that_was_not_asked_for_is_refused():
    with pytest.raises(InputError, match="not asked for"):
        solve(WEATHER, "mar", query=["rain"]).marginal("mood")
    with pytest.raises(InputError, match="not asked for"):
        solve(WEATHER, "mar").marginal("rain", "mood")


@pytest.mark.parametrize("seed", reference.cases(30, 2000))
def test_the_ranking_agrees_with_enumeration(seed):
    rng, model, given, theta = drawn(seed)
    count, values = int(rng.choice([1, 2, 5, 40])), np.sort(theta[theta > -np.inf])[::-1]
    solution = solve(model, top=count, **given)
    assert solution.stop == "answered"
    for result in (solution, rechecked(model, solution.certificate)):
        assert result.status == ("solved" if len(values) else "infeasible")
        assert len({each.assignment for each in result.ranking}) == len(result.ranking) == len(values[:count])
        rest = theta.copy()
        for each, value in zip(result.ranking, values, strict=False):
            assert_holds(each, value)
            assert_holds(each, theta[each.assignment])
            rest[each.assignment] = -np.inf
        assert result.ranking.rest_upper == pytest.approx(rest.max(), abs=1e-6)
        assert result.ranking.rest_upper >= rest.max() - SLACK * abs(values).max(initial=0)
        assert result.assignment == (result.ranking[0].assignment if len(values) else None)


@pytest.mark.parametrize("seed", reference.cases(6, 300))
def test_the_route_for_wide_models_ranks_as_elimination_does(seed, monkeypatch):
    model = generators.grid(4, states=3, seed=seed) if seed % 2 else network(seed, 12, zeros=0.4)
    exact = solve(model, top=6).ranking
    monkeypatch.setattr("polytope.provers.tuning.FIRST_RANKING_SECONDS", 0.0)
    verdict = rechecked(model, solve(model, top=6).certificate)
    assert verdict.status == "solved"
    assert [each.lower for each in verdict.ranking] == pytest.approx([each.lower for each in exact], abs=1e-6)


@pytest.mark.parametrize("seed", reference.cases(30, 2000))
def test_factor_marginals_agree_with_enumeration(seed, monkeypatch):
    _, model, given, theta = drawn(seed)
    if rough := seed % 5 == 0:  # as when the model is too wide, and only the variables' marginals are known
        monkeypatch.setattr("polytope.provers.partition.factor_marginals._sum_exactly", lambda *_: False)
    tables = solve(model, "pr" if seed % 2 else "mar", **given).factor_marginals
    if theta.max() == -np.inf:
        assert tables is None
        return
    verdict = rechecked(model, tables.certificate)
    assert rough or verdict.status == tables.status == "solved"
    results = zip(tables, verdict.factor_bounds, infer(model, "exact", **given).factor_marginals, strict=True)
    for (table, checked, inferred), factor in zip(results, model.factors, strict=True):
        truth = probabilities(theta, factor.scope)
        assert_holds(table, truth)
        assert_holds(checked, truth)
        assert table.shape == inferred.shape == factor.log_table.shape
        assert np.allclose(inferred, truth, atol=1e-9)
        assert rough or np.allclose(table, truth, atol=1e-9)


@pytest.mark.parametrize("seed", reference.cases(20, 2000))
def test_samples_fit_the_posterior(seed):
    _, model, given, theta = drawn(
        seed, partial(network, count=5, misses=[0.3]) if seed % 2 else reference.random_model
    )
    if theta.max() == -np.inf:
        with pytest.raises(InputError, match="nothing to sample"):
            sample(model, 1, **given)
        return
    rows = sample(model, 20_000, seed=seed, **given)
    counts = np.bincount(np.ravel_multi_index(rows.T, theta.shape), minlength=theta.size)
    chances = probabilities(theta, range(theta.ndim)).ravel()
    tails = np.minimum(bdtr(counts, len(rows), chances), bdtrc(counts - 1, len(rows), chances))
    assert tails.min() > 1e-9 / theta.size
    assert np.array_equal(rows, sample(model, 20_000, seed=seed, **given))


def test_a_network_too_wide_to_sum_needs_only_ancestors():
    model = network(1, 300, parents=3, misses=[0])
    first = Model.from_tables(model.cardinalities[:8], model.factors[:8], log=True)
    theta = reference.joint(first, {5: 0})
    solution = solve(model, "mar", query=[0, (7, 2)], evidence={5: 0}, time_limit=20)
    verdict = rechecked(model, solution.certificate)
    assert verdict.status == "solved"
    assert_holds(verdict.marginal(7, 2), probabilities(theta, (7, 2)))

    def root_is_known(verdict):
        return np.ptp([verdict.marginal(0).lower, verdict.marginal(0).upper], axis=0).max() < 1e-6

    every = solve(model, "mar", evidence={5: 0}, time_limit=20, until=root_is_known)
    assert root_is_known(every)
    assert_holds(every.marginal(0), probabilities(theta, [0]))
    frequency = np.mean(sample(model, 4000, evidence={5: 0})[:, 0] == 0)
    assert frequency == pytest.approx(probabilities(theta, [0])[0], abs=0.04)


def test_helper_variables_stay_hidden():
    unary = [([variable], [1, 1 + variable / 7]) for variable in range(9)]
    model = Model.from_tables([2] * 9, [*unary, Parity(range(9)), NoisyOr(range(5), 8, [0.3] * 5, 0.1)])
    given = {"evidence": {3: 1}, "likelihood": {2: [0.2, 0.9]}}
    theta = reference.joint(weighted(model, given["likelihood"]), given["evidence"])
    assert_holds(solve(model, "mar", query=[(8, 0)], **given).marginal(8, 0), probabilities(theta, (8, 0)))
    for table in (
        solve(model, "mar", **given).factor_marginals[2],
        infer(model, "exact", **given).factor_marginals[2],
    ):
        assert np.allclose(table, probabilities(theta, [2]))
    values = [theta[each.assignment] for each in solve(model, top=4, **given).ranking]
    assert values == pytest.approx(np.sort(theta, axis=None)[:-5:-1])
    assert (theta[tuple(sample(model, 50, **given).T)] > -np.inf).all()


@pytest.mark.parametrize(
    ("options", "keywords", "shown"),
    [
        ("--top 2", {"top": 2}, "rain=yes wet=wet mood=poor"),
        (
            "--task mar --marginal mood --marginal wet,rain",
            {"task": "mar", "query": ["mood", ("wet", "rain")]},
            "dry,yes",
        ),
        ("--task mar --factor-marginals", {"task": "mar", "factor_marginals": True}, "wet,mood"),
    ],
)
def test_print_shows_what_the_command_shows(options, keywords, shown, tmp_path, capsys):
    write(WEATHER, path := tmp_path / "weather.bif")
    proof = str(tmp_path / "proof")
    assert (
        run(["solve", str(path), "--likelihood", "wet=0.3,0.7", "--certificate", proof, *options.split()])
        == 0
    )
    command = capsys.readouterr().out.splitlines()
    printed = str(solve(path, likelihood={"wet": [0.3, 0.7]}, **keywords)).splitlines()
    assert [line.split() for line in printed if "time" not in line] == [
        line.split() for line in command if "time" not in line and "certificate" not in line
    ]
    assert run(["check", str(path), proof]) == 0
    for text in ("\n".join(printed), capsys.readouterr().out):
        assert shown in text
        assert "wet=0.3,0.7" in text


def test_the_command_writes_samples_by_name(tmp_path):
    write(WEATHER, path := tmp_path / "weather.bif")
    output = tmp_path / "samples.csv"
    assert run(["sample", str(path), "--count", "30", "--observe", "mood=poor", "--output", str(output)]) == 0
    header, *rows = output.read_text().splitlines()
    assert header == "rain,wet,mood"
    assert len(rows) == 30
    assert all(row.endswith(",poor") for row in rows)


def test_a_batch_takes_a_likelihood_and_a_query_and_redoes_a_changed_one(tmp_path):
    write(WEATHER, path := tmp_path / "weather.bif")
    (query := tmp_path / "query").write_text("1 0")
    for weights, resumed in (([0.25, 0.75], 0), ([0.25, 0.75], 1), ([0.25, 0.5], 0)):
        result = batch(
            [path],
            tmp_path / "out",
            task="mar",
            query=query,
            likelihood={"wet": np.array(weights)},
            workers=1,
        )
        assert result.resumed == resumed
        assert_holds(result.results[0], math.log(0.76 * weights[0] + 0.24 * weights[1]))


def test_results_without_a_command_print_names_too():
    assert "rain=yes" in str(membership(WEATHER, infer(WEATHER, "bp")))


def test_a_model_of_no_variables_has_one_assignment():
    solution = solve(Model.from_tables([], []), top=2)
    assert (solution.status, len(solution.ranking), solution.ranking.rest_upper) == ("solved", 1, -math.inf)


@pytest.mark.parametrize(
    "ask", [partial(solve, task="pr"), partial(infer, method="bp"), partial(sample, count=1)]
)
def test_a_results_model_takes_no_second_likelihood(ask):
    model = infer(WEATHER, "bp", likelihood={"wet": [1, 9]}).model
    with pytest.raises(InputError, match="has its likelihoods"):
        ask(model, likelihood={"rain": [5, 1]})


def test_the_numbers_of_a_question_are_printed_in_full():
    solution = solve(WEATHER, likelihood={"wet": [1, 1 + 1e-11]}, unary=[[1e15, 1e15 + 8], [0, 0], [0, 0, 0]])
    assert "wet=1,1.00000000001" in str(solution)
    assert "rain=1000000000000000,1000000000000008" in str(solution)


def test_factor_marginals_print_with_names():
    assert "yes,wet" in str(solve(WEATHER, "pr").factor_marginals)


def test_samples_in_json_state_the_likelihood(tmp_path, capsys):
    write(WEATHER, path := tmp_path / "weather.bif")
    assert run(["sample", str(path), "--likelihood", "wet=0,2", "--json"]) == 0
    fields = json.loads(capsys.readouterr().out)
    assert fields["likelihood"] == {"1": [0, 2]}
    assert {row[1] for row in fields["samples"]} == {1}


def test_a_batchs_seal_has_every_digit_of_a_likelihood():
    near = [{"wet": {"dry": np.array(weight), "wet": 1}} for weight in (0.1234567891, 0.1234567892)]
    assert repr(written_out(near[0])) != repr(written_out(near[1]))


def test_infeasibility_names_the_potentials_that_may_cause_it():
    assert "with the unary potentials" in str(solve(WEATHER, unary={"rain": [-math.inf, -math.inf]}))


def test_shared_tables_are_not_written_out_for_samples_beyond_the_memory_limit():
    pairs = np.column_stack([np.arange(9_999), np.arange(1, 10_000)])
    model = Model.from_tables([64] * 10_000, [(pairs, np.ones((64, 64)))])
    with pytest.raises(InputError, match="over the memory limit"):
        sample(model, 1, memory="100MB")
