"""A certificate that departs from the specification is rejected, even where it proves nothing false."""

import json
import math

import pytest

from polytope.proof.certificate import Certificate
from polytope.proof.checking import check
from polytope.proof.derivation import Rejected
from tests.polytope.proof.test_rules import TRIANGLE

HEADER = {
    "format": "polytope-certificate",
    "version": 1,
    "model": TRIANGLE.digest,
    "task": "map",
    "evidence": [],
    "query": None,
    "lower": "-inf",
    "upper": "inf",
}
BUCKETS = {
    "variables": [2, 1, 0],
    "shares": [65536] * 3,
    "homes": [2, 1, 0, 1, 0, 0, 1, 2, 3],
    **{name: [] for name in ("shift_ends", "shift_arities", "shift_steps", "shifts")},
}
TREE = {"left": [0, 7, 8, 9, 10, 11], "right": [1, 2, 3, 4, 5, 6], "marginals": False}


def step(rule, *premises, **arguments):
    return {"rule": rule, "premises": premises, "arguments": arguments}


def text(*steps, **header):
    return json.dumps(HEADER | {"steps": [*steps, step("meet", 0)]} | header)


def checked(text):
    return check(TRIANGLE, Certificate.from_bytes(text.encode()))


def fixing(assignment):
    return text(step("fix", 0, assignment=assignment))


MALFORMED = {
    "a claim that a later key withdraws": (text(lower=100, upper=100)[:-1] + ', "lower": "-inf"}', "repeats"),
    "evidence that a later key adds": (text()[:-1] + ', "evidence": [[0, 0]]}', "repeats"),
    "an argument twice": (fixing([0, 0, 0]).replace('{"ass', '{"assignment": [], "ass'), "repeats"),
    "a version of true": (text(version=True), "whole number"),
    "a version of 1.0": (text(version=1.0), "whole number"),
    "a later version": (text(version=3, more=1), "versions 1 and 2"),
    "version 2 with no known term": (text(version=2, claims={}, more=1), "known term"),
    "another key": (text(extra=1), "the header: its keys"),
    "a claim in quotes": (text(lower="-1"), "a claim"),
    "a claim of false": (text(lower=False), "a claim"),
    "a claim spelt out": (text(upper="Infinity"), "a claim"),
    "a claim that is not JSON": (text(upper=math.inf), "a claim"),
    "a claim that overflows": (text().replace('"inf"', "1e999"), "a claim"),
    "evidence as an object": (text(evidence={}), "not a list"),
    "evidence in threes": (text(evidence=[[0, 0, 0]]), "the header"),
    "a query as a string": (text(task="mmap", query=""), "not a list"),
    "another key in a step": (text(step("compact", 0) | {"note": ""}), "step 1: its keys"),
    "arguments as a list": (text(step("compact", 0) | {"arguments": []}), "step 1: .* not an object"),
    "an argument of null": (text(step("propagate", 0, rounds=1, parents=None)), "null"),
    "two packings": (fixing({"int8": "AAEB", "int16": "AAAAAAAA"}), "one key"),
    "a packing with another key": (fixing({"int8": "AAEB", "note": ""}), "one key"),
    "an integer that wraps round": (fixing([2**64 - 1] * 3), "beyond the range"),
    "true among integers": (fixing([0, True, 1]), "not of type integers"),
    "true among reals": (text(step("shift", 0, parents=[3], children=[0], messages=[0.5, True])), "reals"),
    "a flag of 2": (text(step("eliminate", 0, chosen=[2, 0, 0])), "range of flags"),
    "negative rounds": (text(step("propagate", 0, rounds=-3)), "negative"),
    "parents without children": (text(step("propagate", 0, rounds=1, parents=[99])), "together"),
    "spare shifts": (text(step("mini_buckets", 0, **BUCKETS | {"shifts": [1.0]})), "more entries"),
    "half a tree": (text(step("contract", 0, **TREE | {"left": [0]}), task="pr"), "needs 6 steps"),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_certificate_is_rejected_with_its_cause(name):
    malformed, cause = MALFORMED[name]
    with pytest.raises(Rejected, match=cause):
        checked(malformed)


def test_only_utf_8_is_read():
    with pytest.raises(Rejected, match="utf-8"):
        Certificate.from_bytes(text().encode("utf-16"))


def test_a_real_may_be_written_as_a_long_integer():
    steps = step("prune", 0, threshold=10**30), step("factorwise", 1), step("meet", 0, 2)
    assert checked(json.dumps(HEADER | {"steps": steps})).upper == 1e30


def test_a_verdict_shows_an_empty_query():
    fields = HEADER | {"task": "mmap", "query": [], "steps": [step("contract", 0, **TREE)]}
    lines = checked(json.dumps(fields)).lines()
    assert ["query", "no", "variable"] in [line.split() for line in lines]


def test_white_space_and_the_order_of_keys_and_of_evidence_are_free():
    fields = json.loads(text(step("mini_buckets", 0, **BUCKETS)))
    assert checked(json.dumps(fields, indent=2, sort_keys=True)).status == "bounded"
    assert checked(text(evidence=[[2, 0], [0, 1]])).evidence == ((0, 1), (2, 0))


@pytest.mark.parametrize("first", [step("fix", 0, assignment=[-1] * 3), step("eliminate", 0, chosen=[0] * 3)])
def test_an_observed_variable_goes_at_the_first_reduction(first):
    checked(text(first, step("eliminate", 1, chosen=[0, 0]), evidence=[[0, 0]]))
    with pytest.raises(Rejected, match="each variable needs a flag"):
        checked(text(first, step("eliminate", 1, chosen=[0, 0, 0]), evidence=[[0, 0]]))
