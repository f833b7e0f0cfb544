"""The rules for shared tables need another posed problem, and `test_fields.py` fuzzes them."""

from tests.polytope.proof.recipes import FUZZED_ELSEWHERE

FIELD_RULES = {
    "write_out",
    "field_dual",
    "field_round_down",
    "field_focus",
    "field_score",
    "field_average",
    "field_localise",
}
FUZZED_ELSEWHERE.update(FIELD_RULES)
