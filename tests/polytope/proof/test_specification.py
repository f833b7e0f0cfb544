"""The specification states each rule as the checker has it, and its examples are right."""

import hashlib
import inspect
import re
import struct
from pathlib import Path
from typing import get_args

import pytest

from polytope.proof.certificate import Certificate
from polytope.proof.checking import check
from polytope.proof.derivation import ARGUMENT_TYPES, RULES, Bound, Problem
from polytope.proof.questions import Question
from polytope.proof.rounding import EPSILON
from polytope.proof.rules.cycles import add_cycles
from polytope.proof.rules.reductions import eliminate, fix
from polytope.proof.rules.shifts import shift
from polytope.proof.verdict import pose
from tests.polytope.proof.test_format import step, text
from tests.polytope.proof.test_rules import CYCLE, TRIANGLE
from tests.proving import posed

DOCS = Path(__file__).parents[3] / "docs"
PAGES = [DOCS / "certificate.md", *sorted((DOCS / "rules").glob("*.md"))]
SPECIFICATION = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
EXAMPLES = re.findall(r"```json\n(.*?)```", SPECIFICATION, re.DOTALL)


def kind_of(annotation):
    if issubclass(annotation, Problem):
        return "problem"
    return "bound" if issubclass(annotation, Bound) else "split"


@pytest.mark.parametrize("name", RULES)
def test_each_rule_is_specified_with_its_premises_and_types(name):
    signature, premises, arguments = inspect.signature(RULES[name]), [], []
    for parameter in signature.parameters.values():
        kind = get_args(parameter.annotation)[0] if parameter.default is None else parameter.annotation
        if kind not in ARGUMENT_TYPES:
            premises.append(kind_of(kind) + "…" * (parameter.kind is parameter.VAR_POSITIONAL))
        elif parameter.default is parameter.empty:
            arguments.append(f"{parameter.name}: {ARGUMENT_TYPES[kind].name}")
        else:
            arguments.append(f"[{parameter.name}: {ARGUMENT_TYPES[kind].name}]")
    inside = "; ".join(", ".join(group) for group in (premises, arguments) if group)
    assert f"    {name}({inside}) → {kind_of(signature.return_annotation)}\n" in SPECIFICATION


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_each_example_proves_exactly_its_claim(number):
    certificate = Certificate.from_bytes(EXAMPLES[number].encode())
    verdict = check(TRIANGLE, certificate)
    assert (verdict.lower, verdict.upper) == (certificate.lower, certificate.upper)


def test_the_digest_is_as_specified():
    integers = [1, 3, 3, 2, 2, 2, 2, 2, 2, 0, 1, 0, 2, 1, 2]
    digest = hashlib.sha256(struct.pack("<15q12d", *integers, *[0, 1, 1, 0] * 3)).hexdigest()
    assert digest == TRIANGLE.digest
    assert digest in EXAMPLES[0]


def test_the_packed_arrays_are_as_specified():
    arrays = {"a": {"int16": "AQD+/w=="}, "b": {"float32": "AAAAPw=="}}
    read = Certificate.from_bytes(text(step("shift", 0, **arrays)).encode()).steps[0].arguments
    assert (read["a"].tolist(), read["b"].tolist()) == ([1, -2], [0.5])


def test_the_worked_tables_are_as_specified():
    root = posed(TRIANGLE)
    observed = pose(TRIANGLE, Question("map", ((0, 1),)), root.budget)
    assert observed.graph.theta.tolist() == [0, 1, 0, 1, 0, 0, 1, 1, 0]
    assert shift(root, [3], [1], [5, 7]).graph.theta[2:10].tolist() == [5, 7, 0, 0, -5, -6, -4, -7]
    assert fix(root, [-1, 1, -1]).graph.theta.tolist() == [1, 0, 1, 0, 0, 1, 1, 0]
    assert eliminate(root, [1, 0, 0]).graph.theta.tolist() == [0, 0, 0, 0, 2, 2, 2, 2]


def test_add_cycles_tests_each_of_its_two_passes_for_whole_numbers():
    """Two halves round in the first pass. Their sum is whole, so the second pass counts S as 0."""
    twice = {name: 2 * CYCLE[name] for name in ("lengths", "links", "odd")}
    child = add_cycles(posed(TRIANGLE), **CYCLE | twice | {"multipliers": [0.5, 0.5]})
    assert child.entries.middle[6:10].tolist() == [1, 1, 1, 1]
    assert child.entries.radius[6:10].tolist() == [EPSILON + 2 * EPSILON**2, 0, 0, EPSILON + 2 * EPSILON**2]
