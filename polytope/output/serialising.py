"""Results as strict JSON."""

import dataclasses
import json
import math
from collections.abc import Mapping
from functools import cache
from typing import Any

PLAIN_TYPES = {str, int, bool, type(None)}  # tried first, since they are most of a large table


def plain(value: Any) -> Any:
    """Lists, dicts and scalars. A number that is not finite becomes None, since JSON has no such numbers."""
    if type(value) in PLAIN_TYPES:
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if dataclasses.is_dataclass(value):
        kind: type = type(value)
        items = ((name, getattr(value, name), optional) for name, optional in _written_fields(kind))
        return {name: plain(item) for name, item, optional in items if not (optional and item is None)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, str):
        return str(value)  # of a StrEnum, its text alone
    return plain(value.tolist()) if hasattr(value, "tolist") else value


@cache
def _written_fields(kind: type) -> list[tuple[str, bool]]:
    """The name of each, and whether it is left out where it is None."""
    written = (field for field in dataclasses.fields(kind) if field.metadata.get("json", True))
    return [(field.name, field.metadata.get("optional", False)) for field in written]


def to_json(result: Any) -> str:
    return json.dumps(plain(result), allow_nan=False)
