"""Recipes for the rules that serve further questions."""

import numpy as np

from messagepassing.barren import barren_slots
from polytope.proof.rules.barren import drop_barren
from polytope.proof.rules.factor_marginals import shrink
from polytope.proof.rules.marginals import carry_back
from tests.polytope.proof import recipes
from tests.polytope.proof.recipes_sums import contracted, for_sums


def from_ancestors(problem, rng):
    kept = rng.random(problem.layout.variable_count) < 0.3
    return contracted(drop_barren(problem, barren_slots(problem.graph, kept, rng.choice([1, np.inf]))), rng)


def shrunk(problem, rng):
    small = shrink(problem)
    bound = contracted(small, rng)
    return carry_back(small, bound) if bound.upper > -np.inf else bound


recipes.ENDINGS.extend(map(for_sums, [from_ancestors, shrunk]))
recipes.FUZZED_ELSEWHERE.update(["rank", "list_assignments", "report_entries"])  # in test_questions.py
