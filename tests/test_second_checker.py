"""Polytope's checker agrees with one that was written from the specification alone."""

import ast
import base64
import json
import random
import re
import sys
from dataclasses import replace
from itertools import combinations
from math import inf
from pathlib import Path

import numpy as np
import pytest

import messagepassing
import polytope
from messagepassing import Model, generators
from polytope.proof.certificate import Line
from tests import second_checker
from tests.second_checker import Invalid, NotCovered

TESTS = Path(__file__).parent
COVERED = {rule.__name__ for rule in second_checker.RULES}
# What `solve` wrote with one thread and little memory, and for odd_cycle what `relax` wrote.
STORED = sorted(TESTS.glob("data/certificates/*.json"))
RELEASED = sorted(TESTS.glob("polytope/proof/version1/*.json"))
EXAMPLES = [
    json.loads(block)
    for page in [TESTS.parent / "docs/certificate.md", *sorted(TESTS.parent.glob("docs/rules/*.md"))]
    for block in re.findall(r"^```json\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
]
CUT = np.array([[0.0, 1.0], [1.0, 0.0]])
TRIANGLE = Model.from_tables([2, 2, 2], [(edge, CUT) for edge in combinations(range(3), 2)], log=True)


def max_cut(vertices):
    rng = np.random.default_rng(0)
    tables = [(edge, CUT * rng.integers(-3, 4)) for edge in combinations(range(vertices), 2)]
    return Model.from_tables([2] * vertices, tables, log=True)


GENERATED = {
    "grid": (generators.grid(5, coupling=3, seed=1), {}),
    "torus": (generators.spin_glass(6, periodic=True, field=0.1, seed=1), {}),
    "observed torus": (generators.spin_glass(5, periodic=True, seed=2), {3: 1, 17: 0}),
    "max-cut": (max_cut(10), {}),
    "three states": (generators.grid(4, states=3, tables="random", coupling=3), {}),
    "observed states": (generators.grid(4, states=4, tables="random", seed=3), {5: 3}),
    "triples with zeros": (generators.random_factor_graph(12, 22, arity=3, zeros=0.2), {}),
    "observed quadruples": (generators.random_factor_graph(9, 6, arity=4, seed=1), {2: 1}),
}


def as_lists(model):
    scopes = [[int(v) for v in factor.scope] for factor in model.factors]
    tables = [factor.log_table.ravel().tolist() for factor in model.factors]
    return [int(size) for size in model.cardinalities], scopes, tables


def stored(path):
    return messagepassing.read(path.with_suffix(".LG")), json.loads(path.read_bytes())


def rules_of(certificate):
    return {step["rule"] for step in certificate["steps"]}


def is_covered(certificate):
    return certificate["task"] == "map" and rules_of(certificate) <= COVERED


def step(rule, *premises, **arguments):
    return {"rule": rule, "premises": list(premises), "arguments": arguments}


def without_claim(model, steps):
    header = {"format": "polytope-certificate", "version": 1, "task": "map", "evidence": [], "query": None}
    digest = second_checker.digest(*as_lists(model))
    return header | {"model": digest, "lower": "-inf", "upper": "inf", "steps": steps}


def agreed(model, certificate):
    """The exact (lower, upper, assignment) that both checkers find, or None if both reject."""
    data = certificate if isinstance(certificate, bytes) else json.dumps(certificate).encode()
    try:
        first = polytope.check(model, polytope.Certificate.from_bytes(data))
    except polytope.Rejected:
        with pytest.raises(Invalid):
            second_checker.check(*as_lists(model), data)
        return None
    lower, upper, assignment = second_checker.check(*as_lists(model), data)
    assert first.lower <= lower <= upper <= first.upper
    assert [float(lower), float(upper)] == pytest.approx([first.lower, first.upper], rel=0, abs=1e-9)
    assert assignment == (None if first.assignment is None else list(first.assignment))
    return lower, upper, assignment


def assert_accepted_if_covered(model, certificate):
    if is_covered(certificate):
        assert agreed(model, certificate)
    else:
        with pytest.raises(NotCovered):
            second_checker.check(*as_lists(model), json.dumps(certificate).encode())


def test_the_second_checker_is_short_and_imports_only_the_standard_library():
    source = Path(second_checker.__file__).read_text()
    nodes = list(ast.walk(ast.parse(source)))
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert imported <= sys.stdlib_module_names
    assert len(source.splitlines()) <= 400


@pytest.mark.parametrize("relaxation", ["local", "cycle"])
@pytest.mark.parametrize("name", GENERATED)
def test_relaxations(name, relaxation):
    model, evidence = GENERATED[name]
    result = polytope.relax(model, relaxation, evidence=evidence)
    # The second checker knows no terms, so it gets the steps up to the bound on V, in version 1.
    proof = result.certificate
    steps = proof.steps[: [step.rule for step in proof.steps].index("factorwise") + 1]
    steps += (Line("meet", (0, len(steps)), {}),)
    plain = replace(proof, question=replace(proof.question, terms=()), lower=-inf, steps=steps, claims={})
    _, upper, _ = agreed(model, plain.to_bytes())
    assert float(upper) == pytest.approx(result.value, abs=1e-6)


@pytest.mark.parametrize("name", GENERATED)
def test_solutions(name):
    """Which prover finishes first may depend on the clock, so the stored certificates carry the coverage."""
    model, evidence = GENERATED[name]
    solution = polytope.solve(model, evidence=evidence, threads=1)
    assert_accepted_if_covered(model, json.loads(solution.certificate.to_bytes()))


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_stored_certificates(path):
    model, _ = stored(path)
    assert agreed(model, path.read_bytes())


def test_every_covered_rule_is_tested():
    """No small run of `solve` kept an `inherit`, so an example and the next test cover that rule."""
    real = set().union(*(rules_of(json.loads(path.read_bytes())) for path in STORED))
    assert real == COVERED - {"inherit"}
    assert any("inherit" in rules_of(example) for example in EXAMPLES if is_covered(example))


@pytest.mark.parametrize("name", ["branch_and_cut_open", "branch_and_bound"])
def test_each_problem_of_a_real_tree_inherits_in_both_checkers_or_in_neither(name):
    model, certificate = stored(TESTS / f"data/certificates/{name}.json")
    steps = certificate["steps"]
    outcomes = set()
    for end in range(1, 9):
        tail = [step("factorwise", 0), step("inherit", end, end + 1), step("meet", 0, end + 2)]
        outcomes.add(agreed(model, without_claim(model, steps[:end] + tail)) is None)
    assert outcomes == {True, False}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example["steps"][0]["rule"])
def test_the_examples_of_the_specification(example):
    if example["version"] == 1:
        assert_accepted_if_covered(TRIANGLE, example)
    else:  # it must not answer a question that it has read only in part
        with pytest.raises(Invalid):
            second_checker.check(*as_lists(TRIANGLE), json.dumps(example).encode())
    if is_covered(example):
        assert agreed(TRIANGLE, example)[:2] == (float(example["lower"]), float(example["upper"]))


def test_released_certificates():
    """Their models hold weights. Weights of 0 and 1 have exact logs, so only the digest needs replacing."""
    replayed = 0
    for path in filter(lambda path: is_covered(json.loads(path.read_bytes())), RELEASED):
        certificate = json.loads(path.read_bytes())
        model = messagepassing.read(path.with_suffix(".uai"))
        cardinalities, scopes, logs = as_lists(model)
        assert {entry for table in logs for entry in table} <= {0, -inf}
        weights = [np.exp(table).tolist() for table in logs]
        assert second_checker.digest(cardinalities, scopes, weights, logs=False) == certificate["model"]

        first = polytope.check(model, path)
        certificate["model"] = second_checker.digest(cardinalities, scopes, logs)
        second = second_checker.check(cardinalities, scopes, logs, json.dumps(certificate).encode())
        assert second == (first.lower, first.upper, list(first.assignment))
        replayed += 1
    assert replayed > 0


def damage(certificate, rng):
    """Change one premise, or change, drop or repeat one number among the arguments."""
    victim = rng.choice(certificate["steps"])
    arguments = victim["arguments"]
    if not arguments or rng.random() < 0.2:
        premises = victim["premises"]
        premises[rng.randrange(len(premises))] = rng.randrange(len(certificate["steps"]))
        return
    name = rng.choice(sorted(arguments))
    if isinstance(arguments[name], dict):
        [(packing, text)] = arguments[name].items()
        arguments[name] = np.frombuffer(base64.b64decode(text), np.dtype(packing).newbyteorder("<")).tolist()
    items = arguments[name]
    if not isinstance(items, list):
        arguments[name] += rng.choice([-1, 1])
    elif items:
        at = rng.randrange(len(items))
        old = items[at]
        items[at : at + 1] = rng.choice([[old + 1], [old - 1], [-old], [0], [], [old, old]])


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_damaged_steps_are_rejected_by_both_or_bounded_soundly_by_both(path):
    model, original = stored(path)
    least, most, _ = agreed(model, original)
    rng = random.Random(0)
    outcomes = []
    for _ in range(15):
        certificate = json.loads(path.read_bytes()) | {"lower": "-inf", "upper": "inf"}
        damage(certificate, rng)
        outcomes.append(agreed(model, certificate))
    for lower, upper, _ in filter(None, outcomes):
        assert lower <= most
        assert upper >= least
    assert None in outcomes
    assert any(outcomes)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"upper": 2', '"upper": 1.999'),
        ('"lower": 2', '"lower": 2.001'),
        ('"upper": 2', '"upper": 1e999'),
        ('"upper": 2', '"upper": 2, "upper": 2'),
        ('"model": "0', '"model": "1'),
        ('"version": 1', '"version": 1.0'),
        ('"query": null', '"query": []'),
        ('"evidence": []', '"evidence": [[0, 2]]'),
        ('"evidence": []', '"evidence": [[0, 0], [0, 0]]'),
        ('"odd": [1, 1, 1]', '"odd": [1, 1, 0]'),
        ('"links": [0, 1, 2]', '"links": [0, 1, 1]'),
        ('"multipliers": [1]', '"multipliers": [NaN]'),
        ('"multipliers": [1]', '"multipliers": null'),
        ('"multipliers": [1]', '"multipliers": {"float32": "AACAfw=="}'),
        ('"multipliers": [1]', '"multipliers": {"float32": "AACA"}'),
        ('"assignment": [0, 1, 1]', '"assignment": [0, 1, 1.0]'),
        ('"assignment": [0, 1, 1]', '"assignment": [0, 1, -1]'),
        ('"assignment": [0, 1, 1]', '"assignment": [0, 1, 1], "extra": 0'),
        ('"premises": [0, 2, 4]', '"premises": [1, 2]'),
        ("{}}]}", "{}}"),
    ],
)
def test_damaged_files_are_rejected_by_both(old, new):
    text = json.dumps(EXAMPLES[0])
    assert old in text
    assert agreed(TRIANGLE, text.replace(old, new).encode()) is None


def test_the_sum_of_the_multipliers_is_rounded_down_in_both():
    model = Model.from_tables([2], [([0], [-inf, -inf])], log=True)
    loops = {"node_variables": [0], "node_sides": [0, 1], "link_factors": [0], "link_ends": [0, 0]}
    cycles = step("add_cycles", 0, **loops, lengths=[1, 1], links=[0, 0], odd=[1, 1], multipliers=[1, 1e-30])
    steps = [cycles, step("factorwise", 1), step("round_down", 1, 2), step("meet", 0, 3)]
    assert agreed(model, without_claim(model, steps)) == (-inf, -inf, None)


def test_a_model_with_no_variables_has_the_empty_assignment():
    model = Model.from_tables([], [([], np.array(1.5))], log=True)
    assert agreed(model, without_claim(model, [step("factorwise", 0)])) == (1.5, 1.5, [])


def test_a_repeated_loser_costs_twice():
    model = Model.from_tables([2], [([0], [1, 4])], log=True)
    steps = [step("dominate", 0, losers=[1, 1], winners=[0, 0]), step("factorwise", 1), step("meet", 0, 2)]
    assert agreed(model, without_claim(model, steps)) == (-inf, 7, None)
