"""How results look in a notebook: a verdict, then a table of fields. All text is escaped."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from html import escape
from itertools import islice
from typing import Any

from messagepassing.model import Model

SHOWN_ITEMS = 12
LEFT = 'style="text-align:left;vertical-align:top"'
VERDICT_FIELDS = ("finding", "verdict", "status", "stop")


class Displayed:
    """Inherit this to give a result dataclass its notebook display."""

    def _repr_html_(self) -> str:
        """Long lists are cut short, and fields that JSON leaves out are left out."""
        verdicts = [getattr(self, name) for name in VERDICT_FIELDS if hasattr(self, name)]
        title = ": ".join([type(self).__name__, *map(str, verdicts[:1])])
        return f"<div><strong>{escape(title)}</strong>{_value(self)}</div>"


def named_states(model: Model, assignment: Sequence[int | None] | None) -> dict[Any, Any] | None:
    """The variables that have a state, and their states. Where the model has no names, indices stand in."""
    if assignment is None:
        return None
    variables, states = model.variable_names, model.state_names
    return {
        variables[variable] if variables else variable: states[variable][state] if states else state
        for variable, state in enumerate(assignment)
        if state is not None
    }


def _public_fields(result: Any) -> dict[str, Any]:
    public = (field.name for field in fields(result) if field.repr and field.metadata.get("json", True))
    return {name: getattr(result, name) for name in public}


def _value(value: Any) -> str:
    if is_dataclass(value):
        value = _public_fields(value)
    if isinstance(value, Mapping):
        rows = (
            f"<tr><th {LEFT}>{escape(str(name))}</th><td {LEFT}>{_value(item)}</td></tr>"
            for name, item in value.items()
            if item is not None
        )
        return f"<table>{''.join(rows)}</table>"
    if getattr(value, "ndim", 0) or (isinstance(value, Sequence) and not isinstance(value, str)):
        return _sequence(value)
    return f"{value:.10g}" if isinstance(value, float) else escape(str(value))


def _sequence(items: Any) -> str:
    shown = list(islice(items, SHOWN_ITEMS))
    rest = [f"… {len(items) - len(shown):,} more"] if len(items) > len(shown) else []
    if not shown or not is_dataclass(shown[0]):
        return f"[{', '.join([*map(_value, shown), *rest])}]"
    records = [_public_fields(item) for item in shown]
    head = "".join(f"<th {LEFT}>{name}</th>" for name in records[0])
    rows = ("".join(f"<td {LEFT}>{_value(cell)}</td>" for cell in record.values()) for record in records)
    return f"<table><tr>{head}</tr><tr>{'</tr><tr>'.join(rows)}</tr></table>{''.join(rest)}"
