"""Results as strict JSON."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any


def plain(value: Any) -> Any:
    """Lists, dicts and scalars. A number that is not finite becomes None, since JSON has no such numbers."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value) if _is_written(field, value)]
        return {name: plain(getattr(value, name)) for name in fields}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, str):
        return str(value)  # of a StrEnum, its text alone
    return plain(value.tolist()) if hasattr(value, "tolist") else value


def _is_written(field: dataclasses.Field, result: Any) -> bool:
    if field.metadata.get("optional"):
        return getattr(result, field.name) is not None
    return field.metadata.get("json", True)


def to_json(result: Any) -> str:
    return json.dumps(plain(result), allow_nan=False)
