"""Small models on which one tree, with no rival, needs some dozens of leaves."""

import math
from dataclasses import replace

import numpy as np

from messagepassing import Model, generators
from polytope.provers.map.branch_and_cut import branch_and_cut
from polytope.provers.map.branch_on_spins import _Descent, branch_on_spins
from polytope.provers.map.branch_on_states import branch_on_states


def with_zeros(model):
    entries = model.entries.copy()
    entries[-1:-200:-28] = -np.inf
    return replace(model, entries=entries)


def frustrated_spins():
    return generators.complete(19, frustration=1.0, field=0.1)


TREES = {
    "cycles and zeros": (branch_and_cut, lambda: with_zeros(frustrated_spins())),
    "cycles": (branch_and_cut, frustrated_spins),
    "spins": (branch_on_spins, frustrated_spins),
    "states": (
        lambda ledger, problem: branch_on_states(ledger, problem, math.inf),
        lambda: generators.complete(8, states=4, field=0.1, frustration=1.0),
    ),
}


def is_high(descent):
    return len(descent.form.matrix) > 18


def only_tree(monkeypatch, name):
    """The tree's model, which `solve` now searches with that tree alone."""
    plant, model = TREES[name]
    if name == "spins":  # its root would close so small a model
        checked = _Descent.checked
        monkeypatch.setattr(_Descent, "has_stalled", lambda descent, *_: is_high(descent))
        monkeypatch.setattr(
            _Descent, "checked", lambda descent, known: known if is_high(descent) else checked(descent, known)
        )
    monkeypatch.setattr(
        "polytope.provers.map.prove_maximum", lambda ledger: plant(ledger, ledger.problem)(ledger.budget)
    )
    return model()


def side_by_side(pieces):
    count = len(pieces[0].cardinalities)
    factors = [
        (tuple(variable + index * count for variable in scope), table)
        for index, piece in enumerate(pieces)
        for scope, table in piece.factors
    ]
    return Model.from_tables(np.concatenate([piece.cardinalities for piece in pieces]), factors, log=True)
