"""Files of costs and clauses mean what enumerating their definitions gives."""

import itertools
import math
import random

import numpy as np
import pytest

from messagepassing import InputError, read, write
from messagepassing.objectives import cutoff_of
from tests import reference
from tests.reference import joint

WCSP = "c 3 3 4 10\n2 3 2\n0 1 0\n-2 0 1 2 2\n0 0 10\n1 2 0\n2 2 1 0 -1\n1 1 0 1\n1 3\n"
CFN = """# a note
{ "problem": {"name": "n", "mustbe": "<10.0"}, "variables": {"a": ["x", "y"], "b": 3},
  "functions": {"f": {"scope": ["a"], "costs": "h"},
    "g": {"scope": ["a", 1], "defaultcost": 0.5, "costs": ["x", 0, "inf", 1, 2, -1.5]},
    "h": {"scope": [0], "costs": [0, 2]}}}"""
BARE_CFN = "{{n <10.0} {a [x y] b 3} {f {[a] h} {[a 1] 0.5 [x 0 inf 1 2 -1.5]} h {[0] [0 2]}}}"
WCNF = "c note\np wcnf 3 3 9\n9 1 -2 0\n4 2 2 3 0\n2 -1 0\n"
HEADLESS_WCNF = "h 1 -2 0\n4 2 3 0\n0 1 0\n2 -1 0\n"
CNF = "p cnf 3 2\nc p weight 1 0.25 0\nc p weight -1 1/2 0\n1 -2 0\n2\n3 0\n"
CACHET = "p cnf 3 1\nw 1 0.25\nw 2 -1\n1 -2 0\n%\n0\n"
QPBO = "-2 -3\n1 1 5\n1 2 1.5\n2 2 -1\n"
QUBO = "c note\np qubo 0 3 1 2\n0 0 2\n0 1 -3\n1 2 0.5\n"
SAMPLES = [
    ("wcsp", WCSP),
    *(("cfn", text) for text in (CFN, BARE_CFN)),
    *(("wcnf", text) for text in (WCNF, HEADLESS_WCNF)),
    *(("cnf", text) for text in (CNF, CACHET)),
    ("qpbo", QPBO),
    ("qubo", QUBO),
]


@pytest.fixture
def parsed(tmp_path):
    def parse(kind, text):
        path = tmp_path / f"model.{kind}"
        path.write_bytes(text.encode())
        return read(path)

    return parse


def tabulated(counts, value):
    return np.reshape([value(*states) for states in itertools.product(*map(range, counts))], counts)


def test_wcsp_has_constants_defaults_shared_tables_and_a_bound_on_the_total(parsed):
    pair = np.array([[10, 2, 2], [2, 2, 0]])
    costs = tabulated([2, 3, 2], lambda a, b, c: 1 + pair[a, b] + pair[c, b] + 3 * (b == 1))
    assert np.array_equal(joint(parsed("wcsp", WCSP)), np.where(costs < 10, -costs, -np.inf))
    tight = parsed("wcsp", WCSP.replace("4 10", "4 5"))
    assert np.array_equal(joint(tight), np.where(costs < 5, -costs, -np.inf))
    assert cutoff_of(tight) is None


@pytest.mark.parametrize("text", [CFN, BARE_CFN])
def test_cfn_with_and_without_keys(parsed, text):
    model = parsed("cfn", text)
    assert joint(model).tolist() == [[-np.inf, -0.5, -0.5], [-4.5, -4.5, -2.5]]
    assert (model.variable_names, model.state_names) == (("a", "b"), (("x", "y"), ("0", "1", "2")))


def test_a_cost_above_the_bound_is_allowed_if_another_offsets_it(parsed):
    model = parsed("cfn", "{{n <5} [2 2] {{[0] [7 0]} {[1] [-4 -2]}}}")
    assert joint(model).tolist() == [[-3, -np.inf], [4, 2]]


def test_a_decimal_total_that_equals_the_bound_is_forbidden(parsed):
    model = parsed("cfn", "{{n >0.3} [2 2] {{[0] [0.1 1]} {[1] [0.2 1]}}}")  # in doubles, 0.1 + 0.2 > 0.3
    assert np.isfinite(joint(model)).tolist() == [[False, True], [True, True]]


@pytest.mark.parametrize("text", [WCNF, HEADLESS_WCNF])
def test_wcnf_with_and_without_a_header(parsed, text):
    expected = tabulated([2] * 3, lambda a, b, c: -np.inf if b > a else -4 * (b + c == 0) - 2 * a)
    assert np.array_equal(joint(parsed("wcnf", text)), expected)


def test_weights_of_literals(parsed):
    expected = tabulated([2] * 3, lambda a, b, c: (0.5, 0.25)[a] * (a >= b) * (b + c > 0))
    assert np.allclose(np.exp(joint(parsed("cnf", CNF))), expected)
    expected = tabulated([2] * 3, lambda a, b, c: (0.75, 0.25)[a] * 0.5 * (a >= b))
    assert np.allclose(np.exp(joint(parsed("cnf", CACHET))), expected)


def test_quadratic_forms(parsed):
    assert joint(parsed("qpbo", QPBO)).tolist() == [[7, 1], [1, 7]]
    assert joint(parsed("sparse", "2 2\n1 1 5\n1 2 -4")).tolist() == [[0, 0], [-5, 3]]
    expected = tabulated([2] * 3, lambda a, b, c: -(2 * a - 3 * a * b + 0.5 * b * c))
    assert np.array_equal(joint(parsed("qubo", QUBO)), expected)


@pytest.mark.parametrize("seed", reference.cases(20, 300))
def test_random_clauses_with_repeats_and_tautologies(parsed, seed):
    rng = random.Random(seed)
    clauses = [[rng.choice([-1, 1]) * rng.randint(1, 5) for _ in range(rng.randint(0, 5))] for _ in range(6)]
    weights = [rng.choice([0, 1, 7, 50]) for _ in clauses]
    lines = (
        " ".join(map(str, [weight, *clause, 0])) for weight, clause in zip(weights, clauses, strict=True)
    )

    def value(*x):
        failed = [all(x[abs(v) - 1] == (v < 0) for v in clause) for clause in clauses]
        costs = list(itertools.compress(weights, failed))
        return -math.inf if 50 in costs else -sum(costs)

    model = parsed("wcnf", "p wcnf 5 6 50\n" + "\n".join(lines))
    assert np.array_equal(joint(model), tabulated([2] * 5, value))


def test_only_wide_clauses_are_structured(parsed):
    def clause(width):
        return " ".join(map(str, range(1, width + 1))) + " 0\n"

    assert not parsed("cnf", f"p cnf 8 1\n{clause(8)}").structured
    assert len(parsed("cnf", f"p cnf 500 2\n{clause(500)}{clause(3)}").structured) == 1
    assert not parsed("wcnf", f"3 {clause(12)}900 {clause(14)}").structured
    assert parsed("wcnf", f"3 {clause(13)}").structured[0].weight == pytest.approx(math.exp(-3))
    with pytest.raises(InputError, match="line 1: a soft clause of over 20 literals"):
        parsed("wcnf", f"900 {clause(21)}")


@pytest.mark.parametrize(
    ("weight", "cause"), [("-3", "is negative"), ("x", "is not a finite number"), ("1e17", "is 2")]
)
def test_a_clause_that_always_holds_needs_a_sound_weight_too(parsed, weight, cause):
    assert joint(parsed("wcnf", "2 1 0\n3 1 -1 0\nh -1 1 0")).tolist() == [-2, 0]
    with pytest.raises(InputError, match=f"line 2: the cost '{weight}' {cause}"):
        parsed("wcnf", f"2 1 0\n{weight} 1 -1 0")


def test_a_top_beyond_doubles_is_compared_exactly(parsed):
    top = 2**63 - 1
    assert joint(parsed("wcnf", f"p wcnf 1 2 {top}\n{top} 1 0\n3 -1 0")).tolist() == [-np.inf, -3]
    assert joint(parsed("wcsp", f"n 1 2 1 {top} 2 1 0 {top} 1 1 3")).tolist() == [-np.inf, -3]
    with pytest.raises(InputError, match="line 2: the cost '9223372036854775806' is 2"):
        parsed("wcnf", f"p wcnf 1 1 {top}\n{top - 1} 1 0")


@pytest.mark.parametrize(("kind", "text"), SAMPLES)
def test_files_as_people_save_them(parsed, kind, text):
    messy = "\ufeff\r\n" + text.replace(" ", " \t").replace("\n", "\r\n\r\n")
    assert parsed(kind, messy).digest == parsed(kind, text).digest


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        (
            "wcsp",
            "n 2 2 1 5\n2 2\n2 0 1 -1 salldiff var 1",
            "line 3: function 0 is the keyword function 'salldiff'",
        ),
        ("wcsp", "n 1 2 1 5\n2\n1 0 0 1\n2 1", "line 4: a value in a tuple of function 0"),
        ("wcsp", "n 1 2 1 5\n2\n1 0 0 -1", "line 3: the number of tuples"),
        ("wcsp", "n 1 2 1 5\n2\n1 0 -2 0", "line 3: the cost '-2' is negative"),
        ("wcsp", "n 2 99999 1 5\n99999 99999\n2 0 1 0 0", "more than 268,435,456 entries"),
        ("wcsp", f"n 1 2 1 {10**18}\n2\n1 0 {2**53 + 1} 0", r"line 3: .* is 2\^53 or more"),
        (
            "cfn",
            "{{n <5} [2]\n{f {scope [0] type wregular params {}}}}",
            "line 2: .* keyword function 'wregular'",
        ),
        ("cfn", "{{n <5} [2] {f {[0] salldiff {}}}}", "keyword function 'salldiff'"),
        ("cfn", "{{n <5} [2] {f {[0] [1 2 3]}}}", "needs 2 costs, not 3"),
        ("cfn", "{{n <5} {a [1 0]} {f {[a] 0 [1 2]}}}", "name of one state, and the index of another"),
        ("cfn", f"{{{{n <5}} [2] {{{{[0] [0 -{2**53 + 1}]}}}}}}", r"2\^53 or more"),
        ("cfn", "[" * 10**4, "nest more than"),
        ("cnf", "p cnf 2 1\nc p show 1 0\n1 0", "line 2: 'c p show' asks for a projected count"),
        ("cnf", "p cnf 2 2\n1 0", "line 1: it announces 2 clauses, and has 1"),
        ("cnf", "p cnf 2 1\n1 3 0", "line 2: a literal of clause 1"),
        ("cnf", "p cnf 2 1\n1 2", "line 2: the last clause does not end"),
        ("cnf", "p cnf 1 0\nc p weight 1 0.3 0", "line 2: literal -1 needs a weight too"),
        ("cnf", "p cnf 1 0\nw 1 1e-400", "line 2: a weight must be 0, or"),
        ("cnf", "p cnf 99999999999 0", "line 1: .* the limit"),
        ("qpbo", "2 1\n2 1 3", "line 2: entry 1 is below the diagonal"),
        ("qubo", "p qubo 0 2 1 0\n2 2 1", "line 2: a variable of entry 1"),
    ],
)
def test_refusals(parsed, kind, text, cause):
    with pytest.raises(InputError, match=cause):
        parsed(kind, text)


def test_a_bound_that_the_tables_do_not_hold_is_not_lost_in_writing(parsed, tmp_path):
    functions = "".join(f"1 {variable} 0 1 1 1\n" for variable in range(20))
    model = parsed("wcsp", f"n 20 2 20 5\n{'2 ' * 20}\n{functions}")
    with pytest.raises(InputError, match="bound on the total cost"):
        write(model, tmp_path / "out.npz")
