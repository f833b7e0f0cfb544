"""Files that pgmpy and pyAgrum really write, against the objects that they were written from."""

import numpy as np
import pytest

from messagepassing import InputError, from_pgmpy, from_pyagrum, read, write
from tests import reference


def assert_refused_until_told(path, writer, meant):
    with pytest.raises(InputError, match=f"{writer} seems .* --format uai-{writer.lower()} .* --format uai "):
        read(path)
    np.testing.assert_allclose(
        reference.joint(read(path, f"uai-{writer}")), reference.joint(meant), atol=1e-4
    )
    assert not np.allclose(reference.joint(read(path, "uai")), reference.joint(meant), atol=1e-4)


def saved_by_pgmpy(path, *tables):
    """Variable k has the table `tables[k]`, with all earlier variables as parents."""
    readwrite = pytest.importorskip("pgmpy.readwrite")
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    names, counts = "abc"[: len(tables)], [len(table) for table in tables]
    network = DiscreteBayesianNetwork([(u, v) for u in names for v in names if u < v])
    for k, table in enumerate(tables):
        network.add_cpds(TabularCPD(names[k], counts[k], table, [*names[:k]], counts[:k]))
    readwrite.UAIWriter(network).write(path)
    return from_pgmpy(network)


@pytest.mark.parametrize(
    "tables",
    [
        [np.random.default_rng(0).dirichlet(np.ones(n), rows).T for n, rows in ((2, 1), (3, 2), (4, 6))],
        [[[0.2], [0.8]], [[0.9, 0.11], [0.1, 0.89]]],  # its rows nearly sum to 1 in both orders
        [[[0.2], [0.3], [0.5]], [[0.1, 0.2, 0.7], [0.7, 0.1, 0.2], [0.2, 0.7, 0.1]]],  # and here exactly
    ],
)
def test_pgmpy(tmp_path, tables):
    meant = saved_by_pgmpy(tmp_path / "m.uai", *tables)
    assert_refused_until_told(tmp_path / "m.uai", "pgmpy", meant)
    write(meant, tmp_path / "standard.uai")
    assert read(tmp_path / "standard.uai").digest == meant.digest


def test_pgmpy_is_known_by_its_rows_after_an_editor_has_touched_the_file(tmp_path):
    meant = saved_by_pgmpy(tmp_path / "m.uai", [[0.2], [0.8]], [[0.9, 0.3], [0.1, 0.7]])
    (tmp_path / "m.uai").write_text("c mine\n" + (tmp_path / "m.uai").read_text() + "\n")
    assert_refused_until_told(tmp_path / "m.uai", "pgmpy", meant)


def test_pyagrum(tmp_path):
    gum = pytest.importorskip("pyagrum")
    gum.initRandom(1)
    network = gum.fastBN("a->c[4]<-b[3];d->c")
    gum.saveBN(network, str(tmp_path / "m.uai"))
    assert_refused_until_told(tmp_path / "m.uai", "pyAgrum", from_pyagrum(network))
    field = gum.fastMRF("a--b[3];c--a;d[4]--a--c--e")
    gum.saveMRF(field, str(tmp_path / "m.uai"))
    assert_refused_until_told(tmp_path / "m.uai", "pyAgrum", from_pyagrum(field))


def test_a_file_that_means_the_same_either_way_is_read(tmp_path):
    meant = saved_by_pgmpy(tmp_path / "m.uai", [[0.2], [0.8]], [[0.9, 0.1], [0.1, 0.9]])
    assert read(tmp_path / "m.uai").digest == meant.digest
    (tmp_path / "m.uai").write_text("BAYES 2 2 2 2\n1 0 # a\n2 0 1 # b\n2 0.2 0.8 4 0.9 0.1 0.3 0.7")
    assert read(tmp_path / "m.uai").entries.tolist() == [0.2, 0.8, 0.9, 0.1, 0.3, 0.7]
