from tests.polytope.proof.recipes import FUZZED_ELSEWHERE

FUZZED_ELSEWHERE.update({"krawczyk", "bp_contracts", "strictly_concave"})  # in test_krawczyk.py
