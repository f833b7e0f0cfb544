"""Hugin, XMLBIF and GeNIe files, against tables worked out here and against pyAgrum and pgmpy."""

import itertools
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from messagepassing import InputError, Model, from_pgmpy, from_pyagrum, read, write
from messagepassing.formats import markup
from tests import reference

NET = """net { name = "50% {of}; it"; }
node a { label = "A"; states = ("x" "y"); } % a "comment
discrete node b { states = ("p" "q" "r"); position = (1 2); }
node c { states = ("on" "off"); }
potential (a) { data = (0.25 0.75); }
potential (b |) { data = (0.5 0.375 0.125); }
potential (c | a b) {
  data = (((1 0) (0.1 0.9) (0.2 0.8))  % a = x
          ((0.3 0.7) (0.4 0.6) (0 1)));
}
"""
XMLBIF = """<?xml version="1.0"?>
<!DOCTYPE BIF [ <!ELEMENT BIF ( NETWORK )*> <!ATTLIST VARIABLE TYPE (nature|decision) "nature"> ]>
<BIF VERSION="0.3"> <NETWORK> <NAME> n </NAME>
<VARIABLE TYPE="nature"> <NAME> a </NAME> <OUTCOME> x </OUTCOME> <OUTCOME> y </OUTCOME> </VARIABLE>
<VARIABLE> <NAME>b</NAME> <OUTCOME>p</OUTCOME> <OUTCOME>q</OUTCOME> <OUTCOME>r</OUTCOME> </VARIABLE>
<VARIABLE> <NAME>c</NAME> <OUTCOME>on</OUTCOME> <OUTCOME>off</OUTCOME> </VARIABLE>
<DEFINITION> <FOR> a </FOR> <TABLE> 0.25 0.75 </TABLE> </DEFINITION>
<DEFINITION> <FOR> b </FOR> <TABLE> 0.5 0.375 <!-- rare: --> 0.125 </TABLE> </DEFINITION>
<DEFINITION> <FOR> c </FOR> <GIVEN> a </GIVEN> <GIVEN> b </GIVEN>
<TABLE> 1 0 0.1 0.9 0.2 0.8 0.3 0.7 0.4 0.6 0 1 </TABLE> </DEFINITION>
</NETWORK> </BIF>
"""
LISTED = "<probabilities> 1 0 0.1 0.9 0.2 0.8 0.3 0.7 0.4 0.6 0 1 </probabilities>"
XDSL = f"""<?xml version="1.0" encoding="ISO-8859-1"?>
<smile version="1.0" id="n"> <nodes>
<cpt id="a"> <state id="x"/> <state id="y"/> <probabilities> 0.25 0.75 </probabilities> </cpt>
<cpt id="b"> <state id="p"/> <state id="q"/> <state id="r"/>
<probabilities> 0.5 0.375 0.125 </probabilities> </cpt>
<cpt id="c"> <state id="on"/> <state id="off"/> <parents> a b </parents>
{LISTED} </cpt>
</nodes> <extensions> <genie app="GeNIe 3.0"/> </extensions> </smile>
"""


def with_last_node(kind, body):
    return XDSL.replace('cpt id="c"', f'{kind} id="c"').replace(f"{LISTED} </cpt>", f"{body} </{kind}>")


DETERMINISTIC = with_last_node("deterministic", "<resultingstates> on on off on off off </resultingstates>")
NOISY = with_last_node(
    "noisymax",
    "<strengths> 1 0 2 0 1 </strengths> <parameters> 0.5 0.5 0 1 0.75 0.25 0.25 0.75 0 1 0 1 </parameters>",
)
SAMPLES = {"net": NET, "xmlbif": XMLBIF, "bifxml": XMLBIF, "xdsl": XDSL}
LAST = np.reshape([1, 0, 0.1, 0.9, 0.2, 0.8, 0.3, 0.7, 0.4, 0.6, 0, 1], (2, 3, 2))
MEANT = Model.from_tables(
    [2, 3, 2],
    [([0], [0.25, 0.75]), ([1], [0.5, 0.375, 0.125]), ([0, 1, 2], LAST)],
    variable_names="abc",
    state_names=["xy", "pqr", ["on", "off"]],
)


@pytest.fixture
def load(tmp_path):
    def loaded(suffix, content, format=None):
        path = tmp_path / f"m.{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path, format)

    return loaded


def identity(model):
    return model.digest, model.variable_names, model.state_names


def last_table(model):
    return model.layout.table(model.entries, model.layout.factor_count - 1)


def random_network(seed, fewest_states=1):
    """Variables, tables and parents are each in an order of their own."""
    rng = np.random.default_rng(seed)
    counts, order = rng.integers(fewest_states, 5, 6), rng.permutation(6)
    tables = []
    for position in rng.permutation(6):
        scope = [*rng.permutation(order[:position])[:3], order[position]]
        tables.append((scope, rng.dirichlet(np.full(counts[scope[-1]], 0.3), tuple(counts[scope[:-1]]))))
    names = ["lymph_node", "B", "c_1", "metadata", "e", "states_f"]
    states = [[f"s{state}" for state in range(count)] for count in counts]
    return Model.from_tables(counts, tables, variable_names=names, state_names=states)


def assert_same_distribution(model, other, tolerance):
    axes = [other.variable_names.index(name) for name in model.variable_names]
    assert tuple(other.state_names[axis] for axis in axes) == model.state_names
    joint = np.exp(reference.joint(other)).transpose(axes)
    np.testing.assert_allclose(joint, np.exp(reference.joint(model)), rtol=0, atol=tolerance)


@pytest.mark.parametrize("suffix", SAMPLES)
@pytest.mark.parametrize(
    "saved",
    [str, lambda text: "\ufeff\n\n" + text.replace("\n", "\r\n\r\n"), lambda text: text.replace(" ", "\t")],
)
def test_the_last_variable_varies_fastest(load, suffix, saved, caplog):
    assert identity(load(suffix, saved(SAMPLES[suffix]))) == identity(MEANT)
    assert not caplog.text


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("net", NET.upper()),
        ("net", NET.replace('"x" "y"', "[0;1[ [1;2]").replace('"A"', "a{x|y}")),
        ("net", "class n { inputs = ();" + NET[NET.index("\n") :] + "} % class n"),
        ("xmlbif", XMLBIF[XMLBIF.index("<BIF") :].lower()),
        ("xmlbif", '<!DOCTYPE BIF SYSTEM "absent.dtd">' + XMLBIF[XMLBIF.index("<BIF") :]),
        ("xmlbif", XMLBIF.encode("utf-16")),
        ("xdsl", XDSL[XDSL.index("<smile") :].upper()),
    ],
)
def test_dialects(load, suffix, text):
    assert load(suffix, text).digest == MEANT.digest


@pytest.mark.parametrize(
    ("states", "names"),
    [
        (r'("5\" %" "(a; b)")', ('5" %', "(a; b)")),
        ('("" ""); state_values = (1 2.5)', ("1", "2.5")),
        ('("" ""); state_values = (0 1 inf)', ("0 - 1", "1 - inf")),
        ('("" "")', ("0", "1")),
    ],
)
def test_hugin_states(load, states, names):
    assert load("net", NET.replace('("x" "y")', states)).state_names[0] == names


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8-sig"])
def test_xml_names_follow_the_encoding(load, encoding):
    assert load("xdsl", XDSL.replace('"x"', '"é&lt;&#53;"').encode(encoding)).state_names[0] == ("é<5", "y")


def test_deterministic_and_noisy_nodes(load):
    assert last_table(load("xdsl", DETERMINISTIC))[..., 0].tolist() == [[1, 1, 0], [1, 0, 0]]
    assert last_table(load("xdsl", NOISY))[..., 1].tolist() == [[0.75, 1, 0.25], [0.375, 0.5, 0.125]]


def noisy_max_file(orders, effects, leak):
    def states(count):
        return "".join(f'<state id="s{state}"/>' for state in range(count))

    def words(lists):
        return " ".join(str(value) for values in lists for value in np.ravel(values).tolist())

    roots = "".join(
        f'<cpt id="p{k}">{states(len(order))}<probabilities>{"1 " * len(order)}</probabilities></cpt>'
        for k, order in enumerate(orders)
    )
    return f"""<smile><nodes>{roots}<noisymax id="y">{states(len(leak))}
        <parents>{" ".join(f"p{k}" for k in range(len(orders)))}</parents>
        <strengths>{words(orders)}</strengths><parameters>{words([*effects, leak])}</parameters>
        </noisymax></nodes></smile>"""


@pytest.mark.parametrize("seed", reference.cases(12, 500))
def test_noisy_max_agrees_with_exact_enumeration(load, seed):
    rng = np.random.default_rng(seed)
    width, counts = rng.integers(2, 5), rng.integers(1, 4, seed % 4)
    orders = [rng.permutation(count).tolist() for count in counts]
    effects = [np.vstack([rng.dirichlet([0.2] * width, count - 1), np.eye(width)[-1]]) for count in counts]
    leak = rng.dirichlet([0.2] * width) if seed % 3 else np.eye(width)[-1]
    table = last_table(load("xdsl", noisy_max_file(orders, effects, leak)))
    for states in np.ndindex(*counts):
        causes = [effects[k][orders[k].index(state)] for k, state in enumerate(states)] + [leak]
        exact = [Fraction(0)] * width
        for drawn in itertools.product(range(width), repeat=len(causes)):
            exact[min(drawn)] += math.prod(Fraction(p[y]) for p, y in zip(causes, drawn, strict=True))
        np.testing.assert_allclose(table[states], np.array(exact, float), rtol=1e-14)


def test_a_wide_noisy_or_stays_compact(load, monkeypatch):
    def text(count):
        effects = [[[k / 100, 1 - k / 100], [0, 1]] for k in range(1, count + 1)]
        return noisy_max_file([[k % 2, 1 - k % 2] for k in range(count)], effects, [0.125, 0.875])

    assert len(load("xdsl", text(80)).structured[0].parents) == 80
    compact = load("xdsl", text(13))
    monkeypatch.setattr("messagepassing.formats.noisy_max.MAX_TABULATED_PARENTS", 13)
    full = load("xdsl", text(13))
    assert (len(compact.structured), len(full.structured)) == (1, 0)
    np.testing.assert_allclose(compact.tabulated().entries, full.entries, rtol=1e-13)


def test_the_signature_or_the_format_settles_the_order_of_parents(load, caplog):
    theirs = LAST.reshape(3, 2, 2).transpose(1, 0, 2)
    signed = XDSL.replace("GeNIe 3.0", "aGrUM 3.3.1")
    assert np.array_equal(last_table(load("xdsl", XDSL, "xdsl-pyagrum")), theirs)
    assert np.array_equal(last_table(load("xdsl", signed, "xdsl-genie")), LAST)
    assert not caplog.text
    assert np.array_equal(last_table(load("xdsl", signed)), theirs)
    assert "pyAgrum's order" in caplog.text


def with_entity(declaration):
    return XMLBIF.replace("]>", f"{declaration} ]>").replace("> x <", ">&e;<")


WIDE = noisy_max_file([[0, 1, 2]] * 30, [[1, 0, 1, 0, 0, 1]] * 30, [0, 1])
TINY = noisy_max_file([[0, 1]] * 2, [[1, 1e-200, 0, 1]] * 2, [0, 1])
REFUSALS = [
    *((suffix, "\n", "line 1: the file is empty") for suffix in SAMPLES),
    *((suffix, text.replace("0.375", "-1"), "'-1' is negative") for suffix, text in SAMPLES.items()),
    *((suffix, text.replace("0.375", "1e-400"), "does not fit") for suffix, text in SAMPLES.items()),
    *((suffix, text.replace("0.375", "0,375"), "'b' needs 3 .* point") for suffix, text in SAMPLES.items()),
    ("net", NET + "decision d { }", "line 11: 'd' is a node of the kind 'decision'"),
    ("net", NET + "utility u { }", "'u' is a node of the kind 'utility'"),
    ("net", NET + "continuous node z { }", "'z' is a node of the kind 'continuous'"),
    ("net", NET.replace("(a)", "(a b)"), "line 5: .*with one child"),
    ("net", NET.replace("data = (0.25 0.75);", ""), "'a' has no data"),
    ("net", NET.replace("(0.25 0.75);", "(1 0); data = (0 1);"), "'data' is given twice"),
    ("net", NET.replace('"y");', '"y") position = (1 2);'), "line 2: expected 'states ="),
    ("net", NET.replace("(a) { data = (", "(a | c) { data = (1 0 "), "form a cycle"),
    ("net", NET.replace("| a b", "| a d"), "line 7: no variable is called 'd'"),
    ("net", NET.replace("| a b", "| a a"), "lists a variable twice"),
    ("net", NET.replace("(b |)", "(a)"), "line 6: 'a' has a second table"),
    ("net", NET[:-2], "line 7: the file ends before"),
    ("net", NET[: NET.index("potential (c")], "line 4: 'c' has no potential"),
    ("net", "*Vertices 3", "line 1: expected a net, node or potential block"),
    ("xmlbif", XMLBIF.replace('E="nature"', 'E="decision"'), "line 4: 'a' is a node of the kind 'decision'"),
    ("xmlbif", XMLBIF.replace('E="nature"', 'E="utility"'), "'a' is a node of the kind 'utility'"),
    ("xmlbif", "\n" + XMLBIF.replace(">q<", ">p<"), "line 6: the state of 'b' 'p' is declared twice"),
    ("xmlbif", XMLBIF[:-9], "not valid XML"),
    ("xmlbif", XDSL, "starts with <bif>"),
    ("xmlbif", with_entity('<!ENTITY e "x">'), "line 2: XML entities such as 'e' are not expanded"),
    ("xmlbif", with_entity('<!ENTITY e SYSTEM "absent.txt">'), "line 2: XML entities"),
    ("xmlbif", with_entity('<!ENTITY % e SYSTEM "absent.dtd"> %e;'), "line 2: XML entities"),
    ("xmlbif", with_entity("").replace("BIF [", 'BIF SYSTEM "absent.dtd" ['), "line 4: XML entities"),
    ("xdsl", with_last_node("decision", ""), "line 6: 'c' is a node of the kind 'decision'"),
    ("xdsl", with_last_node("utility", ""), "'c' is a node of the kind 'utility'"),
    ("xdsl", XDSL.replace("</nodes>", "</nodes><dynamic/>"), "dynamic network"),
    ("xdsl", XDSL.replace("GeNIe 3.0", "aGrUM 9.0"), "give --format xdsl-pyagrum or xdsl-genie"),
    ("xdsl", XDSL.replace("ISO-8859-1", "none"), "the encoding"),
    ("xdsl", XDSL.replace("ISO-8859-1", "gbk"), "the encoding"),
    ("xdsl", DETERMINISTIC.replace("on on", "on"), "needs 6 resulting states and has 5"),
    ("xdsl", DETERMINISTIC.replace("on on", "on up"), "no state of 'c' is called 'up'"),
    ("xdsl", NOISY.replace("1 0 2 0 1", "1 0 2 0 0"), "each parent's states once"),
    ("xdsl", NOISY.replace("0.5 0.5 0 1", "0 1 0.5 0.5"), "has an effect"),
    ("xdsl", NOISY.replace("0.5 0.5", "0.5 0.9"), "not distributions"),
    ("xdsl", WIDE, "the tables pass the limit"),
    ("xdsl", TINY, "too small for a double"),
]


@pytest.mark.parametrize(("suffix", "text", "cause"), REFUSALS, ids=[cause for *_, cause in REFUSALS])
def test_refusals(load, suffix, text, cause):
    with pytest.raises(InputError, match=cause):
        load(suffix, text)


def test_the_limit_on_elements(load, monkeypatch):
    monkeypatch.setattr(markup, "MAX_ELEMENTS", 5)
    with pytest.raises(InputError, match="line 3: the file passes the limit of 5 elements"):
        load("xdsl", XDSL)


@pytest.mark.parametrize("format", [*SAMPLES, "xdsl-pyagrum"])
@pytest.mark.parametrize("seed", reference.cases(4, 200))
def test_round_trips_keep_every_order_and_digit(tmp_path, format, seed):
    model, path = random_network(seed), tmp_path / f"m.{format.split('-')[0]}.gz"
    write(model, path, format)
    assert identity(read(path)) == identity(model)


@pytest.mark.parametrize(
    ("suffix", "names", "states"),
    [
        ("net", ("a_b_0", "a_b", "_node"), ("<é&_>", "_", "__")),
        ("xmlbif", ("a b", "a_b", "node"), ('<é&">', "_", "__")),
        ("xdsl", ("a_b_0", "a_b", "node"), ('<é&">', "_", "__")),
    ],
)
def test_names_that_do_not_fit_are_respelled(tmp_path, caplog, suffix, names, states):
    unfit = (("x", "y"), ('<é&">', "", "\n\0"), ("on", "off"))
    write(replace(MEANT, variable_names=("a b", "a_b", "node"), state_names=unfit), tmp_path / f"m.{suffix}")
    assert identity(read(tmp_path / f"m.{suffix}")) == (MEANT.digest, names, (unfit[0], states, unfit[2]))
    assert "is written as" in caplog.text


@pytest.mark.parametrize("suffix", SAMPLES)
def test_only_bayesian_networks_are_written(tmp_path, suffix):
    with pytest.raises(InputError, match="sums to 3"):
        write(Model.from_tables([2], [([0], [1, 2])]), tmp_path / f"m.{suffix}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("format", ["net", "bifxml", "xdsl-pyagrum"])
@pytest.mark.parametrize("seed", reference.cases(2, 50))
def test_exchange_with_pyagrum(tmp_path, format, seed):
    pyagrum = pytest.importorskip("pyagrum")
    model, path = random_network(seed, 2), tmp_path / f"m.{format.split('-')[0]}"
    write(model, path, format)
    theirs = pyagrum.loadBN(str(path))
    assert_same_distribution(model, from_pyagrum(theirs), 1e-6)  # it reads .net in single precision
    pyagrum.saveBN(theirs, str(path))
    assert_same_distribution(model, read(path), 1e-5)  # and writes XML with six digits


@pytest.mark.parametrize("kind", ["NET", "XMLBIF", "XDSL"])
@pytest.mark.parametrize("seed", reference.cases(1, 50))
def test_exchange_with_pgmpy(tmp_path, kind, seed):
    readwrite = pytest.importorskip("pgmpy.readwrite")
    model, path = random_network(seed, 2), tmp_path / f"m.{kind}"
    write(model, path)
    theirs = getattr(readwrite, f"{kind}Reader")(str(path)).get_model()
    assert_same_distribution(model, from_pgmpy(theirs), 1e-15)
    getattr(readwrite, f"{kind}Writer")(theirs).write(str(path))
    assert_same_distribution(model, read(path), 1e-7)  # it writes .net with eight decimals
