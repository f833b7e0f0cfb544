"""Whatever is done to a file, a reader gives a result or a one-line error."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from messagepassing import InputError, Model, read
from messagepassing.formats import as_evidence, as_query, read_result
from tests import reference
from tests.messagepassing.formats import test_costs as costs, test_networks as networks

MODEL = Model.from_tables([2, 3], [], variable_names="ab", state_names=["xy", "pqr"])
READERS = {"evid": lambda path: as_evidence(MODEL, path), "query": lambda path: as_query(MODEL, path)}
READERS["result"] = lambda path: read_result(path, MODEL)
SAMPLES = [
    ("uai", "c note\nMARKOV\n2\n2 3\n3\n1 0\n0\n2 1 0\n2 1 1\n1 4\n6 1 2 3 4 0 6e-3\n"),
    ("lg", "BAYES 1 2 1 1 0 2 -inf -0.5"),
    ("mc", "3 2\n1 2 -1\n3 1 2.5\n"),
    ("fg", "# note\n2\n\n1\n7\n2\n1\n1 0.5\n\n2\n7 3\n2 2\n2\n0 1\n3 2\n"),
    ("bif", (Path(__file__).parents[3] / "examples" / "sprinkler.bif").read_text()),
    (
        "bif",
        'variable a { type discrete [ 2 ] { "x" "y" } ; property p ; } probability ( a ) { default 1 0 ; }',
    ),
    ("net", networks.NET),
    ("xmlbif", networks.XMLBIF),
    *(("xdsl", text) for text in (networks.XDSL, networks.DETERMINISTIC, networks.NOISY)),
    *costs.SAMPLES,
    ("evid", "1\n2 0 1 b q"),
    ("evid", "a = x\nb = 2"),
    ("query", "2 1 a"),
    ("result", "PR\n1\n-3.5e1\n-BEGIN-\n2.5"),
    ("result", "MAR\n2 2 0.5 0.5 3 1 0 1e-9"),
    ("result", "MPE 2 1 2"),
    ("result", "MMAP 1 1 2"),
]
WORDS = """0 1 2 3 -1 61 0.5 -0 1e308 1e400 1e-400 0e999999999999999999999 99999999999999999999
    900000 nan inf -inf ( ) { } [ ] ; , | " = # c /* */ // table default property
    node potential class data states % <a/> &e; &#0; <state/> <parents/> <GIVEN>c</GIVEN> a c
    h p w cnf <1 >1.5 scope costs type 1/0 9007199254740993
    variable probability PR MAR -BEGIN- ٣ ² \x1b"""
replacements = st.sampled_from(["", "\n", "9" * 5000, *WORDS.split()]) | st.text(max_size=3)


@pytest.mark.parametrize(("kind", "sample"), SAMPLES, ids=[kind for kind, _ in SAMPLES])
@settings(derandomize=True, deadline=None, max_examples=len(reference.cases(40, 1500)))
@given(edits=st.lists(st.tuples(st.integers(0, 999), replacements), max_size=3), cut=st.integers(0, 3000))
def test_readers_never_crash(tmp_path_factory, kind, sample, edits, cut):
    pieces = re.split(r"(\s+)", sample)
    for place, word in edits:
        pieces[place % len(pieces)] = word
    path = tmp_path_factory.getbasetemp() / f"fuzzed.{kind}"
    path.write_text("".join(pieces[: len(pieces) - cut % len(pieces) * (cut % 3 == 1)]), "utf-8")
    try:
        READERS.get(kind, read)(path)
    except InputError as error:
        message = str(error)
    else:
        return
    assert re.match(rf"{re.escape(str(path))}: (line \d+: |it is not UTF-8)", message)
    assert message.isprintable()
    assert len(message) < 500
