"""A recipe for the rule that eliminates every variable."""

import numpy as np

from polytope.proof.rules.elimination import eliminate_all
from polytope.provers.direct import alike_components
from tests.polytope.proof import recipes


def eliminated_in_order(problem, rng):
    """In a random order, as one run or as a run for each component."""
    count, marginals = problem.layout.variable_count, not problem.maximised.any() and rng.random() < 0.8
    groups = [np.arange(count)[None]] if count else []
    if count and rng.random() < 0.5:
        groups = [variables for variables, _ in alike_components(problem.layout, problem.maximised)]
    order = []
    for group in groups:
        places = np.argsort(problem.maximised[group[0]] + rng.random(group.shape[1]))
        order += group[:, places].ravel().tolist()
    widths, copies = [group.shape[1] for group in groups], [len(group) for group in groups]
    return eliminate_all(problem, order, widths, copies, bool(marginals))


recipes.ENDINGS.append(eliminated_in_order)
