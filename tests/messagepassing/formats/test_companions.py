"""Evidence, query and result files."""

import math

import numpy as np
import pytest

from messagepassing import InputError, Model
from messagepassing.formats import as_evidence, as_query, read_result, write_result

PLAIN = Model.from_tables([2, 3, 2], [])
NAMED = Model.from_tables(
    [2, 3, 2],
    [],
    variable_names=["c", "Age", "0"],
    state_names=[["no", "yes"], ["<5", ">=5", "1"], ["1", "0"]],
)


@pytest.fixture
def file(tmp_path):
    def file(text):
        (tmp_path / "f").write_text(text)
        return tmp_path / "f"

    return file


@pytest.mark.parametrize(
    ("model", "text", "expected"),
    [
        (PLAIN, "2 2 1\n1 2", {1: 2, 2: 1}),
        (PLAIN, "1\n2 2 1 1 2", {1: 2, 2: 1}),
        (PLAIN, "1 1 0", {1: 0}),
        (PLAIN, "1 1 0 1", {0: 1}),
        (PLAIN, "c none\n1\n0", {}),
        (PLAIN, "0", {}),
        (PLAIN, "2\n0 1\n2 1", {0: 1, 2: 1}),
        (NAMED, "2 0 0 1 1", {0: 0, 1: 1}),  # indices, although "0" and "1" are names too
        (NAMED, "2\nc yes\nage 1", {0: 1, 1: 2}),
        (NAMED, "# seen today\nc = YES\nAge=>=5", {0: 1, 1: 1}),
        (NAMED, "0 = 1", {2: 0}),
    ],
)
def test_evidence(file, model, text, expected):
    assert as_evidence(model, file(text)) == expected


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (as_evidence, "0\n2 0", "line 1: .*fits neither layout"),
        (as_evidence, "2\n1 0 1\n1 0 0", "it holds 2 samples"),
        (as_evidence, "2\n0\n1 1 1", "it holds 2 samples"),  # the same tokens as two pairs
        (as_evidence, "2\n1\n1 0\n0", "it holds 2 samples"),
        (as_evidence, "", "empty; to say that nothing is observed, write 0"),
        (as_evidence, "# later\n\n", "empty"),
        (as_evidence, "2\n0 1\n3 0", "line 3: the model has no variable 3"),
        (as_evidence, "1\n0 2", "line 2: variable 0 has no state 2"),
        (as_evidence, "1 0 -1", "no state -1"),
        (as_evidence, "2 0 1\n0 0", "line 2: variable 0 is observed in two states"),
        (as_query, "2 0", "line 1: it announces 2 variables and lists 1"),
        (as_query, "2 0\n0", "line 2: .*twice"),
        (as_query, "", "empty"),
    ],
)
def test_bad_evidence_and_queries(file, reader, text, message):
    with pytest.raises(InputError, match=f"f: .*{message}"):
        reader(PLAIN, file(text))


def test_queries_and_python_values(file):
    assert as_query(PLAIN, file("2 2 0")) == as_query(PLAIN, np.array([2, 0])) == (0, 2)
    assert as_query(NAMED, file("Age\nc")) == as_query(NAMED, file("2 Age c")) == (0, 1)
    assert as_evidence(NAMED, {"age": "<5", "@2": "0"}) == {1: 0, 2: 1}
    with pytest.raises(InputError, match="must map variables to states"):
        as_evidence(PLAIN, [1, 0])


@pytest.mark.parametrize(
    ("text", "task", "assignment"),
    [
        ("MAP\n3 1 2 0", "map", (1, 2, 0)),
        ("mpe\n1\n3 1 2 0", "map", (1, 2, 0)),
        ("MPE\n1\n3 0 0 0\n-BEGIN-\n1\n3 1 2 0\n", "map", (1, 2, 0)),
        ("MMAP\n2 2 1 0 0", "mmap", (0, None, 1)),
        ("MMAP\n1\n1 1 2", "mmap", (None, 2, None)),
        ("MMAP\n0", "mmap", (None, None, None)),
    ],
)
def test_assignments(file, text, task, assignment):
    answer = read_result(file(text), PLAIN)
    assert (answer.task, answer.assignment) == (task, assignment)


@pytest.mark.parametrize(
    ("text", "value", "rounding"),
    [
        ("PR\n169.408", 169.408, 5e-4),
        ("PR\n1\n-1.50e+02", -150, 0.5),
        ("PR 7\n-BEGIN-\n1", 1, 0.5),
        ("PR\n-2.25 (0.0056)", -2.25, 5e-3),
        ("PR -inf", -math.inf, 0),
    ],
)
def test_partition_functions(file, text, value, rounding):
    answer = read_result(file(text), PLAIN)
    assert np.divide([answer.log_z, answer.rounding], math.log(10)) == pytest.approx([value, rounding])


@pytest.mark.parametrize(
    ("numbers", "rounding"),
    [
        ("2 0.5 0.5 3 0.998765 0.001235 1.5e-09 2 0 1", [5e-7] * 3 + [5e-9, 5e-11, 5e-11, 5e-7]),
        ("2 0.500 0.500 3 0.998 0.002 0.000 2 0.000 1.000", [5e-4] * 7),
        ("2 0 1 3 1 0 0 2 0 1", [0] * 7),
    ],
)
def test_marginals_carry_the_precision_of_the_whole_file(file, numbers, rounding):
    for head in ("MAR\n3 ", "MAR\n1\n3 "):
        assert read_result(file(head + numbers), PLAIN).rounding == pytest.approx(rounding, abs=0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3 1 2 0", "line 1: a result starts with"),
        ("PR\n1,5", "line 2: log10 Z must be a number"),
        ("PR 1\n-BEGIN-\n", "line 2: the file ends before log10 Z"),
        ("MAP\n2 0 0", "line 2: it has 2 variables, but the model has 3"),
        ("MAP\n3 0 3 0", "line 2: the state of variable 1 must be a whole number from 0 to 2"),
        ("MAR\n3 2 1 0\n2 1 0", "line 3: variable 1 has 3 states, not '2'"),
        ("MMAP 2 0 0 0 1", "variable 0 is listed twice"),
    ],
)
def test_bad_results(file, text, message):
    with pytest.raises(InputError, match=message):
        read_result(file(text), PLAIN)


@pytest.mark.parametrize(
    ("solution", "log_z"),
    [("1.609438 (5.000000e+00)", 1.609438), ("-900.000000 (0.000000e+00)", -900), ("900.000000 (inf)", 900)],
)
def test_merlin_writes_natural_logs(file, solution, log_z):
    answer = read_result(file(f"PR\n{solution}\nSTATUS\ntrue: Consistent evidence\n"), PLAIN)
    assert (answer.log_z, answer.rounding) == pytest.approx((log_z, 5e-7))


def test_merlin_lists_states_in_the_order_of_the_query(file, tmp_path):
    (tmp_path / "query").write_text("2 1 0")
    for query in ([1, 0], tmp_path / "query"):
        assert read_result(file("MMAP\n2 2 1"), PLAIN, query).assignment == (1, 2, None)
    assert read_result(file("MMAP\n1 0"), PLAIN, [2]).assignment == (None, None, 0)
    for query in (None, [0]):
        with pytest.raises(InputError, match="give its --query of 2 variables"):
            read_result(file("MMAP\n2 2 1"), PLAIN, query)


def test_written_results_read_back(tmp_path):
    def again(task, **answer):
        write_result(tmp_path / "r", task, **answer)
        return read_result(tmp_path / "r", PLAIN)

    assert again("pr", log_z=0.0).rounding < 1e-15
    assert again("pr", log_z=-12.5).log_z == pytest.approx(-12.5, rel=1e-15)
    assert again("map", assignment=[1, 2, 0]).assignment == (1, 2, 0)
    assert again("mmap", assignment=[None, 2, 0]).assignment == (None, 2, 0)
    for tables in ([[1, 0], [0.25, 1 / 3, 5 / 12], [0.5, 0.5]], [[0.5, 0.5], [1, 0, 0], [0, 1]]):
        answer = again("mar", marginals=tables)
        assert answer.marginals.tolist() == [p for table in tables for p in table]
        assert answer.rounding.max() < 1e-15
