import pickle

import numpy as np
import pytest

from messagepassing import InputError, Model, from_image
from tests.memory import traced

EDGES = np.array([[0, 1], [2, 1], [0, 2]])
TABLE = np.array([[0.1, -np.inf], [0.3, -0.7]])


def test_a_scaled_table_is_the_model_of_its_products():
    scales = np.array([3.0, 0.0, 0.1])
    shared = Model.from_tables([2] * 3, [([1], [1, 2]), (EDGES, TABLE, scales)], log=True)
    products = [[[0.1 * s, -np.inf], [0.3 * s, -0.7 * s]] for s in scales]
    dense = Model.from_tables([2] * 3, [([1], [1, 2]), (EDGES, products)], log=True)
    scales[0] = 5
    assert shared.shared
    assert not dense.shared
    assert pickle.loads(pickle.dumps(shared)).digest == dense.digest
    assert np.array_equal(shared.entries, dense.entries)


def test_a_shared_table_is_stored_once_and_never_expanded_past_the_limit():
    with traced() as allocated:
        model = from_image(np.zeros((50, 50, 256)), -np.eye(256))
    assert allocated.peak < 20e6
    with pytest.raises(InputError, match="written out"):
        model.factors  # noqa: B018


@pytest.mark.parametrize(
    ("item", "log", "cause"),
    [
        ((EDGES, np.ones((2, 2)), [1, 2, 3]), False, "log=True"),
        ((EDGES, TABLE, [1, 2]), True, "a number for each scope"),
        ((EDGES, TABLE, [1, np.nan, 1]), True, "factor 1: a scale"),
        ((EDGES, TABLE, [1, 1, -1]), True, "factor 2: .* negative scale"),
        ((EDGES, TABLE), False, "factor 0, entry 1"),
        ((EDGES, np.ones((2, 3))), False, r"not \(2, 2\)"),
    ],
)
def test_a_malformed_batch_is_refused(item, log, cause):
    with pytest.raises(InputError, match=cause):
        Model.from_tables([2] * 3, [item], log=log)


def test_an_image_has_an_edge_between_pixels_side_by_side():
    model = from_image(np.arange(12).reshape(2, 3, 2), [[0, 1], [2, 3]], [[[1, 2, 3]], 10])
    edges = {factor.scope: factor.log_table[0, 1] for factor in model.factors[6:]}
    assert edges == {(0, 3): 1, (1, 4): 2, (2, 5): 3, (0, 1): 10, (1, 2): 10, (3, 4): 10, (4, 5): 10}
    assert model.factors[4].log_table.tolist() == [8, 9]
    with pytest.raises(InputError, match=r"axis 1 need the shape \(2, 2\)"):
        from_image(np.zeros((2, 3, 2)), np.eye(2), [1, np.ones((2, 3))])
