"""The term `moments`, its rules, and the bounds on matrices behind them."""

import json
import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from flint import arb, arb_mat, ctx, fmpq, fmpq_mat
from hypothesis import given, settings, strategies as st

import polytope
from messagepassing.moments.indices import MomentIndices
from polytope.proof import matrices
from polytope.proof.certificate import Certificate
from polytope.proof.derivation import Rejected
from polytope.proof.questions import Question
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.moments import MomentRelaxation, add_moments, moment_point, moment_upper
from polytope.proof.rules.reductions import eliminate
from tests import reference
from tests.polytope.proof.test_rules import TRIANGLE
from tests.polytope.provers.test_semidefinite import NAMES, PENTAGON, small_model
from tests.proving import posed_relaxation


def is_positive_definite(matrix, shift):
    """Sylvester's criterion on matrix − shift·I, in exact fractions."""
    exact = [[fmpq(*value.as_integer_ratio()) for value in row] for row in matrix.tolist()]
    for place, row in enumerate(exact):
        row[place] -= fmpq(*shift.as_integer_ratio())
    return all(fmpq_mat([row[:k] for row in exact[:k]]).det() > 0 for k in range(1, len(exact) + 1))


@pytest.mark.parametrize("seed", reference.cases(20, 2000))
def test_eigenvalues_and_determinants_are_bounded_closely(seed):
    rng = np.random.default_rng(seed)
    order, scale = rng.integers(1, 9), rng.choice([1e-100, 1, 1e100])
    factor = rng.normal(size=(order, rng.integers(1, 9)))
    matrix = scale * (factor @ factor.T + rng.choice([0, 1e-3, -1]) * np.eye(order))
    matrix = (matrix + matrix.T) / 2
    least = matrices.least_eigenvalue(matrices.exactly(matrix))
    assert is_positive_definite(matrix, least)
    assert not is_positive_definite(matrix, float(least + 1e-11 * scale))
    if least > 1e-4 * scale:
        with ctx.workprec(300):
            excess = arb_mat(matrix.tolist()).det().log() - arb(
                matrices.least_log_determinant(matrices.exactly(matrix))
            )
            assert 0 < excess < 1e-7


def cutting(share, total):
    """Uniform states on the triangle, with each edge cut that often. M ⪰ 0 up to three quarters."""
    same = total // 2 - share // 2
    return [total // 2] * 6 + [same, share // 2, share // 2, same] * 3


def test_a_point_must_be_semidefinite_to_the_last_count():
    root, total = posed_relaxation(TRIANGLE, MomentRelaxation("sdp")), 2**52
    all_kept, one_relation = ([True] * 4, [], 1), ([False, True, True, True], [-2, -2, 3], 2)
    boundary = cutting(3 * total // 4, total)
    lower, _ = moment_point(root, boundary, total, [], *one_relation).interval.findings["optimum"]
    assert lower == pytest.approx(2.25)
    beyond = cutting(3 * total // 4 + 2, total)
    with pytest.raises(Rejected, match="not shown to be positive semidefinite"):
        moment_point(root, beyond, total, [], *all_kept)
    with pytest.raises(Rejected, match="combination is wrong"):
        moment_point(root, beyond, total, [], *one_relation)
    with pytest.raises(Rejected, match="too large"):  # 2^12 times each count would wrap round to 0
        moment_point(root, cutting(total, total), total, [], [False] * 3 + [True], [0] * 3, 2**13)
    with pytest.raises(Rejected, match="cycle inequality"):
        moment_point(
            posed_relaxation(TRIANGLE, MomentRelaxation("sdp-cycle")), boundary, total, [], *one_relation
        )


def test_a_bound_on_the_model_alone_is_no_bound_on_the_optimum():
    root = posed_relaxation(TRIANGLE, MomentRelaxation("sdp"))
    nothing = np.zeros(len(MomentIndices(root.layout).known[0]))
    with pytest.raises(Rejected, match="`eliminate` does not hold"):
        moment_upper(root, factorwise(eliminate(add_moments(root, nothing), [1, 0, 0])))
    root = posed_relaxation(TRIANGLE, MomentRelaxation("log-det"))
    with pytest.raises(Rejected, match="factor"):
        moment_upper(root, factorwise(add_moments(root, nothing)))
    certificate = polytope.relax(PENTAGON, "sdp-cycle").certificate
    with pytest.raises(Rejected, match="`add_cycles` does not hold"):
        polytope.check(
            PENTAGON, replace(certificate, question=Question("map", terms=(MomentRelaxation("sdp"),)))
        )


@cache
def relaxed(seed, name):
    return polytope.relax(small_model(seed), name)


@settings(max_examples=len(reference.cases(120, 5000)), derandomize=True, deadline=None)
@given(st.sampled_from([1, 2]), st.sampled_from(NAMES), st.data())
def test_a_damaged_certificate_is_rejected_or_true(seed, name, data):
    certificate = relaxed(seed, name).certificate
    steps = list(certificate.steps)
    number = data.draw(st.sampled_from([k for k, step in enumerate(steps) if step.arguments]))
    arguments = dict(steps[number].arguments)
    key = data.draw(st.sampled_from(sorted(arguments)))
    values = np.array(arguments[key], float)
    if values.size:
        place = data.draw(st.sampled_from([slice(None), *range(values.size)]))
        changes = [(1, 1), (1, -1), (0, 0), (-1, 0), (2, 0), (1, -1e-3), (0, 2.0**53)]
        scale, offset = data.draw(st.sampled_from(changes))
        values.flat[place] = values.flat[place] * scale + offset
    arguments[key] = values.astype(np.asarray(arguments[key]).dtype).tolist()
    steps[number] = steps[number]._replace(arguments=arguments)
    damaged = replace(certificate, steps=tuple(steps), lower=-math.inf, upper=math.inf, claims={})
    fields = json.loads(damaged.to_bytes())
    fields["moments"]["name"] = claimed = data.draw(st.sampled_from([name, name, *NAMES]))
    try:
        reread = Certificate.from_bytes(json.dumps(fields).encode())
        lower, upper = polytope.check(small_model(seed), reread).optimum
    except Rejected:
        return
    known = relaxed(seed, claimed).optimum
    assert lower <= known.upper
    assert known.lower <= upper
