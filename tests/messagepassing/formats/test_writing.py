import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from messagepassing import InputError, Model, convert, generators, read, write
from messagepassing.formats import require_distinct, require_writable, write_atomically
from tests import reference

GARDEN = Path(__file__).parents[3] / "examples" / "sprinkler.bif"
CUT = Model.from_tables([2, 2, 2], [([2, 0], [[0, -1.5], [-1.5, 0]])], log=True)


@pytest.mark.parametrize("seed", reference.cases(20, 500))
def test_weights_survive_exactly(tmp_path, seed):
    model = reference.random_model(seed)
    write(model, tmp_path / "m.uai")
    assert read(tmp_path / "m.uai").digest == model.digest
    write(model, tmp_path / "m.fg")
    assert np.array_equal(reference.joint(read(tmp_path / "m.fg")), reference.joint(model))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (generators.random_factor_graph(5, 6, zeros=0.3), "m.LG.gz"),
        (CUT, "m.mc.xz"),
        (read(GARDEN), "m.bif.bz2"),
        (read(GARDEN), "m.fg"),
        *((Model.from_tables([], []), name) for name in ("m.uai", "m.fg", "m.bif")),
    ],
)
def test_round_trips(tmp_path, model, name):
    assert convert(model, tmp_path / name).factors == model.layout.factor_count
    assert read(tmp_path / name).digest == model.digest


def test_names_survive_where_the_format_has_them(tmp_path, caplog):
    names = ("two words", "a,b", "//c", "table", "é(x)|y")
    model = replace(
        read(GARDEN),
        variable_names=names,
        state_names=(names[:3], names[3:], names[1:3], names[2:], ("", " ")),
    )
    write(model, tmp_path / "m.bif")
    again = read(tmp_path / "m.bif")
    assert (again.variable_names, again.state_names, again.digest) == (names, model.state_names, model.digest)
    write(replace(model, variable_names=("-3", "0", "7", "8", "90"), state_names=None), tmp_path / "m.fg")
    assert read(tmp_path / "m.fg").variable_names == ("-3", "0", "7", "8", "90")
    assert not caplog.text
    write(model, tmp_path / "m.uai")
    assert "holds no names" in caplog.text
    assert (tmp_path / "m.uai").read_text().startswith("BAYES")


def test_zeros_and_ones_convert_between_weights_and_logs(tmp_path):
    write(Model.from_tables([2], [([0], [0, 1])]), tmp_path / "m.lg")
    convert(tmp_path / "m.lg", tmp_path / "m", to="uai")
    assert read(tmp_path / "m", "uai").entries.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("model", "name", "cause"),
    [
        (read(GARDEN), "m.LG", "rounding their log would change it"),
        (CUT, "m.uai", "rounding their exp would change it"),
        (generators.chain(2), "m.mc", "only binary variables and factors on two"),
        (Model.from_tables([2, 2], [([0, 1], [[0, 1], [2, 0]])], log=True), "m.mc", "not a cut weight"),
        (Model.from_tables([2], [([0], [1, 2])]), "m.bif", "a row of factor 0 sums to 3"),
        (Model.from_tables([2, 2], [([0], [0.5, 0.5])]), "m.bif", "variable 1 comes last in 0 scopes"),
        (Model.from_tables([2, 2], [([[0, 1], [1, 0]], np.eye(2))]), "m.bif", "cycle"),
        (Model.from_tables([1], [([0], [1])], variable_names=['"']), "m.bif", "cannot hold the name"),
        (CUT, "m.txt", "give --to"),
    ],
)
def test_a_conversion_that_would_change_the_model_is_refused(tmp_path, model, name, cause):
    (tmp_path / name).write_text("old")
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        convert(model, tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    def pieces():
        yield b"new"
        raise KeyboardInterrupt

    write_atomically(tmp_path / "f", "old")
    with pytest.raises(KeyboardInterrupt):
        write_atomically(tmp_path / "f", pieces())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_links_modes_and_pipes_are_kept(tmp_path):
    (tmp_path / "f").touch(0o600)
    (tmp_path / "link").symlink_to("f")
    write_atomically(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert ((tmp_path / "f").read_text(), (tmp_path / "f").stat().st_mode & 0o777) == ("new", 0o600)
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_atomically(tmp_path / "pipe", "through")
    assert os.read(reader, 99) == b"through"
    os.close(reader)


@pytest.mark.parametrize("attempt", [require_writable, lambda path: write_atomically(path, "")])
def test_unwritable_paths(tmp_path, attempt):
    for path in (tmp_path, tmp_path / "no" / "f"):
        with pytest.raises(InputError, match="cannot write it"):
            attempt(path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mode", ["a", "w"])
def test_an_open_descriptor_is_added_to(tmp_path, mode):
    (tmp_path / "link").symlink_to("/dev/stdout")
    paths = ["/dev/stdout", "/dev/stderr", "/dev/fd/1", "/proc/self/fd/2", str(tmp_path / "link")]
    paths = [path for path in paths if os.path.exists(os.path.dirname(path))]
    program = f"""
from messagepassing.formats import require_writable, write_atomically
for path in {paths}:
    print("to", end=" ")
    require_writable(path)
    write_atomically(path, path + " ")
print("end")
"""
    with open(tmp_path / "log", mode) as log:
        print("old", file=log, flush=True)
        subprocess.run([sys.executable, "-c", program], stdout=log, stderr=log, check=True)
    assert (tmp_path / "log").read_text() == "old\n" + "".join(f"to {path} " for path in paths) + "end\n"


def test_a_descriptor_that_is_open_for_reading_is_refused(tmp_path):
    (tmp_path / "f").write_text("old")
    with open(tmp_path / "f") as stream:
        for attempt in (require_writable, lambda path: write_atomically(path, "new")):
            with pytest.raises(InputError, match="cannot write it"):
                attempt(f"/dev/fd/{stream.fileno()}")
    assert (tmp_path / "f").read_text() == "old"


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("attempt", [convert, write, lambda model, path: require_distinct([model], [path])])
def test_an_input_is_not_overwritten_under_any_name(tmp_path, link, attempt):
    (tmp_path / "m.uai").write_text("MARKOV 0 0")
    link(tmp_path / "m.uai", tmp_path / "other.uai")
    for name in ("m.uai", "other.uai"):
        with pytest.raises(InputError, match="already uses that file"):
            attempt(tmp_path / "m.uai", tmp_path / name)
    assert (tmp_path / "m.uai").read_text() == "MARKOV 0 0"


def test_writing_minus_infinity_warns_of_toulbar2(tmp_path, caplog):
    write(CUT, tmp_path / "m.LG")
    assert not caplog.text
    write(Model.from_tables([2], [([0], [0, 1])]), tmp_path / "m.LG")
    assert "toulbar2 cannot read" in caplog.text
