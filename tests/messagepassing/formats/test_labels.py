"""A value means its label, and what could be either a label or an index is refused."""

import pickle

import numpy as np
import pytest

from messagepassing import InputError, Model, infer
from messagepassing.formats import Index, as_evidence, as_query, listed_evidence

STATES = {
    "Noisy": ["True", "False"],
    "Stars": ["1", "2", "3"],
    "Dose": ["0.1", "1.0", "2.0"],
    "Kids": ["0", "1", "2+"],
    "Rain": ["yes", "no"],
}
NAMED = Model.from_tables(
    [*map(len, STATES.values())], [], variable_names=STATES, state_names=STATES.values()
)
NUMBERED = Model.from_tables([2] * 3, [], variable_names=[1, 2, 3], state_names=[[1, 2]] * 3)


@pytest.mark.parametrize(
    ("name", "values", "label"),
    [
        ("Noisy", [True, np.True_, "true", 1.0, "@0", Index(0)], "True"),
        ("Noisy", [False, np.False_, "FALSE", "@1"], "False"),
        ("Stars", ["2", 2.0, np.float32(2), "2.0", "@1", Index(1)], "2"),
        ("Stars", [3, np.int64(3), "@2"], "3"),
        ("Dose", [0.1, np.float32(0.1), "1e-1"], "0.1"),
        ("Dose", [2, "2"], "2.0"),
        ("Kids", [2, "2", "2+"], "2+"),
        ("Rain", [1, "1", "NO"], "no"),
    ],
)
def test_a_value_means_its_label(name, values, label):
    for value in values:
        assert as_evidence(NAMED, {name: value}) == {[*STATES].index(name): STATES[name].index(label)}


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"Stars": 2}, "give '2' for the label, or give '@2' for the state at that index, '3'"),
        ({1: np.int64(1)}, "could be a label or an index"),
        ({"Noisy": 1}, "give 'True' for the label, or give '@1' for the state at that index, 'False'"),
        ({"Noisy": "0"}, "could be a label or an index"),
        ({"Stars": "0"}, r"no state 0 \(it has 1, 2, 3\); give '@0'"),
        ({"Stars": 0}, "no state 0"),
        ({"Stars": "@3"}, "no state @3"),
        ({"Rain": True}, "no state True"),
        ({"Rain": 1.0}, "no state 1.0"),
        ({"Stars": float("nan")}, "no state nan"),
        ({"rain": "yes", 4: 1}, "observed in two states"),
        ([("Stars", 2)], "pairs of indices"),
    ],
)
def test_what_could_mean_something_else_is_refused(evidence, message):
    with pytest.raises(InputError, match=message):
        as_evidence(NAMED, evidence)


def test_beside_an_index_0_and_1_are_not_truth_values():
    assert as_evidence(NAMED, {0: 1}) == as_evidence(NAMED, {0: False}) == {0: 1}


def test_without_names_the_indices_are_the_labels():
    model = Model.from_tables([2, 3], [])
    assert as_evidence(model, {0: True, "1": 2.0}) == {0: 1, 1: 2}
    with pytest.raises(InputError, match=r"no state 0\.5"):
        as_evidence(model, {0: 0.5})


def test_variables_that_are_named_by_numbers():
    assert as_evidence(NUMBERED, {"1": "1", 3: 2}) == {0: 0, 2: 1}
    for query in (["1", 3], ["@0", "@2"], np.array([2, 0]), range(0, 3, 2)):
        assert as_query(NUMBERED, query) == (0, 2)
    with pytest.raises(InputError, match="give '1' for the label, or give '@1' for the variable"):
        as_evidence(NUMBERED, {1: "1"})
    with pytest.raises(InputError, match="could be a label or an index"):
        as_query(NUMBERED, [1, 2])


def test_what_was_resolved_keeps_its_meaning():
    result = infer(NUMBERED, "exact", evidence={"2": "2"}, query=["3"])
    evidence, query = pickle.loads(pickle.dumps((result.evidence, result.query)))
    for form in (evidence, dict(evidence), [[1, 1]], np.array([[1, 1]])):
        assert as_evidence(NUMBERED, form) == {1: 1}
    assert as_query(NUMBERED, list(query)) == (2,)


def test_a_list_of_states_holds_indices_or_names():
    for states in (np.array([1, 0, 1]), np.array([1, 0, 1], np.float32), [1, "1", "2"]):
        assert as_evidence(NUMBERED, listed_evidence(states)) == {0: 1, 1: 0, 2: 1}
    assert as_evidence(NAMED, listed_evidence([True, None, 2])) == {0: 0, 2: 2}
