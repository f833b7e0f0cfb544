"""Codes: their models, BP on whole checks, the decoding LP and its rule, each by a second route."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, sparse

import polytope
from messagepassing import (
    Budget,
    InputError,
    Model,
    decode_syndrome,
    from_check_matrix,
    from_stim,
    infer,
    read,
)
from messagepassing.factors import Parity
from polytope.proof.derivation import Rejected
from polytope.proof.questions import Question
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.parities import add_parities
from polytope.proof.rules.relaxed import NamedPolytope
from polytope.proof.rules.splits import meet
from polytope.proof.verdict import conclude, pose
from polytope.provers.relaxations import linear, parities
from polytope.provers.relaxations.outcomes import Request
from tests import reference
from tests.polytope.proof.recipes_parities import with_parities
from tests.proving import certificate_of

HAMMING = np.array([[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]])


def random_code(rng, odd_priors=(0.5, 0.5, 0.9, 0, 1)):
    """A model, a syndrome that need not be possible, and the words that have it with their log-weights."""
    bits = int(rng.integers(3, 13))
    matrix = (rng.random((rng.integers(1, bits), bits)) < rng.uniform(0.3, 0.7)).astype(int)
    priors = np.where(rng.random(bits) < 0.15, rng.choice(odd_priors, bits), rng.uniform(0.05, 0.4, bits))
    syndrome = rng.integers(2, size=len(matrix))
    words = np.array(list(itertools.product((0, 1), repeat=bits)))
    words = words[(words @ matrix.T % 2 == syndrome).all(axis=1)]
    with np.errstate(divide="ignore"):
        logs = np.log(np.where(words, priors, 1 - priors)).sum(axis=1)
    return from_check_matrix(matrix, priors), dict(enumerate(syndrome.tolist(), bits)), logs


def sparse_code(rng, bits=240, degree=6):
    matrix = np.zeros((3 * bits // degree, bits), np.uint8)
    np.bitwise_xor.at(matrix, (rng.permutation(3 * bits) // degree, np.arange(3 * bits) // 3), 1)
    error = (rng.random(bits) < 0.03).astype(np.uint8)
    return matrix, error, dict(enumerate((matrix @ error % 2).tolist(), bits))


@pytest.mark.parametrize("seed", reference.cases(40, 1500))
def test_the_search_for_codes_finds_the_likeliest_word(seed, monkeypatch):
    monkeypatch.setattr("polytope.provers.solving.direct_bound", lambda *_, **__: None)
    model, evidence, logs = random_code(np.random.default_rng(seed))
    best = logs.max(initial=-np.inf)
    solution = polytope.solve(model, evidence=evidence)
    verdict = polytope.check(model, solution.certificate)
    assert solution.error is None
    assert verdict.status == ("solved" if best > -np.inf else "infeasible")
    assert verdict.lower - 1e-12 <= best <= verdict.upper + 1e-12


@pytest.mark.parametrize("seed", reference.cases(15, 300))
def test_the_local_relaxation_is_feldmans_program(seed):
    model, evidence, logs = random_code(np.random.default_rng(seed), odd_priors=(0.5, 0.9))
    bits = min(evidence)
    own = np.log(model.tables.entries.reshape(-1, 2))
    rows, most = [np.zeros(bits)], [0]
    for factor in model.structured:
        *scope, syndrome = factor.scope
        for word in itertools.product((0, 1), repeat=len(scope)):
            if sum(word) % 2 != evidence[syndrome]:
                rows.append(np.bincount(np.array(scope, int), 2.0 * np.array(word) - 1, bits))
                most.append(sum(word) - 1)
    program = optimize.linprog(own[:, 0] - own[:, 1], rows, most, bounds=(0, 1))
    relaxation = polytope.relax(model, evidence=evidence)
    if program.success and len(logs):
        # Two links on one scope are merged, which can only tighten the relaxation.
        assert logs.max() - 1e-9 <= relaxation.upper <= own[:, 0].sum() - program.fun + 1e-6
        scopes = [factor.scope[:-1] for factor in model.structured]
        if len(set(scopes)) == len(scopes):
            assert relaxation.upper == pytest.approx(own[:, 0].sum() - program.fun, abs=1e-6)
        assert polytope.check(model, relaxation.certificate).upper == relaxation.upper
        assert len(relaxation.marginals) == bits + len(evidence)


@pytest.mark.parametrize("seed", reference.cases(40, 2000))
def test_damaged_parity_steps_prove_nothing_false(seed):
    rng = np.random.default_rng(seed)
    model, evidence, logs = random_code(rng)
    question = Question("map", tuple(evidence.items()))
    root = pose(model, question, Budget())
    bound = meet(root, factorwise(with_parities(root, rng)))
    certificate = certificate_of(model, question, bound)
    first, *rest = certificate.steps
    for name in [None, *first.arguments] * 3:
        arguments = {
            key: np.array(values, float if key == "multipliers" else int)
            for key, values in first.arguments.items()
        }
        if name and len(values := arguments[name]):
            values[rng.integers(len(values), size=2)] = rng.choice([-1, 0, 1, 2, rng.integers(40)], 2)
        damaged = replace(certificate, upper=np.inf, steps=(first._replace(arguments=arguments), *rest))
        try:
            assert polytope.check(model, damaged).upper >= logs.max(initial=-np.inf) - 1e-12
        except Rejected:
            assert name is not None


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (([1], [4], [1, 1], [1.0]), "the parity that its checks allow"),
        (([1], [4], [1, 0], [-1.0]), "negative"),
        (([1], [0], [1], [1.0]), "both parities"),
        (([1], [3], [1], [1.0]), "two states"),
        (([2], [4, 4], [], [1.0]), "the parity that its checks allow"),
        (([1], [4], [1], [1.0]), "need 2 states"),
        (([2], [4], [1, 0], [1.0]), "do not fit"),
    ],
)
def test_invalid_parity_steps_are_rejected(step, cause):
    root = pose(Model.from_tables([2, 2, 2, 3], [Parity([0, 1])]), Question("map"), Budget())
    with pytest.raises(Rejected, match=cause):
        add_parities(root, *step)


@pytest.mark.parametrize("seed", range(3))
def test_bp_on_whole_checks_agrees_with_the_general_engine(seed):
    rng = np.random.default_rng(seed)
    matrix, error, evidence = sparse_code(rng)
    priors = np.where(rng.random(240) < 0.05, error, rng.uniform(0.02, 0.2, 240))
    model = from_check_matrix(matrix, priors)
    for share in (1, 0.3):  # with most of the syndrome unknown, the beliefs stay uncertain
        given = {variable: state for variable, state in evidence.items() if rng.random() < share}
        quick, general = (
            infer(model, "bp", evidence=given),
            infer(model, "bp", evidence=given, schedule="sequential"),
        )
        assert quick.converged
        assert quick.beliefs.messages is None
        assert general.beliefs.messages is not None
        np.testing.assert_allclose(quick.marginals, general.marginals, atol=1e-6)
        assert quick.log_z == pytest.approx(general.log_z, abs=1e-5)
    decoded = decode_syndrome(model, [*evidence.values()])
    assert decoded.has_syndrome
    assert np.array_equal(decoded.bits, error)
    assert not decode_syndrome(from_check_matrix([[1, 1], [1, 1]], 0.1), [0, 1]).has_syndrome


@pytest.mark.parametrize("seed", reference.cases(20, 300))
def test_the_adaptive_program_agrees_with_the_general_one(seed):
    model, evidence, _ = random_code(np.random.default_rng(seed))
    question = Question("map", tuple(evidence.items()), terms=(NamedPolytope("local"),))
    root = pose(model, question, Budget())
    adaptive, general = (
        solver(Request("local"), root, Budget()) for solver in (parities.local, linear.linear)
    )
    assert adaptive.solution.value == pytest.approx(general.solution.value, abs=1e-6)
    if general.solution.value > -np.inf:
        optimum = conclude(model, question, meet(root, *adaptive.prove(Budget())).interval).optimum
        assert optimum == pytest.approx([general.solution.value] * 2, abs=1e-6)


def test_bp_on_a_long_chain_of_strong_and_opposed_priors_is_exact():
    priors = [([v], [0, 3.0 if v < 150 else -2.9]) for v in range(300)]
    model = Model.from_tables([2] * 300, [*priors, *(Parity([v, v + 1]) for v in range(299))], log=True)
    np.testing.assert_allclose(np.array(infer(model, "bp").marginals)[:, 0], 1 / (1 + np.exp(15)), rtol=1e-5)


def test_audit_judges_a_decoders_word():
    model = from_check_matrix(sparse.csr_array(HAMMING), 0.1)
    evidence = {7: 1, 8: 1, 9: 0}
    for word, verdict in [
        ([1, 0, 0, 0, 0, 0, 0], "confirmed"),
        ([0, 0, 0, 0, 1, 1, 0], "refuted"),
        ([0] * 7, "refuted"),
    ]:
        for assignment in (np.array(word, np.uint8), [*word, 1, 1, 0], dict(enumerate(word))):
            assert polytope.audit(model, assignment=assignment, evidence=evidence).verdict == verdict
    unseen = polytope.audit(model, assignment=[0, 0, 0, 0, 1, 1, 0], evidence={7: 1, 8: 1})
    assert (unseen.task, unseen.verdict, unseen.assignment[9]) == ("map", "refuted", unseen.assignment[3])


def test_stim_models(tmp_path):
    stim = pytest.importorskip("stim")
    text = "error(0.1) D0 D1 ^ D1 L0\r\nrepeat 2 {\r\nerror(0.2) D0 D1\r\nshift_detectors 1\r\n}\r\n"
    text += "detector D1"
    (tmp_path / "small.dem").write_bytes(text.encode())
    model = from_stim(stim.DetectorErrorModel(text))
    assert model.variable_names == ("E0", "E1", "E2", "D0", "D1", "D2", "D3", "L0")
    matrix = [[1, 1, 0], [0, 1, 1], [0, 0, 1], [0, 0, 0], [1, 0, 0]]
    assert (
        model.digest
        == from_check_matrix(matrix, [0.1, 0.2, 0.2]).digest
        == read(tmp_path / "small.dem").digest
    )
    solution = polytope.solve(model, evidence={"D0": np.True_, "D1": False})
    assert solution.assignment == (1, 0, 0, 1, 0, 0, 0, 1)
    (tmp_path / "bad.dem").write_text("error(2) D0")
    with pytest.raises(InputError, match="not a detector error model"):
        read(tmp_path / "bad.dem")


@pytest.mark.parametrize(
    "text",
    [
        f"repeat {2**32} {{\nrepeat {2**32} {{\nerror(0.1) D0\n}}\n}}",  # Stim counts 0 errors
        f"repeat 32 {{\nshift_detectors {2**59}\n}}\nerror(0.1) D0",  # and takes this for D0
        f"repeat {10**15} {{\nshift_detectors 0\n}}",
        "repeat 1000000 {\nerror(0.1)" + " D0" * 1000 + "\n}",
        "repeat 1 {\n" * 60 + "error(0.1) D0\n" + "}\n" * 60,
        "error(0.1) D5000000",
    ],
    ids=["count", "shift", "idle", "targets", "depth", "detectors"],
)
def test_a_short_stim_model_cannot_ask_for_endless_work(text):
    stim = pytest.importorskip("stim")
    with pytest.raises(InputError, match="limit"):
        from_stim(stim.DetectorErrorModel(text))


@pytest.mark.parametrize(
    ("matrix", "priors", "cause"),
    [
        ([[2, 0]], 0.1, "is 2"),
        ([1, 0], 0.1, "a matrix"),
        ([[1, 0]], [0.1] * 3, "2 bits"),
        ([[1]], 1.5, "between"),
    ],
)
def test_bad_codes_are_refused(matrix, priors, cause):
    with pytest.raises(InputError, match=cause):
        from_check_matrix(matrix, priors)
