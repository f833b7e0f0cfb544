import math
from fractions import Fraction

import numpy as np
import pytest

from messagepassing import InputError, Model
from messagepassing.budget import Budget, bytes_in
from messagepassing.factors import Parity

NAMED = Model.from_tables([2, 3], [], variable_names=["rain", "sky"], state_names=[["no", "yes"], "abc"])


def test_factors_keep_their_scopes_and_exact_zeros():
    model = Model.from_tables([2, 3], [((1, 0), np.arange(6).reshape(3, 2)), ((), 2.0)])
    assert [factor.scope for factor in model.factors] == [(1, 0), ()]
    assert model.factors[0].log_table[:, 0].tolist() == [-math.inf, math.log(2), math.log(4)]
    with pytest.raises(ValueError, match="read-only"):
        model.factors[0].log_table[0, 0] = 1


def test_a_batch_equals_its_factors_one_by_one_and_owns_its_data():
    table, scopes = np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([[0, 1], [2, 1]])
    batch, singly = (Model.from_tables([2] * 3, t) for t in ([(scopes, table)], [(s, table) for s in scopes]))
    table[0, 0], scopes[0, 0] = 9, 2
    assert batch.digest == singly.digest != Model.from_tables([2] * 3, [(scopes, table)]).digest


@pytest.mark.parametrize(
    ("cardinalities", "tables", "cause"),
    [
        ([0], [], "at least one state"),
        ([2.5], [], "whole numbers"),
        ([2**40], [], "limit"),
        ([2], [([1], [1, 1])], "names variable 1"),
        ([2], [([0, 0], np.eye(2))], "twice"),
        ([2, 3], [([0, 1], np.ones((3, 2)))], r"shape \(3, 2\), not \(2, 3\)"),
        ([2, 2], [([0, 1], np.ones(4))], "do not fit"),
        ([2], [([0], [1, -1])], "factor 0, entry 1"),
        ([2], [([0], [math.nan, 1])], "finite"),
        ([[2, 2], [2]], [], "cardinalities must be an array of numbers, with rows of equal length"),
        ([2], None, "tables must be a list"),
        ([2], {(0,): [1, 1]}, "tables must be a list, not of the type dict"),
        ([2], [None], r"item 0 of the tables must be \(scope, table\)"),
        ([2], [([0], [1, 1]), ([0],)], "item 1 of the tables must be"),
        ([2], [([0], [1, 1], 1, 1)], "item 0 of the tables must be"),
        ([2], [Parity([0]), (["a"], [1, 1])], "item 1 of the tables: scopes must be whole numbers"),
        ([2], [([0.0], [1, 1])], "scopes must be whole numbers"),
        ([2], [([10**30], [1, 1])], "scopes must be whole numbers"),
        ([2, 2], [([[0, 1], [1]], np.eye(2))], "scopes must be an array of numbers, with rows of equal"),
        ([2, 2], [([0, 1], [[1, 1], [1]])], "table must be an array of numbers, with rows of equal"),
        ([2], [([0], ["1", "2"])], "table must be an array of real numbers"),
        ([2], [([0], {0: 1, 1: 2})], "table must be an array of real numbers"),
        ([2], [([0], np.array([1j, 1]))], "table must be an array of real numbers"),
        ([2], [([0], np.ma.masked_equal([1, 2], 2))], "masked"),
        ([2], [([0], [10**400, 1])], "too large for a double"),
        ([2], [([0], [1, 1], "twice")], "scales must be an array of real numbers"),
    ],
)
def test_a_malformed_model_is_refused(cardinalities, tables, cause):
    with pytest.raises(InputError, match=cause):
        Model.from_tables(cardinalities, tables)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"log": "no"}, "log must be True or False, not 'no'"),
        ({"log": np.eye(2)}, r"not array\(\[\[1\., 0\.\], \[0"),
        ({"variable_names": 1}, "variable_names must be a list"),
        ({"state_names": [2]}, "each item of state_names must be a list"),
        ({"state_names": {"on": ["no", "yes"]}}, "state_names must be a list, not of the type dict"),
    ],
)
def test_malformed_keywords_are_refused(keywords, cause):
    with pytest.raises(InputError, match=cause):
        Model.from_tables([2], [], **keywords)


def test_tables_may_hold_any_real_numbers():
    tables = [([0], [Fraction(1, 4), 2**70]), [[0], [True, False]], ([0], np.ma.masked_equal([1, 2], 3))]
    assert Model.from_tables([2], iter(tables)).entries.tolist() == [0.25, 2.0**70, 1, 0, 1, 2]


def test_the_class_itself_points_to_from_tables():
    with pytest.raises(InputError, match=r"call Model\.from_tables"):
        Model([2], [([0], [1, 1])], False)


def test_the_model_takes_indices_only():
    assert NAMED.observed_states({np.int8(1): 2}).tolist() == [-1, 2]
    assert NAMED.queried(iter([1])).tolist() == [False, True]
    for query in (["sky"], [1, 1], [2], [10**30]):
        with pytest.raises(InputError):
            NAMED.queried(query)


@pytest.mark.parametrize(
    "evidence", [{"snow": 0}, {0: 2}, {-1: 0}, {0: 0.5}, {"rain": 1}, {0: True}, {0: 10**30}]
)
def test_bad_evidence_is_refused(evidence):
    with pytest.raises(InputError):
        NAMED.observed_states(evidence)


def test_sizes_read_as_people_write_them():
    assert [bytes_in(s) for s in ("4GB", "1.5 kib", "2m", "1e9", "100")] == [4e9, 1536, 2e6, 1e9, 100]
    for size in ("lots", "-1", "0", ""):
        with pytest.raises(InputError, match="memory"):
            bytes_in(size)


def test_a_part_of_a_budget_stops_with_the_whole_but_not_the_other_way():
    whole = Budget()
    first, second = whole.within(100), whole.within(100)
    first.stop()
    assert (whole.spent, first.spent, second.spent) == (False, True, False)
    whole.stop()
    assert second.spent
