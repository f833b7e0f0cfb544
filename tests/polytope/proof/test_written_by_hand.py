import json

import pytest

import polytope
from messagepassing import Model


def certificate(model, steps):
    header = {"format": "polytope-certificate", "version": 1, "model": model.digest, "task": "pr"}
    claim = {"evidence": [], "query": None, "lower": "-inf", "upper": "inf"}
    lines = [{"rule": rule, "premises": premises, "arguments": given} for rule, premises, given in steps]
    return polytope.Certificate.from_bytes(json.dumps({**header, **claim, "steps": lines}).encode())


def test_the_marginals_that_join_lifts_count_against_the_memory_limit():
    model = Model.from_tables([100, 2000], [([1], [1.0] + [0.0] * 1999)])
    steps, bounds = [("condition", [0], {"variable": 0})], []
    for index in range(100):
        steps.append(("part", [1], {"index": index}))
        steps.append(("compact", [len(steps)], {}))
        steps.append(("contract", [len(steps)], {"left": [], "right": [], "marginals": True}))
        bounds.append(len(steps))
    proof = certificate(model, [*steps, ("join", bounds, {})])
    assert polytope.check(model, proof).status == "solved"
    with pytest.raises(polytope.Rejected, match=r"join.*over the limit"):
        polytope.check(model, proof, memory="1MB")


def test_surplus_padding_is_rejected():
    model = Model.from_tables([2], [])
    with pytest.raises(polytope.Rejected, match="padding"):
        polytope.check(model, certificate(model, [("probe", [0], {"states": {"int8": "AAAA===="}})]))
