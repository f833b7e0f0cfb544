"""UAI files as pgmpy and pyAgrum save them: the scopes are standard, but the tables' axes are not.

pgmpy, BAYES      the first variable of the scope varies fastest, and the child slowest
pyAgrum, BAYES    the child varies fastest, then the first parent; each scope ends in `# name`
pyAgrum, MARKOV   each table starts with `size # {i, j, …}`, and i varies fastest
"""

import re
from dataclasses import replace

import numpy as np

from messagepassing.arrays import Ints, ranges
from messagepassing.errors import InputError
from messagepassing.formats import uai
from messagepassing.formats.networks import ROW_SUM_TOLERANCE, row_sums
from messagepassing.model import Model

ROUNDING = 1e-9  # in the sum of a row
_BAYES = re.compile(r"(?:\s++|[c#].*+)*+BAYES", re.IGNORECASE)  # after any comments
_NAMED_SCOPE = re.compile(r"^[ \t]*+\d++(?:[ \t]++\d++)++[ \t]*+#", re.MULTILINE)
_LISTED_AXES = re.compile(r"#[ \t]*+\{(\d{1,9}(?:, *\d{1,9})*+)\}")


def parse_unless_dialect(text: str, name: str) -> Model:
    """The standard reading, unless the file shows a writer that meant another model by it."""
    model = uai.parse(text, name)
    if _is_pyagrums(model, text):
        writer, sign = "pyAgrum", "its comments are pyAgrum's"
    elif _BAYES.match(text) and _is_pgmpys(model, text):
        writer, sign = "pgmpy", "its rows sum to 1 in pgmpy's order"
    else:
        return model
    raise InputError(
        f"line 1: {writer} seems to have saved this file ({sign}), and its tables are not in the standard "
        f"order: give --format uai-{writer.lower()} if it did, or --format uai if the file is standard"
    )


def parse_pgmpy(text: str, name: str) -> Model:
    model = uai.parse(text, name)
    return _as_pgmpy_meant(model) if _BAYES.match(text) else model


def parse_pyagrum(text: str, name: str) -> Model:
    model = uai.parse(text, name)
    axes = _pyagrums_axes(model, text)
    if axes is None:
        raise InputError("line 1: the tables lack pyAgrum's lists of their variables, such as '# {0, 1}'")
    return _transposed(model, axes)


def _is_pyagrums(model: Model, text: str) -> bool:
    if "#" not in text:
        return False
    if _BAYES.match(text) and len(_NAMED_SCOPE.findall(text)) < model.layout.factor_count:
        return False
    axes = _pyagrums_axes(model, text)
    return axes is not None and not np.array_equal(_transposed(model, axes).entries, model.entries)


def _is_pgmpys(model: Model, text: str) -> bool:
    """Rows must sum to 1 clearly better in its order or, in a file laid out as its own, no worse."""
    layout = model.layout
    if not layout.arities.all():
        return False
    has_its_lines = not text.endswith("\n") and text.count("\n") == 3 * layout.factor_count + 4
    standard_error = _row_error(model)
    if standard_error < ROUNDING and not has_its_lines:
        return False
    meant = _as_pgmpy_meant(model)
    error = _row_error(meant)
    if has_its_lines and error <= standard_error + ROUNDING:
        return not np.array_equal(meant.entries, model.entries)
    return error <= ROW_SUM_TOLERANCE and 2 * error + ROUNDING < standard_error


def _row_error(model: Model) -> float:
    _, sums = row_sums(model)
    return float(np.abs(sums - 1).max(initial=0))


def _as_pgmpy_meant(model: Model) -> Model:
    layout = model.layout
    last_slots = np.repeat(layout.scope_offsets[1:] - 1, layout.arities)
    return _transposed(model, layout.scope_variables[last_slots - ranges(0, layout.arities)])


def _pyagrums_axes(model: Model, text: str) -> Ints | None:
    scopes = model.layout.scopes()
    if _BAYES.match(text):
        orders = [scope[:-1][::-1] + scope[-1:] for scope in scopes]
    else:
        orders = [[int(word) for word in listed.split(",")][::-1] for listed in _LISTED_AXES.findall(text)]
    if list(map(sorted, orders)) != list(map(sorted, scopes)):
        return None
    return np.array([variable for order in orders for variable in order], np.int64)


def _transposed(model: Model, axes: Ints) -> Model:
    """The model whose tables were stored with each scope in the order of `axes`, slowest first."""
    layout = model.layout
    factors = np.arange(layout.factor_count)
    places = layout.extended(layout.arities, axes).projection(factors, factors + layout.factor_count)
    return replace(model, entries=model.entries[places])
