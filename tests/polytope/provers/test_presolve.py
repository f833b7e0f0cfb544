import numpy as np
import pytest

from messagepassing import generators
from messagepassing.budget import Budget
from messagepassing.model import Model
from polytope.proof.questions import Question
from polytope.proof.rules.maxima import factorwise
from polytope.proof.verdict import pose
from polytope.provers.ledger import Ledger
from polytope.provers.presolve import component_labels, presolve
from tests import reference


@pytest.mark.parametrize("seed", range(10))
def test_a_tree_presolves_to_its_value_and_its_maximiser(seed):
    model = generators.tree(8, states=3, tables="random", seed=seed)
    for task, maximised in (("pr", ()), ("map", range(8))):
        root = pose(model, Question(task), Budget())
        rest, value = presolve(root), reference.value(model, maximised)
        assert factorwise(rest).about(root.origin)[:2] == pytest.approx((value, value), abs=1e-11)
    assert root.graph.score(rest.assignment_in(root, np.zeros(0, np.int64))) == pytest.approx(value)


def test_ledgers_of_components_close_their_parent():
    model = Model.from_tables([2] * 4, [([[0, 2], [1, 3]], [[1.0, 2.0], [5.0, 3.0]])])
    ledger = Ledger(pose(model, Question("map"), Budget()))
    first, second = ledger.split(ledger.problem, component_labels(ledger.problem.layout))
    first.offer_assignment(first.problem, [1, 0])
    assert not ledger.closed
    second.offer_assignment(second.problem, [1, 0])
    assert ledger.closed
    assert ledger.assignment.tolist() == [1, 1, 0, 0]
    assert ledger.lower == pytest.approx(np.log(25))
