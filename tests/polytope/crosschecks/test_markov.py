import numpy as np
import pytest

from messagepassing import InputError
from polytope.crosschecks.markov import check_matrix, check_samples, exact_matrix

STATES, TARGET = [0, 1, 2], [1, 2, 5]
ROTATION = np.roll(np.eye(3), 1, axis=1)


def metropolis(proposal):
    """Steps round a ring. It lacks Hastings' correction, so it is right only for an even proposal."""

    def step(state, choose):
        other = (state + 1 + choose(proposal)) % 3
        acceptance = min(1, TARGET[other] / TARGET[state])
        return other if choose([1 - acceptance, acceptance]) else state

    return step


def sampled(step):
    return lambda state, rng: step(state, lambda w: int(rng.random() * sum(w) >= w[0]))


def test_the_exact_matrix_follows_every_choice():
    expected = [[0, 0.5, 0.5], [0.25, 0.25, 0.5], [0.1, 0.2, 0.7]]
    assert exact_matrix(metropolis([1, 1]), STATES) == pytest.approx(np.array(expected))


def test_the_gap_of_two_states():
    check = check_matrix([[0.9, 0.1], [0.2, 0.8]], [2, 1])
    assert (check.passed, check.reversible, check.spectral_gap) == (True, True, pytest.approx(0.3))


def test_each_property_can_fail_alone():
    rotation, stuck = check_matrix(ROTATION, [1, 1, 1]), check_matrix(np.eye(3), TARGET)
    assert (rotation.passed, rotation.reversible, rotation.spectral_gap) == (True, False, pytest.approx(0))
    assert (stuck.stationary, stuck.irreducible, stuck.passed) == (True, False, False)
    assert not check_matrix([[1, 0.5], [0, 0.5]], [1, 1]).stationary


def test_a_missing_hastings_correction_fails_both_ways():
    assert check_samples(sampled(metropolis([1, 1])), STATES, TARGET, reversible=True).passed
    assert not check_samples(sampled(metropolis([1, 3])), STATES, TARGET).passed
    assert not check_matrix(exact_matrix(metropolis([1, 3]), STATES), TARGET).passed


def test_samples_show_irreversibility_and_impossible_moves():
    def rotate(state, _):
        return (state + 1) % 3

    assert check_samples(rotate, STATES, [1, 1, 1], matrix=ROTATION, samples=300).passed
    assert not check_samples(rotate, STATES, [1, 1, 1], reversible=True, samples=300).passed
    assert check_samples(rotate, STATES, [1, 1, 0], samples=30).p_value == 0


def test_a_correct_kernel_fails_no_more_often_than_stated():
    step = sampled(metropolis([1, 1]))
    checks = [
        check_samples(step, STATES, TARGET, samples=50, error_rate=0.2, seed=seed) for seed in range(200)
    ]
    assert 0 < sum(not check.passed for check in checks) <= 40


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: exact_matrix(lambda state, _: state + 1, STATES), "moved to 3"),
        (
            lambda: exact_matrix(lambda _, choose: sum(iter(lambda: choose([1, 1]), 1)), STATES),
            "random choices",
        ),
        (lambda: check_matrix(np.eye(2), TARGET), "3 by 3"),
        (lambda: check_matrix(np.eye(2), [0, 0]), "not all zero"),
        (lambda: check_samples(min, range(5000), np.ones(5000)), "the limit is 4,096"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
