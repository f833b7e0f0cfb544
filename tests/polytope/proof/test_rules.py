"""Each rule does its job on a case worked by hand, and each false step is rejected by name."""

import math
from dataclasses import replace

import numpy as np
import pytest

from messagepassing.budget import Budget, OverBudget
from messagepassing.model import Model
from polytope.proof.certificate import Certificate
from polytope.proof.checking import check
from polytope.proof.derivation import Rejected
from polytope.proof.questions import Question
from polytope.proof.rules.contraction import contract
from polytope.proof.rules.cycles import add_cycles
from polytope.proof.rules.maxima import (
    dominate,
    factorwise,
    least_score,
    prune,
    refute,
    round_down,
    score_lattice,
)
from polytope.proof.rules.reductions import compact, eliminate, fix
from polytope.proof.rules.shifts import add_factors, propagate
from polytope.proof.rules.splits import branch, components, inherit, join, meet, part
from polytope.proof.verdict import conclude, pose
from tests.proving import certificate_of, posed

CUT = np.array([[0.0, 1.0], [1.0, 0.0]])
TRIANGLE = Model.from_tables([2, 2, 2], [([[0, 1], [0, 2], [1, 2]], CUT)], log=True)
CYCLE = {
    "node_variables": [0, 1, 2],
    "node_sides": [0, 1] * 3,
    "link_factors": [3, 4, 5],
    "link_ends": [0, 1, 0, 2, 1, 2],
    "lengths": [3],
    "links": [0, 1, 2],
    "odd": [1, 1, 1],
    "multipliers": [1.0],
}


@pytest.fixture
def certificate():
    root = posed(TRIANGLE)
    bound = meet(root, factorwise(add_cycles(root, **CYCLE)), factorwise(fix(root, [0, 1, 1])))
    return certificate_of(TRIANGLE, Question("map"), bound)


def test_one_cycle_inequality_closes_the_frustrated_triangle(certificate):
    verdict = check(TRIANGLE, certificate)
    assert factorwise(posed(TRIANGLE)).upper == 3
    assert (verdict.status, verdict.lower, verdict.upper, verdict.assignment) == ("solved", 2, 2, (0, 1, 1))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"multipliers": [-1.0]}, "negative"),
        ({"multipliers": [math.nan]}, "NaN"),
        ({"odd": [1, 1, 0]}, "even number"),
        ({"links": [0, 1, 1]}, "open"),
        ({"links": [0, 1, -1]}, "out of range"),
        ({"link_factors": [3, 4, 6]}, "out of range"),
        ({"link_factors": [3, 3, 5]}, "not in its factor"),
        ({"links": [0.0, 1.5, 2.0]}, "not of type"),
    ],
)
def test_a_false_cycle_is_rejected_at_its_step(certificate, change, cause):
    first, *rest = certificate.steps
    with pytest.raises(Rejected, match=f"step 1 .'add_cycles'.*{cause}"):
        check(TRIANGLE, replace(certificate, steps=(first._replace(arguments=CYCLE | change), *rest)))


@pytest.mark.parametrize("claim", [{"upper": 1.9999999}, {"lower": 2.0000001}, {"upper": math.nan}])
def test_a_claim_beyond_the_steps_is_rejected(certificate, claim):
    with pytest.raises(Rejected, match=r"step 5: .* prove only"):
        check(TRIANGLE, replace(certificate, **claim))


def test_a_certificate_is_bound_to_its_model(certificate):
    with pytest.raises(Rejected, match="another model"):
        check(replace(TRIANGLE, is_log=False), certificate)


def test_every_truncation_is_rejected(certificate):
    data = certificate.to_bytes().rstrip()
    for length in range(len(data)):
        with pytest.raises(Rejected, match="cut short"):
            Certificate.from_bytes(data[:length])


def test_a_boolean_is_no_index(certificate):
    with pytest.raises(Rejected, match="whole number"):
        Certificate.from_bytes(certificate.to_bytes().replace(b'"evidence": []', b'"evidence": [[true, 0]]'))


def test_a_signalling_nan_is_rejected_without_a_warning():
    with pytest.raises(Rejected, match="NaN"):
        add_cycles(posed(TRIANGLE), **CYCLE | {"multipliers": np.array([0x7F800001], "<i4").view("<f4")})


def test_line_ends_and_a_byte_order_mark_change_nothing(certificate):
    saved = b"\xef\xbb\xbf" + certificate.to_bytes().replace(b"\n", b"\r\n")
    assert check(TRIANGLE, Certificate.from_bytes(saved)).upper == 2


def test_long_arrays_survive_packing_exactly(certificate):
    arrays = {
        "a": np.arange(40) * 1000,
        "b": np.linspace(0, 1, 40),
        "c": np.full(40, 0.5),
        "d": np.ones(40, bool),
    }
    packed = replace(certificate, steps=(certificate.steps[0]._replace(arguments=arrays),))
    read = Certificate.from_bytes(packed.to_bytes()).steps[0].arguments
    assert {name: array.tolist() for name, array in read.items()} == {
        k: v.tolist() for k, v in arrays.items()
    }


def test_a_lower_bound_on_a_maximum_needs_a_witness():
    root = posed(Model.from_tables([2], [([0], [1, 5])], log=True))
    assert factorwise(root).lower == 5
    assert conclude(Model.from_tables([2], []), Question("map"), factorwise(root).interval).lower == -math.inf


def test_cuts_of_a_triangle_are_even_so_its_bound_rounds_down_to_two():
    root = posed(TRIANGLE)
    assert score_lattice(root) == (0, 2)
    assert round_down(root, factorwise(root)).upper == 2
    for summed_or_fractional in (
        posed(TRIANGLE, "pr"),
        posed(replace(TRIANGLE, entries=TRIANGLE.entries / 3)),
    ):
        with pytest.raises(Rejected, match="whole"):
            round_down(summed_or_fractional, factorwise(summed_or_fractional))


def test_an_upper_bound_below_every_score_proves_infeasibility():
    must_differ = replace(TRIANGLE, is_log=False)
    for question in (Question("map"), Question("pr"), Question("mmap", (), (0,))):
        root = pose(must_differ, question, Budget())
        below = factorwise(add_cycles(root, **CYCLE | {"multipliers": [5.0]}))
        assert -math.inf < below.upper < least_score(root) == 0
        proof = refute(root, below)
        certificate = certificate_of(must_differ, question, proof)
        assert check(must_differ, certificate).status == "infeasible"


def test_an_upper_bound_that_a_score_may_reach_refutes_nothing():
    for table, log in ([0, 0.3], False), ([-math.inf, 3], True):
        root = posed(Model.from_tables([2], [([0], table), ([], 7)], log=log))
        assert least_score(root) == pytest.approx(10 if log else math.log(2.1))
        with pytest.raises(Rejected, match="not below every"):
            refute(root, factorwise(root))


def test_marginals_are_solved_only_when_each_is_within_the_gap():
    def status(marginals, gap=None):
        bound = contract(posed(TRIANGLE, "mar"), [0, *range(7, 12)], range(1, 7), marginals)
        return conclude(TRIANGLE, Question("mar"), bound.interval, gap).status

    assert status(marginals=False) == status(marginals=False, gap=0.9) == "bounded"
    assert status(marginals=True) == status(marginals=False, gap=1) == "solved"


def test_zeros_spread_along_a_chain():
    root = posed(Model.from_tables([2] * 3, [([0], [0, 1]), ([[0, 1], [1, 2]], np.eye(2))]))
    small = compact(propagate(root, 10))
    assert small.layout.variable_count == 0
    assert small.assignment_in(root, np.zeros(0, np.int64)).tolist() == [1, 1, 1]


def test_pruning_keeps_its_threshold_as_a_floor():
    root = posed(Model.from_tables([3], [([0], [1, 4, 5])], log=True))
    assert prune(root, 3).graph.unary.tolist() == [-math.inf, 4, 5]
    assert factorwise(prune(root, 7)).about(root.origin).upper == 7


def test_a_wrong_dominance_claim_costs_its_loss():
    root = posed(Model.from_tables([2], [([0], [1, 4])], log=True))
    assert factorwise(dominate(root, [0], [1])).about(root.origin)[:2] == (4, 4)
    assert factorwise(dominate(root, [1], [0])).about(root.origin)[:2] == pytest.approx((1, 4))


def test_steps_that_do_not_follow_are_rejected():
    root, mixed = posed(TRIANGLE), posed(TRIANGLE, "mmap", (0,))
    first, second = (factorwise(part(branch(root, 0, [0, 1]), index)) for index in (0, 1))
    for attempt, cause in [
        (lambda: eliminate(mixed, [1, 0, 0]), "sum must go first"),
        (lambda: eliminate(root, [1, 1, 0]), "share a factor"),
        (lambda: dominate(mixed, [2], [3]), "summed"),
        (lambda: dominate(root, [0, 1], [1, 0]), "also a loser"),
        (lambda: components(root, [0, 0, 1]), "joins two parts"),
        (lambda: join(first), "one for each part"),
        (lambda: join(first, second), "one for each part"),
        (lambda: inherit(add_cycles(root, **CYCLE), factorwise(root)), "raised the value"),
        (lambda: meet(root, factorwise(mixed)), "unrelated"),
        (lambda: meet(root, root.bound(0, 0)), "not a Bound"),
    ]:
        with pytest.raises(Rejected, match=cause):
            attempt()


def test_a_huge_table_is_refused_before_it_is_made():
    with pytest.raises(OverBudget, match="MB"):
        add_factors(posed(Model.from_tables([2] * 70, [])), [70], range(70))
