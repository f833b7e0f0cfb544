"""Each format's meaning, the oddities of real files, and the messages for broken ones."""

import bz2
import gzip
import lzma
import math
import re
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from messagepassing import InputError, read
from messagepassing.formats import files, numbers, uai
from tests import reference

# One table on a binary and a ternary variable, in each format.
TABLE = [[0.125, 0.25, 0.625], [0.5, 0, 0.5]]
UAI = "MARKOV\n2\n2 3\n2\n1 0\n2 1 0\n\n2\n1 1\n\n6\n0.125 0.5\n2.5e-1 0\n.625 0.5\n"
FG = "# a comment\n2\n\n1\n-4\n2\n2\n0 1\n1 1\n\n2\n-4 10\n2 3\n5\n5 0.5\n0 0.125\n1 0.5\n2 0.25\n4 0.625\n"
BIF = """network n { property a = "b;c" ; }
variable a { type discrete [ 2 ] { <5, >=7.5 }; property url = http://example.org; }
/* b has
   three states */
variable b { type discrete[3] { x/y, 12+, Transp. }; } // on one line
probability ( b | a ) {
  (>=7.5) 0.5, 0, 0.5;
  (<5) 0.125, 0.25, 0.625;
}
probability ( a ) { table 1, 1; }
"""
SAMPLES = {"m.uai": UAI, "m.fg": FG, "m.bif": BIF}


@pytest.fixture
def load(tmp_path):
    def load(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(tmp_path / name, **options)

    return load


def weights(model):
    return np.exp(reference.joint(model))


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize(
    "respell",
    [
        str,
        str.upper,
        str.lower,
        str.rstrip,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", "\u00a0"),
        lambda text: "\ufeff" + text,
        lambda text: "\n" + text.replace("\n", " \n\n"),
    ],
)
def test_spelling_changes_nothing(load, name, respell):
    model = load(name, respell(SAMPLES[name]))
    np.testing.assert_allclose(weights(model), TABLE)
    assert model.digest == load(name, SAMPLES[name]).digest


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".XZ", lzma), (".bz2", bz2)])
def test_compression(load, monkeypatch, suffix, module):
    packed = module.compress(UAI.encode())
    np.testing.assert_allclose(weights(load("m.uai" + suffix, packed)), TABLE)
    for damaged in (packed[:-9], packed[:20] + bytes(9) + packed[29:], UAI):
        with pytest.raises(InputError, match="cannot read it"):
            load("m.uai" + suffix, damaged)
    monkeypatch.setattr(files, "MAX_EXPANDED", len(UAI) - 1)
    with pytest.raises(InputError, match="the limit for a compressed file"):
        load("m.uai" + suffix, packed)


def test_uai_oddities(load, caplog):
    text = "c a comment\nBAYES 3 1 2 2 4 0 1 1 1 1 2 0 1\nc another\n1 7 2 1 3 2 0 2 2 5 1e-100 trailing 0"
    model = load("m.uai", text)
    assert [factor.scope for factor in model.factors] == [(), (1,), (1,), (0, 1)]
    assert model.entries.tolist() == [7, 1, 3, 0, 2, 5, 1e-100]
    assert "line 4: ignored 2 tokens" in caplog.text
    assert load("m.uai", "MARKOV 0 0").layout.variable_count == 0


def test_only_the_name_or_the_option_tells_logs_from_weights(load):
    text = "MARKOV 1 3 1 1 0 3 -inf -800 1e-400"
    for model in (load("m.uai.Lg", text), load("m", text, format="LG")):
        assert model.is_log
        assert model.entries.tolist() == [-math.inf, -800, 0]


def test_max_cut(load):
    model = load("g", "3 4\n1 2 5\n3 2 -2\n2 2 9\n2 1 0.5", format="mc")
    for x in np.ndindex(2, 2, 2):
        assert reference.joint(model)[x] == 5.5 * (x[0] != x[1]) - 2 * (x[1] != x[2])


def test_names(load):
    assert load("m.bif", BIF).state_names == (("<5", ">=7.5"), ("x/y", "12+", "Transp."))
    assert load("m.fg", FG).variable_names == ("-4", "10")


@pytest.mark.parametrize(
    "block",
    [
        'probability ( "b" "a" ) { table 0.125 0.5 0.25 0 0.625 0.5 ; }',
        "probability(b|a){(very low)0.125,0.25,0.625;default 0.5,0,0.5;}",
        'probability (b | a) { ("very low") 0.125 0.25 0.625; (f(x)) 0.5 0 0.5 }',
    ],
)
def test_bif_dialects(load, block):
    head = 'variable a {type discrete [2] {very low, f(x)};} variable "b" {type discrete [3] {"p" "q" "r"};}'
    np.testing.assert_allclose(weights(load("m.bif", head + "probability (a) {table 1 1;}" + block)), TABLE)


@pytest.mark.parametrize(
    "changes",
    [
        {"variable a": "variable Dr. No", "| a": "| Dr. No", "( a )": "( Dr. No )"},
        {"variable b": "variable a  a", "( b": "( a a"},
        {"<5": "(0, 1]", ">=7.5": "(1, 2.5]"},
        {"<5": "[0,1)", ">=7.5": "[1,2]"},
    ],
)
def test_bif_names_may_hold_spaces_or_be_intervals(load, changes):
    text = BIF
    for old, new in changes.items():
        text = text.replace(old, new)
    assert load("m.bif", text).digest == load("m.bif", BIF).digest


def test_bif_text_between_blocks_is_ignored_with_a_notice(load, caplog):
    text = "Notes; by me\n" + BIF.replace("variable a", "Variable ages follow\nvariable a") + "The end"
    model = load("m.bif", text)
    assert (model.variable_names, model.digest) == (("a", "b"), load("m.bif", BIF).digest)
    assert "line 1: ignored text outside the blocks" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.uai", "", "line 1: the file is empty"),
        ("m.uai", "\nMARKOW 1", "line 2: a UAI model starts with MARKOV or BAYES, not 'MARKOW'"),
        ("m.uai", "MARKOV\n900000000000\n2 2", "line 2: the number of variables must be"),
        ("m.uai", "MARKOV\n90000000\n2 2", "line 3: the file ends in the list of cardinalities"),
        ("m.uai", "MARKOV 1 2 90000000\n1 0", "line 2: the file ends before factor 1"),
        ("m.uai", "MARKOV 2\n2\n0 0", "line 3: the cardinality of variable 1 must be"),
        ("m.uai", "MARKOV 3 9999 9999 9999 1\n3 0 1 2", "line 2: the tables have more than"),
        ("m.uai", UAI.replace("2 1 0", "2 1 2"), "line 6: factor 1: a variable of its scope must be"),
        ("m.uai", UAI.replace("2 1 0", "2 1 1"), "line 6: factor 1: its scope lists variable 1 twice"),
        ("m.uai", UAI.replace("2 1 0", "1.5 1 0"), "line 6: factor 1's number of variables must be"),
        ("m.uai", UAI.replace("\n6\n", "\n5\n"), "line 11: factor 1: its scope needs a table of 6"),
        ("m.uai", UAI[:-5], "line 14: the file ends in the table of factor 1: it needs 6 numbers and has 5"),
        ("m.uai", UAI.replace(".625", "0,625"), "line 14: factor 1, entry 4: '0,625' is not a number"),
        ("m.uai", UAI.replace(".625", "1_0"), "'1_0' is not a number"),
        ("m.uai", UAI.replace(".625", "nan"), "'nan' is not a number"),
        ("m.uai", UAI.replace(".625", "-1"), "line 14: factor 1, entry 4: the weight '-1' is negative"),
        ("m.uai", UAI.replace(".625", "1e-400"), "give its natural log in a .LG file"),
        ("m.uai", UAI.replace(".625", "0." + "0" * 330 + "1"), "does not fit in a double"),
        ("m.uai", UAI.replace(".625", "0." + "0" * 300 + "1e-50"), "does not fit in a double"),
        ("m.uai", UAI.replace(".625", "1e400"), "give its natural log in a .LG file"),
        ("m.LG", UAI.replace(".625", "-1e400"), "line 14: factor 1, entry 4: '-1e400' is beyond"),
        ("m.uai", UAI.encode("utf-16"), "not UTF-8 text"),
        ("m.uai", UAI + "2\n9 1\n", "line 15: a whole table follows the 2 that the file announces"),
        ("m.LG", UAI + "1 -3", "line 15: a whole table follows"),
        ("m.bif", BIF.replace("variable b", "varaible b"), "line 5: expected a network, variable or"),
        ("m.bif", BIF.replace("probability ( a ) {", "probabilty ( a )\n{"), "line 10: expected a network"),
        ("m.txt", UAI, "give --format"),
        ("m.mc", "2 1\n0 1 1", "line 2: a vertex of edge 1 must be a whole number from 1 to 2"),
        ("m.mc", "2 1\n1 2 1\n2 1 1", "line 3: the file goes on after the 1 edges"),
        (
            "m.fg",
            FG.replace("5 0.5", "6 0.5"),
            "line 15: factor 1: an index must be a whole number from 0 to 5",
        ),
        ("m.fg", FG.replace("5 0.5", "4 0.5"), "line 19: factor 1: entry 4 is given twice"),
        ("m.fg", FG.replace("2 3\n", "3 3\n"), "line 13: factor 1: variable -4 has 3 states here, and 2"),
        ("m.fg", FG + "1", "line 20: the file goes on"),
        ("m.bif", "", "line 1: the file is empty"),
        ("m.bif", BIF.replace("(<5)", "(<6)"), "line 8: no state of 'a' is called '<6'"),
        ("m.bif", BIF.replace("(<5)", "(>=7.5)"), "line 8: this row is given twice"),
        (
            "m.bif",
            BIF.replace("(>=7.5) 0.5, 0, 0.5;", ""),
            "line 6: the table '( b | a )' lacks the row '>=7.5'",
        ),
        ("m.bif", BIF.replace("0.125", "0,125"), "line 8: the row needs 3 weights and has 4"),
        ("m.bif", BIF.replace("0.125", "1e-400"), "line 8: the weight '1e-400' does not fit"),
        ("m.bif", BIF.replace("[3]", "[4]"), "line 5: 'b' announces 4 states and names 3"),
        ("m.bif", BIF.replace("( a ) { table", "( a | b ) { default"), "the parents form a cycle"),
        ("m.bif", BIF[: BIF.index("probability ( a )")], "line 2: 'a' has no probability block"),
        ("m.bif", BIF[:-4], "line 10: expected a statement"),
        ("m.bif", BIF.replace("12+", "é").encode("latin-1"), "is not UTF-8 text"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_errors_name_file_place_and_cause(load, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{re.escape(message)}"):
        load(name, content)


def test_unreadable_paths(tmp_path):
    for path in (tmp_path / "missing.uai", tmp_path):
        with pytest.raises(InputError, match="cannot read it"):
            read(path)


def test_lines_are_right_across_chunks(load, monkeypatch):
    monkeypatch.setattr(numbers, "CHUNK", 3)
    np.testing.assert_allclose(weights(load("m.uai", UAI.replace("\n\n", "\n" * 20))), TABLE)
    with pytest.raises(InputError, match="line 13: factor 1, entry 2: 'x'"):
        load("m.uai", UAI.replace("2.5e-1", "x"))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 10**25), st.integers(0, 26), st.integers(-250, 250)), min_size=1))
def test_doubles_are_correctly_rounded(parts):
    words = [f"{str(n)[:point]}.{str(n)[point:]}" + f"e{power}" * (power % 2) for n, point, power in parts]
    assert numbers.Numbers(" ".join(words)).values.tolist() == [float(Fraction(word)) for word in words]


def test_bulk_conversion_agrees_with_python_on_any_word():
    rng = np.random.default_rng(0)
    for alphabet in ("0123456789", "0123456789.", "00112233445566778899..-+e/:~\x01", "019.-e\v\u2003٣"):
        words = ["".join(rng.choice([*alphabet], length)) for length in rng.integers(1, 12, 3000)]
        text = "".join(
            word + gap for word, gap in zip(words, rng.choice([" ", "\n", "\t "], 3000), strict=True)
        )
        expected = [numbers.number(word) for word in text.split()]
        assert list(map(repr, numbers.Numbers(text).values.tolist())) == list(map(repr, expected))


def test_runs_of_equal_scope_lengths(load, monkeypatch):
    monkeypatch.setattr(uai, "SCOPE_BLOCK", 2)
    model = load("m.uai", "MARKOV 3 1 1 1 7  1 1 1 1  1 2 2 1 0  0 0  2 2 1" + " 1 1" * 7)
    assert [factor.scope for factor in model.factors] == [(1,), (1,), (2,), (1, 0), (), (), (2, 1)]
