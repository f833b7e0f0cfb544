from tests.polytope.proof.recipes import FUZZED_ELSEWHERE

# in test_optima.py
FUZZED_ELSEWHERE.update({"optimum_from_point", "optimum_from_dual", "optimum_from_tangent"})
