import itertools
import subprocess
import sys
import threading

import numpy as np
import pytest

from messagepassing import Budget, generators, infer
from messagepassing.connectivity import breadth_first, components
from messagepassing.threads import on_threads
from tests import reference


@pytest.mark.parametrize("seed", range(20))
def test_neighbours_are_the_variables_that_share_a_scope(seed):
    model = reference.random_model(seed)
    scopes = [list(factor.scope) for factor in model.factors]
    pairs = {pair for scope in scopes for pair in itertools.combinations(sorted(scope), 2)}
    assert model.layout.neighbour_pairs().tolist() == sorted(map(list, pairs))
    assert model.layout.only(np.arange(len(scopes))[::-2]).scopes() == scopes[::-2]


def test_each_component_is_searched_from_its_first_candidate():
    firsts, seconds = np.array([0, 1, 4]), np.array([1, 2, 3])
    assert components(firsts, seconds, 6).tolist() == [0, 0, 0, 1, 1, 2]
    order, parents = breadth_first(firsts, seconds, 6, np.array([2, 4, 0, 3]))
    assert order.tolist() == [2, 4, 1, 3, 0]
    assert parents[order].tolist() == [6, 6, 2, 4, 1]


def test_a_failing_task_stops_the_others():
    started, stopped = threading.Event(), []

    def task(fails, budget):
        if fails:
            started.wait(60)
            raise KeyError
        started.set()
        stopped.append(budget.stops[-1].wait(60))

    with pytest.raises(KeyError):
        on_threads(task, [True, False], Budget(threads=2))
    assert stopped == [True]


def test_submodules_are_reached_without_importing_them():
    script = (
        "import messagepassing as m, polytope as p; m.generators.grid; p.programs; assert 'solve' in dir(p)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_inference_displays_as_its_command_prints_it():
    result = infer(generators.chain(3), "bp")
    shown = result._repr_html_()
    assert "bp: converged" in shown
    assert f"{result.log_z:.10g}" in shown
    assert "factor_beliefs" not in shown
