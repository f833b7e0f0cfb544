"""A likelihood stays part of the question when a result is resumed or checked again."""

from pathlib import Path

import numpy as np
import pytest

from messagepassing import InputError, Model, write
from polytope import batch, check, relax
from polytope.batching.jobs import Job, Parcel
from polytope.batching.worker import work

MODEL = Model.from_tables([2, 2], [([0, 1], [[1, 2], [3, 4]])])


def test_another_versions_answer_is_kept_only_for_the_same_terms(tmp_path):
    write(MODEL, path := tmp_path / "pair.uai")
    job = Job({"model": Path(path.name)}, "result", "certificate")

    def answer(weights, earlier=None):
        options = {"task": "pr", "gap": None, "memory": None, "likelihood": {0: weights}}
        return work(Parcel(job, {"model": path.read_bytes()}, None, options, earlier), str(tmp_path))

    earlier = answer([1, 2])._replace(resumed=True)
    assert answer([1, 2], earlier).resumed
    assert not answer([2, 1], earlier).resumed


def test_a_batch_says_that_it_had_likelihoods(tmp_path):
    write(MODEL, path := tmp_path / "pair.uai")
    assert "likelihood  on 1" in str(batch(path, tmp_path / "out", likelihood={1: [1, 2]}, workers=1))


def test_a_results_certificate_checks_against_its_own_model():
    result = relax(MODEL, "local", likelihood={0: [1, 2]})
    assert check(result.model, result.certificate).likelihood[0].tolist() == [1, 2]


def test_a_batch_refuses_an_array_for_its_likelihoods(tmp_path):
    write(MODEL, path := tmp_path / "pair.uai")
    with pytest.raises(InputError, match="must map variables"):
        batch(path, tmp_path / "out", likelihood=np.ones((2, 2)), workers=1)
