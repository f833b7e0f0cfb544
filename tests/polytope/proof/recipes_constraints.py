from tests.polytope.proof.recipes import FUZZED_ELSEWHERE

FUZZED_ELSEWHERE.add("price_constraints")  # in test_constraints.py
