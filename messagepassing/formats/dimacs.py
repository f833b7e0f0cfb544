"""DIMACS clauses: CNF for counting, with or without weights on literals, and WCNF for MaxSAT."""

import math
import re
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of, owners_of, ranges
from messagepassing.errors import InputError, notices, quoted
from messagepassing.factors import Clause
from messagepassing.formats.costs import EPSILON, costs_at, rounding_of, step_of
from messagepassing.formats.files import error_at
from messagepassing.formats.literal_weights import CACHET_LINE, literal_weights
from messagepassing.formats.maxcut import MAX_VERTICES
from messagepassing.formats.numbers import Numbers, number
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.objectives import Objective, with_objective
from messagepassing.structured import StructuredModel
from messagepassing.validation import first_where

HARD_TABLE_WIDTH = 8  # literals; a wider hard clause is a `Clause`
SOFT_TABLE_WIDTH = 12  # more, since a table holds a cost exactly, and a `Clause` holds exp(−cost)
HEAVY_TABLE_WIDTH = 20  # for a cost above the next
MAX_CLAUSE_COST = 700  # exp(−cost) is still a normal double

_LINES = re.MULTILINE | re.IGNORECASE
_COMMENT = re.compile(r"^[ \t]*c.*", _LINES)
_END = re.compile(r"^[ \t]*%", _LINES)  # SATLIB's
_HEADER = re.compile(r"^[ \t]*p[ \t].*", _LINES)
_HARD = re.compile(r"^[ \t]*h(?!\S)", _LINES)
_PROJECTION = re.compile(r"^[ \t]*c[ \t]+(?:p[ \t]+show|t[ \t]+pw?mc)\b", _LINES)
_SUPPORT = re.compile(r"^[ \t]*c[ \t]+ind[ \t]+\d", _LINES)


class _Header(NamedTuple):
    line: re.Match[str]
    variables: int
    clauses: int
    top: Decimal


class _Clauses(NamedTuple):
    """Those that can be violated, with each variable once."""

    variable_count: int
    starts: Ints  # the first word of each
    widths: Ints
    literals: Ints
    tautologies: Ints  # the first word of each of the others


def parse_cnf(text: str, name: str) -> Model:
    if projection := _PROJECTION.search(text):
        cause = f"{quoted(projection[0].strip())} asks for a projected count, and only full counts are known"
        raise error_at(projection, cause)
    body = CACHET_LINE.sub("", _body(text))
    header = _header(body, "cnf")
    if not header:
        raise InputError("line 1: a CNF file needs the line `p cnf variables clauses`")
    numbers = Numbers(body, header.line.end(), log=True)
    clauses = _clauses(numbers, header, lead=0)
    weights = literal_weights(text, header.variables)
    is_wide = clauses.widths > HARD_TABLE_WIDTH
    zeros = np.zeros(len(is_wide))
    tables = _tables(numbers, clauses, ~is_wide, zeros, log=False)
    objective = Objective("model count", 0, Fraction(1))
    if weights is not None:
        given = np.flatnonzero((weights != 1).any(axis=1))
        layout = tables.layout.extended(np.ones(len(given), np.int64), given)
        tables = Model(layout, np.append(tables.entries, weights[given]), False)
        objective = Objective("weighted model count", 0, rounding=EPSILON * header.variables)
    if _SUPPORT.search(text):
        notices.warning("%s: `c ind` is ignored, so counts are over all variables", name)
    return with_objective(_with_wide(tables, clauses, is_wide, zeros), objective)


def parse_wcnf(text: str, _name: str) -> Model:
    body = _HARD.sub("inf", _body(text))
    header = _header(body, "wcnf")
    start = header.line.end() if header else 0
    numbers = Numbers(body, start, log=True)
    if not (header or numbers.left):
        raise InputError("line 1: the file has no header and no clause")
    clauses = _clauses(numbers, header, lead=1)
    top = header.top if header else Decimal("inf")
    costs = costs_at(numbers, clauses.starts, top)
    costs_at(numbers, clauses.tautologies, top)  # never paid, but a faulty one shows a damaged file
    soft_width = np.where(costs > MAX_CLAUSE_COST, HEAVY_TABLE_WIDTH, SOFT_TABLE_WIDTH)
    is_wide = clauses.widths > np.where(costs == math.inf, HARD_TABLE_WIDTH, soft_width)
    is_rounded = is_wide & (costs < math.inf)
    if (k := first_where(is_rounded & (costs > MAX_CLAUSE_COST))) is not None:
        cause = f"a soft clause of over {HEAVY_TABLE_WIDTH} literals may weigh {MAX_CLAUSE_COST} at most"
        raise numbers.error(clauses.starts[k], f"{cause}: make it hard, with a new literal that has the cost")
    tables = _tables(numbers, clauses, ~is_wide, -costs, log=True)
    step = step_of(body[start:])
    rounding = rounding_of(costs, step) + 8 * EPSILON * int(is_rounded.sum())
    model = _with_wide(tables, clauses, is_wide, np.exp(-costs))
    return with_objective(model, Objective("cost", -1, step, rounding))


def _body(text: str) -> str:
    end = _END.search(text)
    return _COMMENT.sub("", text[: end.start()] if end else text)


def _header(body: str, kind: str) -> _Header | None:
    line = _HEADER.search(body)
    if not line:
        return None
    _, *words = line[0].lower().split()
    has_top = kind == "wcnf" and len(words) == 4
    top = words.pop() if has_top else "inf"
    are_counts = all(re.fullmatch(r"[0-9]{1,18}", word) for word in words[1:])
    if words[:1] != [kind] or len(words) != 3 or not are_counts or not number(top) > 0:
        form = f"p {kind} variables clauses{' [top]' if kind == 'wcnf' else ''}"
        raise error_at(line, f"the header must be `{form}`, not {quoted(line[0].strip())}")
    if body[: line.start()].strip():
        raise error_at(line, "only comments may come before the header")
    if int(words[1]) > MAX_VERTICES:
        raise error_at(line, f"it has {int(words[1]):,} variables; the limit is {MAX_VERTICES:,}")
    return _Header(line, int(words[1]), int(words[2]), Decimal(top))


def _clauses(numbers: Numbers, header: _Header | None, lead: int) -> _Clauses:
    """Each has `lead` words before its literals, and a 0 after them."""
    bounds = [0]
    for zero in np.flatnonzero(numbers.values == 0).tolist():
        if zero >= bounds[-1] + lead:  # otherwise it is a weight
            bounds.append(zero + 1)
    starts, widths = np.array(bounds[:-1], np.int64), np.diff(bounds) - 1 - lead
    most = header.variables if header else MAX_VERTICES
    owners = owners_of(widths)
    words = ranges(starts + lead, widths)
    literals = numbers.whole(words, lambda k: f"a literal of clause {owners[k] + 1}", -most, most)
    if bounds[-1] < len(numbers.values):
        raise numbers.error(bounds[-1], "the last clause does not end with 0")
    if header and header.clauses != len(starts):
        raise error_at(header.line, f"it announces {header.clauses:,} clauses, and has {len(starts):,}")

    keys = (owners * (most + 1) + np.abs(literals)) * 2 + (literals > 0)
    distinct, firsts = np.unique(keys, return_index=True)
    can_fail = np.ones(len(starts), bool)
    can_fail[owners[firsts[1:][np.diff(distinct // 2) == 0]]] = False  # it has a literal and its negation
    kept = np.sort(firsts[can_fail[owners[firsts]]])
    widths = np.bincount(owners[kept], minlength=len(starts))
    variable_count = header.variables if header else int(np.abs(literals).max(initial=0))
    return _Clauses(variable_count, starts[can_fail], widths[can_fail], literals[kept], starts[~can_fail])


def _tables(numbers: Numbers, clauses: _Clauses, chosen: Bools, violated: Floats, *, log: bool) -> Model:
    """A table for each chosen clause, with its entry of `violated` where all its literals are false."""
    literals = clauses.literals[np.repeat(chosen, clauses.widths)]
    layout = Layout(np.full(clauses.variable_count, 2), offsets_of(clauses.widths[chosen]), abs(literals) - 1)
    numbers.check_scopes(layout, clauses.starts[chosen])
    places = np.bincount(layout.slot_factors, layout.strides * (literals < 0), layout.factor_count)
    entries = np.full(layout.entry_count, 0.0 if log else 1.0)
    entries[layout.table_offsets[:-1] + places.astype(np.int64)] = violated[chosen]
    return Model(layout, entries, log)


def _with_wide(tables: Model, clauses: _Clauses, is_wide: Bools, weights: Floats) -> Model:
    offsets, wide = offsets_of(clauses.widths), []
    for clause in np.flatnonzero(is_wide):
        literals = clauses.literals[offsets[clause] : offsets[clause + 1]]
        wide.append(Clause(np.abs(literals) - 1, (literals < 0).astype(np.int64), float(weights[clause])))
    return StructuredModel(tables, wide) if wide else tables
