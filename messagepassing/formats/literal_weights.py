"""The weights of literals in a CNF file, as the model counting competition and Cachet write them."""

import re
import sys
from fractions import Fraction

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.errors import quoted
from messagepassing.formats.files import error_at

CACHET_LINE = re.compile(r"^[ \t]*w(?!\S)(.*)", re.MULTILINE | re.IGNORECASE)
_COMPETITION_LINE = re.compile(r"^[ \t]*c[ \t]+p[ \t]+weight(?!\S)(.*)", re.MULTILINE | re.IGNORECASE)
_FIELDS = re.compile(r"\s*([-+]?[0-9]{1,18})\s+(\S{1,400})(?:\s+0)?\s*")
_RATIONAL = re.compile(r"[-+]?(?:\d+/0*[1-9]\d*|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)", re.ASCII)


def literal_weights(text: str, variable_count: int) -> Floats | None:
    """A row for each variable, with the weights of false and of true. None if the file gives no weight."""
    competition, cachet = list(_COMPETITION_LINE.finditer(text)), list(CACHET_LINE.finditer(text))
    if competition and cachet:
        raise error_at(cachet[0], "weights are given both by `w` and by `c p weight`")
    if not (competition or cachet):
        return None
    given: dict[int, tuple[Fraction, re.Match[str]]] = {}
    for line in competition or cachet:
        literal, weight = _fields(line, variable_count)
        if given.setdefault(literal, (weight, line))[0] != weight:
            raise error_at(line, f"literal {literal} has two weights")
    weights = np.full((variable_count, 2), 0.5 if cachet else 1.0)
    for literal, (weight, line) in given.items():
        if cachet:
            weights[abs(literal) - 1] = _cachet_row(literal, weight, line)
        elif -literal in given:
            weights[abs(literal) - 1, int(literal > 0)] = _double(weight, line)
        else:
            raise error_at(line, f"literal {-literal} needs a weight too, since it could mean 1 or the rest")
    return weights


def _fields(line: re.Match[str], variable_count: int) -> tuple[int, Fraction]:
    fields = _FIELDS.fullmatch(line[1])
    if not (fields and _RATIONAL.fullmatch(fields[2])):
        raise error_at(line, f"a literal and its weight must follow, not {quoted(line[1].strip())}")
    if not 1 <= abs(int(fields[1])) <= variable_count:
        raise error_at(line, f"there is no literal {fields[1]}: the variables are 1 to {variable_count:,}")
    return int(fields[1]), Fraction(fields[2])


def _cachet_row(variable: int, weight: Fraction, line: re.Match[str]) -> tuple[float, float]:
    if variable < 0 or not (weight == -1 or 0 <= weight <= 1):
        raise error_at(line, "`w` takes a variable, and then a probability or -1")
    return (1.0, 1.0) if weight == -1 else (_double(1 - weight, line), _double(weight, line))


def _double(weight: Fraction, line: re.Match[str]) -> float:
    if weight and not sys.float_info.min <= weight <= sys.float_info.max:
        raise error_at(line, "a weight must be 0, or positive and within the range of doubles")
    return float(weight)
