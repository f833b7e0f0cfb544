"""On every route, the lower end of ln Z is at least the most probable assignment's value."""

import numpy as np
import pytest

import polytope
from messagepassing import Model, from_image
from polytope.provers import tuning
from polytope.provers.partition import exact


def planted(pairs, states, zeros=False):
    """Strong tables that all favour one hidden assignment, so that it has nearly all the weight."""
    rng = np.random.default_rng(0)
    hidden = rng.integers(states, size=pairs.max() + 1)
    tables = -rng.uniform(4, 9, (len(pairs), states, states))
    if zeros:
        tables[rng.random(tables.shape) < 0.3] = -np.inf
    tables[np.arange(len(pairs)), *hidden[pairs.T]] = 1
    return Model.from_tables([states] * len(hidden), [(pairs, tables)], log=True), len(pairs)


def field():
    labels = np.zeros((60, 60), int)
    return from_image(-5.0 * (np.arange(8) != labels[:, :, None]), -1 + np.eye(8)), 0


CLIQUE = np.column_stack(np.triu_indices(30, 1))
RINGS = np.column_stack([np.tile(np.arange(200), 2), np.append(np.arange(1, 201), np.arange(37, 237)) % 200])
ROUTES = {
    "parabolas": lambda: planted(CLIQUE, 2),
    "walks": lambda: planted(RINGS, 2),
    "mini-buckets": lambda: planted(CLIQUE, 3),
    "zeros": lambda: planted(CLIQUE, 3, zeros=True),
    "components": lambda: planted(np.vstack([CLIQUE, CLIQUE + 30]), 3),
    "field": field,
}


@pytest.mark.parametrize("task", ["pr", "mar"])
@pytest.mark.parametrize("name", ROUTES)
def test_ln_z_reaches_the_map_value(name, task, monkeypatch):
    monkeypatch.setattr(exact.ExactSum, "run", lambda *_: None)
    monkeypatch.setattr(tuning, "PATIENT_ENTRIES", 0)
    monkeypatch.setattr(tuning, "FIELD_SUM_ENTRIES", 0)
    model, best = ROUTES[name]()
    best -= 1e-9
    solution = polytope.solve(model, task, time_limit=8, until=lambda found: found.lower >= best)
    assert solution.error is None
    assert polytope.check(model, solution.certificate).lower >= best
