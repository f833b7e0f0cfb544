"""No argument that takes an array loses a mask or an imaginary part on its way in."""

import numpy as np
import pytest
import scipy.sparse

import messagepassing
import polytope
from messagepassing import InputError, Model, generators
from messagepassing.factors import Count
from messagepassing.sampling.matchings import Swaps
from polytope.crosschecks.markov import check_matrix
from polytope.programs.families import ExponentialFamily

PAIR = generators.chain(2)
TAKERS = {
    "table": lambda rows: Model.from_tables([2, 2], [([0, 1], rows)]),
    "batch": lambda rows: Model.from_tables([2, 2], [([[0, 1], [1, 0]], [np.eye(2), rows])]),
    "count": lambda rows: Count([0], rows[1]),
    "check matrix": lambda rows: messagepassing.from_check_matrix(rows, [0.1, 0.1]),
    "likelihood": lambda rows: polytope.solve(PAIR, likelihood={0: rows[1]}),
    "unary": lambda rows: polytope.prepare(PAIR).solve(unary=rows),
    "priors": lambda rows: messagepassing.from_check_matrix(np.eye(2), rows[1]),
    "claimed marginals": lambda rows: polytope.audit(PAIR, marginals=rows),
    "claimed marginals by name": lambda rows: polytope.audit(PAIR, marginals=dict(enumerate(rows))),
    "beliefs": lambda rows: polytope.membership(PAIR, dict(enumerate(rows))),
    "statistics": ExponentialFamily,
    "matching costs": Swaps.of,
    "transition matrix": lambda rows: check_matrix(rows, [1, 1]),
}


@pytest.mark.parametrize("container", [lambda array: array, list], ids=["array", "list of rows"])
@pytest.mark.parametrize("take", TAKERS.values(), ids=TAKERS)
def test_only_plain_real_entries_are_taken(take, container):
    take(container(np.ma.array(np.eye(2), mask=False)))
    with pytest.raises(InputError, match="no masked entries"):
        take(container(np.ma.array(np.eye(2), mask=[[0, 0], [0, 1]])))
    with pytest.raises(InputError):
        take(container(np.eye(2) + 1j))


def test_a_sparse_matrix_is_no_list():
    with pytest.raises(InputError, match="tables must be a list"):
        Model.from_tables([2], scipy.sparse.csr_array(np.eye(2)))


def test_a_format_is_a_name():
    with pytest.raises(InputError, match="a format is given by its name"):
        messagepassing.read("model.uai", np.eye(2))
