"""Verdicts are held against enumeration."""

import json
import math

import numpy as np
import pytest

import polytope
from messagepassing import InputError, Model, generators, infer, write
from polytope import cli
from polytope.testing import ZOO
from tests import reference

CHAIN = ZOO["asymmetric-chain"].model
LOG_Z = reference.value(CHAIN)


def argmax(values):
    return [int(state) for state in np.unravel_index(np.argmax(values), np.shape(values))]


def verdict(model, **claim):
    return polytope.audit(model, diagnose=False, **claim).verdict


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("seed", reference.cases(8, 300))
def test_verdicts_agree_with_enumeration(seed):
    model, rng = reference.random_model(seed), np.random.default_rng(seed)
    count = len(model.cardinalities)
    evidence = {0: int(rng.integers(model.cardinalities[0]))} if seed % 3 == 0 else {}
    x = [int(rng.integers(states)) for states in model.cardinalities]
    for query in (list(range(count)), list(range(0, count, 2))):
        options = {"evidence": evidence, "query": query if len(query) < count else None}
        best = reference.value(model, query, evidence)
        fits = all(evidence.get(v, x[v]) == x[v] for v in query)
        worth = reference.value(model, (), {v: x[v] for v in query} | evidence) if fits else -math.inf
        result = polytope.audit(model, assignment=x, diagnose=seed % 2, **options)
        assert result.verdict == ("confirmed" if worth > -math.inf and best - worth < 1e-6 else "refuted")
        if worth > -math.inf:
            assert result.error_at_least - 1e-9 <= best - worth <= result.error_at_most + 1e-9
        if result.verdict == "refuted" and best > -math.inf:
            assert reference.value(model, (), {v: result.assignment[v] for v in query} | evidence) > worth
            assert polytope.check(model, result.certificate).lower > worth
    log_z = reference.value(model, (), evidence)
    assert verdict(model, log_z=log_z + 9e-7, evidence=evidence) == "confirmed"
    assert verdict(model, log_z=max(log_z - 2e-6, -1e6), evidence=evidence) == "refuted"
    if log_z > -math.inf:
        marginals = reference.marginals(model, evidence)
        assert verdict(model, marginals=marginals, evidence=evidence) == "confirmed"
        marginals[-1] = marginals[-1] + 3e-6 * np.resize([1, -1], len(marginals[-1]))
        assert verdict(model, marginals=marginals, evidence=evidence) == "refuted"


def test_bounds_and_values():
    best = reference.value(CHAIN, range(3))
    assert verdict(CHAIN, lower=LOG_Z - 1, upper=LOG_Z + 1) == verdict(CHAIN, upper=LOG_Z) == "confirmed"
    assert verdict(CHAIN, lower=LOG_Z + 0.1) == verdict(CHAIN, upper=best) == "refuted"
    assert verdict(CHAIN, upper=best, task="map") == verdict(CHAIN, value=best, task="map") == "confirmed"
    assert verdict(CHAIN, value=reference.value(CHAIN, [0]), query=[0]) == "confirmed"
    assert verdict(CHAIN, log_z=LOG_Z + 0.05, tolerance=0.1) == "confirmed"


def test_beliefs_from_infer():
    loopy = ZOO["spin-glass"].model
    assert verdict(CHAIN, beliefs=polytope.infer(CHAIN, "bp")) == "confirmed"
    assert verdict(loopy, beliefs=polytope.infer(loopy, "bp")) == "refuted"
    assert verdict(loopy, result=polytope.infer(loopy, "exact"), task="pr") == "confirmed"


def test_joint_beliefs_can_be_wrong_where_their_marginals_are_right():
    joint = np.exp(reference.joint(CHAIN) - LOG_Z)
    beliefs = {(2, 0): joint.sum(axis=1).T, 1: joint.sum(axis=(0, 2))}
    assert verdict(CHAIN, beliefs=beliefs) == "confirmed"
    beliefs[2, 0] = beliefs[2, 0] + 1e-3 * np.array([[1, -1], [-1, 1]])
    result = polytope.audit(CHAIN, beliefs=beliefs)
    assert (result.verdict, result.error_at_least) == ("refuted", pytest.approx(1e-3))
    assert polytope.check(result.model, result.certificate).lower == pytest.approx(LOG_Z)


def test_an_infeasible_model_has_no_answer_but_minus_infinity():
    model = Model.from_tables([2] * 3, [([[0, 1], [1, 2], [0, 2]], 1 - np.eye(2))])
    assert verdict(model, log_z=-math.inf) == "confirmed"
    for claim in ({"log_z": 0}, {"assignment": [0, 1, 0]}, {"marginals": np.full((3, 2), 0.5)}):
        result = polytope.audit(model, **claim)
        assert (result.verdict, result.reason) == ("refuted", "every assignment has weight zero")


def test_a_model_with_no_variables():
    model = Model.from_tables([], [([], 1)])
    assert {verdict(model, assignment=[]), verdict(model, marginals=[]), verdict(model, log_z=0)} == {
        "confirmed"
    }


def test_undecided_says_how_wrong_the_claim_can_be():
    model = generators.complete(60, coupling=0.3, field=0)
    result = polytope.audit(model, marginals=np.full((60, 2), 0.5), time_limit=0.3)  # right, by symmetry
    assert (result.verdict, result.error_at_least) == ("undecided", 0)
    assert 1e-6 < result.error_at_most <= 1


def transposed(model):
    tables = [(scope, table.reshape(table.shape[::-1]).T) for scope, table in model.factors]
    return Model.from_tables(model.cardinalities, tables, log=True)


def faulty_claims():
    shared, modes, projected = (
        ZOO[n].model for n in ("shared-scope", "modes-are-not-map", "projection-is-not-marginal-map")
    )
    first_only = Model.from_tables(shared.cardinalities, shared.factors[:1], log=True)
    marginals = reference.marginals(CHAIN)
    yield CHAIN, {"log_z": LOG_Z / math.log(10)}, "log10 was given"
    yield CHAIN, {"log_z": -LOG_Z}, "sign"
    yield CHAIN, {"log_z": math.exp(LOG_Z)}, "a weight was given"
    yield CHAIN, {"log_z": reference.value(CHAIN, range(3))}, "it is the MAP value"
    yield CHAIN, {"log_z": LOG_Z, "evidence": {2: 1}}, "evidence was ignored"
    yield CHAIN, {"marginals": marginals, "evidence": {2: 1}}, "evidence was ignored"
    yield CHAIN, {"assignment": argmax(reference.joint(CHAIN)), "evidence": {2: 1}}, "evidence was ignored"
    yield CHAIN, {"marginals": reference.marginals(transposed(CHAIN))}, "transposed"
    yield CHAIN, {"marginals": np.multiply(marginals, 3)}, "not normalised"
    yield CHAIN, {"marginals": np.log(marginals)}, "logs were given"
    yield shared, {"log_z": reference.value(first_only)}, "only the first was kept"
    yield (
        modes,
        {"assignment": [np.argmax(table) for table in reference.marginals(modes)]},
        "its own most probable",
    )
    yield projected, {"assignment": argmax(reference.joint(projected)), "query": [0]}, "projected"


@pytest.mark.parametrize(("model", "claim", "cause"), list(faulty_claims()))
def test_the_cause_is_named(model, claim, cause):
    result = polytope.audit(model, **claim)
    assert result.verdict == "refuted"
    assert cause in result.causes[0]
    assert len(result.causes) <= 2


@pytest.mark.parametrize(
    "claim", [{"log_z": 1.234}, {"log_z": math.nan}, {"marginals": np.full((3, 2), math.nan)}]
)
def test_no_cause_is_invented(claim):
    result = polytope.audit(CHAIN, **claim)
    assert (result.verdict, result.causes) == ("refuted", ())


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ({}, "give one claim"),
        ({"log_z": 1, "assignment": [0, 0, 0]}, "give one claim"),
        ({"assignment": [0, 0]}, "each of 3 variables"),
        ({"assignment": [0, 0, 2]}, "has no state 2"),
        ({"assignment": {0: 1}}, "no state to variable 1"),
        ({"marginals": [[1, 0], [1, 0], [1]]}, "2 probabilities for variable 2"),
        ({"log_z": 1, "query": [0]}, "no other takes one"),
        ({"value": 1, "task": "best"}, "no task"),
        ({"log_z": 1, "tolerance": math.nan}, "tolerance"),
    ],
)
def test_bad_claims(claim, message):
    with pytest.raises(InputError, match=message):
        polytope.audit(CHAIN, **claim)


@pytest.mark.parametrize(
    ("text", "status", "says"),
    [
        (f"PR\n{LOG_Z / math.log(10):.3f}", 0, "confirmed"),
        (f"PR\n{LOG_Z / math.log(10):.3f}000", 1, "refuted: ln Z is at"),
        (f"PR\n{LOG_Z:.4f}", 1, "a natural log was given where log10 is due"),
        ("MPE\n3 0 1 0", 0, "confirmed"),
        ("MAP\n3 1 1 0", 1, "better assignment  0=0 1=1 2=0"),
        ("MMAP\n1 0 0", 0, "confirmed"),
        ("MAR\n3 2 0.5 0.5 2 0.5 0.5 2 0.5 0.5", 1, "P(1="),
        ("MAR\n3 2 -nan nan 2 0.5 0.5 2 0.5 0.5", 1, "a probability of variable 0 is nan"),
    ],
)
def test_the_command(tmp_path, capsys, text, status, says):
    model, answer, proof = (str(tmp_path / name) for name in ("m.uai", "answer", "proof"))
    write(CHAIN, model)
    (tmp_path / "answer").write_text(text)
    assert cli.run(["audit", model, answer, "--certificate", proof]) == status
    assert says in capsys.readouterr().out
    assert cli.run(["audit", model, answer, "--json"]) == status
    assert json.loads(capsys.readouterr().out)["verdict"] == ["confirmed", "refuted"][status]
    assert cli.run(["check", model, proof]) == 0


@pytest.mark.parametrize("task", ["map", "pr", "mar", "mmap"])
def test_what_solve_writes_is_confirmed(tmp_path, task):
    specimen = ZOO["potts-ladder"]
    options = {"evidence": specimen.evidence, "query": specimen.query if task == "mmap" else None}
    polytope.solve(specimen.model, task, output=tmp_path / "answer", **options)
    assert verdict(specimen.model, result=tmp_path / "answer", **options) == "confirmed"


def audit_text(tmp_path, model, text, **options):
    (tmp_path / "answer").write_text(text)
    return polytope.audit(model, tmp_path / "answer", **options)


def coin(log_z, heads=0.5):
    return Model.from_tables([2], [([0], np.exp(log_z) * np.array([1 - heads, heads]))])


@pytest.mark.parametrize(
    ("model", "text", "expected"),
    [
        (coin(-1.147), "PR 0", "undecided"),
        (coin(-0.0101), "PR 0", "undecided"),
        (coin(-0.0099), "PR 0", "confirmed"),
        (coin(-1.16), "PR 0", "refuted"),
        (coin(300), "PR 1e2", "undecided"),
        (coin(0, 0.549), "MAR 1 2 0.5 0.5", "undecided"),
        (coin(0, 0.509), "MAR 1 2 0.5 0.5", "confirmed"),
        (coin(0, 0.551), "MAR 1 2 0.5 0.5", "refuted"),
        (coin(0, 0.02), "MAR 1 2 1 0", "refuted"),
    ],
)
def test_coarse_printing_confirms_no_large_error_and_refutes_no_right_answer(tmp_path, model, text, expected):
    result = audit_text(tmp_path, model, text)
    assert result.verdict == expected
    assert result.tolerance <= 0.01
    assert ("few digits" in result.reason) == (expected == "undecided")


def test_a_given_tolerance_decides_a_coarse_claim(tmp_path):
    assert audit_text(tmp_path, coin(-1.147), "PR 0", tolerance=2).verdict == "confirmed"
    assert audit_text(tmp_path, coin(-1.147), "PR 0", tolerance=0.01).verdict == "refuted"


@pytest.mark.parametrize(
    ("log_z", "text"), [(5.3, "PR 5"), (-11, "PR 5"), (5.015 * math.log(10) ** 2 - 0.06, "PR 5.00")]
)
def test_coarse_printing_names_no_cause(tmp_path, log_z, text):
    result = audit_text(tmp_path, coin(log_z), text)
    assert (result.verdict, result.causes) == ("refuted", ())


def test_the_question_is_stated(tmp_path, capsys):
    write(CHAIN, tmp_path / "m.uai")
    (tmp_path / "answer").write_text("MMAP 1 0 0")
    command = ["audit", str(tmp_path / "m.uai"), str(tmp_path / "answer")]
    cli.run(command)
    assert "evidence none query 0" in " ".join(capsys.readouterr().out.split())
    cli.run([*command, "--observe", "2=1"])
    assert "evidence 2=1 query 0" in " ".join(capsys.readouterr().out.split())


def test_a_result_of_infer_brings_its_evidence():
    inferred = polytope.infer(CHAIN, "bp", evidence={2: 1})
    for claim in ({"result": inferred}, {"beliefs": inferred}):
        result = polytope.audit(CHAIN, **claim)
        assert (result.verdict, result.evidence) == ("confirmed", ((2, 1),))
    assert verdict(CHAIN, result=inferred, evidence={}) == "refuted"


@pytest.mark.parametrize("victim", ["m.uai", "answer", "evidence", "query"])
def test_the_certificate_replaces_no_input(tmp_path, victim):
    write(CHAIN, tmp_path / "m.uai")
    for name, text in {"answer": "MMAP 1 0 0", "evidence": "1 2 1", "query": "1 0"}.items():
        (tmp_path / name).write_text(text)
    before = (tmp_path / victim).read_bytes()
    files = {name: tmp_path / name for name in ("evidence", "query")}
    with pytest.raises(InputError, match="already uses"):
        polytope.audit(tmp_path / "m.uai", tmp_path / "answer", certificate=tmp_path / victim, **files)
    assert (tmp_path / victim).read_bytes() == before


@pytest.mark.filterwarnings("ignore:the search stopped early")
def test_a_crashed_search_does_not_pass_for_undecided(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("polytope.provers.solving.prover_for", lambda task: (lambda ledger: 1 / 0, 0.0))
    model = ZOO["spin-glass"].model
    result = audit_text(tmp_path, model, f"PR {reference.value(model) / math.log(10)}")
    assert result.verdict == "undecided"
    assert "ZeroDivisionError" in result.error
    write(model, tmp_path / "m.LG")
    assert cli.run(["audit", str(tmp_path / "m.LG"), str(tmp_path / "answer")]) == 1
    assert "a search crashed: ZeroDivisionError" in capsys.readouterr().out


def test_merlins_files(tmp_path, capsys):
    model = Model.from_tables([2, 3], [([0, 1], [[1, 1, 6], [1, 2, 0.4]])])
    logged = f"PR\n{math.log(11.4):.6f} (1.140000e+01)\nSTATUS\ntrue: Consistent evidence"
    assert audit_text(tmp_path, model, logged).verdict == "confirmed"
    assert audit_text(tmp_path, model, "MMAP\n2 2 0", query=[1, 0]).verdict == "confirmed"
    assert audit_text(tmp_path, model, "MMAP\n2 1 0", query=[1, 0]).verdict == "refuted"
    write(model, tmp_path / "m.uai")
    (tmp_path / "answer").write_text("MMAP\n2 2 0")
    (tmp_path / "query").write_text("2 1 0")
    command = ["audit", str(tmp_path / "m.uai"), str(tmp_path / "answer")]
    assert cli.run([*command, "--query", str(tmp_path / "query")]) == 0
    assert cli.run(command) == 2
    assert "--query" in capsys.readouterr().err


def test_mappings_hold_labels_and_lists_hold_indices(tmp_path):
    """Every name is a number or a truth value other than its index. The best assignment is (0, 1)."""
    table = np.array([[1, 9, 2], [3, 1, 5]])
    names = {"variable_names": ["1", "0"], "state_names": [["True", "False"], ["1", "2", "3"]]}
    model = Model.from_tables([2, 3], [([0, 1], table)], **names)
    assert verdict(model, assignment={"1": True, "0": "2"}) == "confirmed"
    assert verdict(model, assignment={"1": False, "0": "2"}) == "refuted"
    for listed in ([0, 1], np.array([0.0, 1.0]), ["True", "2"], [0, None]):
        assert verdict(model, assignment=listed) == "confirmed"
    with pytest.raises(InputError, match="a label or an index"):
        polytope.audit(model, assignment={"1": True, "0": 2})
    assert audit_text(tmp_path, model, "MAP 2 0 1").verdict == "confirmed"
    seen = {"0": "3"}
    result = polytope.audit(model, assignment=[0, 2], evidence=seen)
    assert (result.verdict, result.evidence, result.assignment) == ("refuted", ((1, 2),), (1, 2))
    assert verdict(model, marginals=[[2 / 7, 5 / 7], [0, 0, 1]], evidence=seen) == "confirmed"
    assert verdict(model, marginals={"1": [2 / 7, 5 / 7]}, evidence=seen) == "confirmed"
    assert verdict(model, beliefs={("1", "0"): table / table.sum()}) == "confirmed"
    assert polytope.testing.assert_marginal_map(model, {"1": False}, evidence=seen).query == (0,)


def test_a_result_brings_its_likelihoods():
    model = Model.from_tables([2, 2], [([0, 1], [[1, 2], [3, 5]])])
    result = infer(model, "exact", likelihood={0: [0.1, 0.9]})
    assert polytope.audit(model, result).verdict == "confirmed"
    assert polytope.audit(model, result, likelihood={0: [0.9, 0.1]}, diagnose=False).verdict == "refuted"
