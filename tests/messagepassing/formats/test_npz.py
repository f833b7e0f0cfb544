"""The format that holds structured factors and shared tables."""

from contextlib import suppress

import numpy as np
import pytest

from messagepassing import InputError, Model, read, write
from messagepassing.factors import Clause, Count, NoisyOr, Parity

GATES = [
    Parity([2, 0], True),
    Clause([3, 1], [2, 0], 0.1),
    Count([0, 1], [1, 0.3, 0]),
    NoisyOr([1], 2, [0.1], 0.7, [0, 1]),
]
TABLES = [([], 1.5), ([3, 0], np.arange(6.0).reshape(3, 2) / 7)]
SHARED = [
    ([(0, 1), (1, 2)], np.eye(2), [0.1, -3]),
    (np.zeros((0, 1), int), np.ones(2)),
    ([[0], [2]], [0, -np.inf]),
]


@pytest.mark.parametrize("name", ["model.npz", "model.NPZ.gz"])
@pytest.mark.parametrize("items", [[], TABLES, GATES, SHARED, TABLES + SHARED + GATES])
def test_a_model_comes_back_as_it_was(items, name, tmp_path):
    states = ["ab", "cd", "ef", "ghé"]
    model = Model.from_tables([2, 2, 2, 3], items, log=True, variable_names="wxyz", state_names=states)
    write(model, tmp_path / name)
    copy = read(tmp_path / name)
    assert (copy.digest, copy.structured) == (model.digest, model.structured)
    assert (copy.variable_names, copy.state_names) == (model.variable_names, model.state_names)
    stored, back = (getattr(each, "tables", each).shared for each in (model, copy))
    np.testing.assert_equal(back and back.batches, stored and stored.batches)


def test_damaged_files_are_refused_or_read_unchanged(tmp_path):
    path, rng = tmp_path / "model.npz", np.random.default_rng(0)
    model = Model.from_tables([2, 2, 2, 3], TABLES + SHARED + GATES, log=True, variable_names="wxyz")
    write(model, path)
    data, arrays = path.read_bytes(), dict(np.load(path))
    for _ in range(200):
        place = rng.integers(len(data))
        path.write_bytes(data[:place] + (rng.bytes(1) + data[place + 1 :]) * rng.integers(2))
        with suppress(InputError):
            assert read(path).digest == model.digest
    for name, array in arrays.items():
        for changed in (array[:-1], np.append(array, array[-1]), array.astype(object), array[None]):
            np.savez(path, **(arrays | {name: changed}))
            with pytest.raises(InputError):
                read(path)


def test_other_formats_get_full_tables_only_if_they_are_exact(tmp_path):
    model = Model.from_tables([2, 2, 2, 3], GATES[:3])
    write(model, tmp_path / "model.uai")
    assert read(tmp_path / "model.uai").digest == model.tabulated().digest
    for items, log in [(GATES[3:], False), (GATES[1:2], True), ([Parity(range(4, 40))], False)]:
        with pytest.raises(InputError, match=r"write \.npz"):
            write(Model.from_tables([2, 2, 2, 3] + [2] * 36, items, log=log), tmp_path / "model.uai")
