"""Polytope's own format: NumPy arrays in a zip file, with no pickle. It holds any model exactly as stored."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import numpy as np

from messagepassing.arrays import Floats, Ints, flattened, offsets_of
from messagepassing.batches import SharedTables, TableBatch
from messagepassing.errors import InputError
from messagepassing.factors import Clause, Count, NoisyOr, Parity
from messagepassing.formats.files import MAX_EXPANDED
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.structured import StructuredModel, tables_of
from messagepassing.validation import check_layout

FORMAT, VERSION = "polytope-model", 1
KINDS = {kind.__name__: kind for kind in (Parity, Clause, Count, NoisyOr)}
HEADER_KEYS = {"format", "version", "log", "variable_names", "state_names", "batches", "structured"}
ARRAYS = {
    "header": "u1",
    "cardinalities": "i8",
    "arities": "i8",
    "scopes": "i8",
    "entries": "f8",
    "scales": "f8",
}
DAMAGE = (EOFError, LookupError, MemoryError, OSError, OverflowError, RuntimeError, TypeError, ValueError)


def spell(model: Model) -> Iterator[bytes]:
    tables = tables_of(model)
    batches = tables.shared.batches if tables.shared else ()
    header = {
        "format": FORMAT,
        "version": VERSION,
        "log": bool(model.is_log),
        "variable_names": model.variable_names,
        "state_names": model.state_names,
        "batches": [[len(batch.scopes), batch.tables.shape, batch.scales is not None] for batch in batches],
        "structured": [{"kind": type(factor).__name__, **_fields_of(factor)} for factor in model.structured],
    }
    stream = io.BytesIO()
    np.savez(
        stream,
        header=np.frombuffer(json.dumps(header).encode(), np.uint8),
        cardinalities=model.cardinalities,
        arities=tables.layout.arities,
        scopes=tables.layout.scope_variables,
        entries=flattened(batch.tables.ravel() for batch in batches) if batches else tables.entries,
        scales=flattened(batch.scales for batch in batches if batch.scales is not None),
    )
    yield stream.getvalue()


def _fields_of(factor: Any) -> dict[str, Any]:
    return {field.name: getattr(factor, field.name) for field in fields(factor)}


def parse(data: bytes) -> Model:
    try:
        return _model_of(_arrays_in(data))
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, *DAMAGE) as error:
        raise InputError(f"it is damaged, or is not a model that Polytope saved ({error})") from None


def _arrays_in(data: bytes) -> dict[str, np.ndarray]:
    arrays = {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sorted(archive.namelist()) != sorted(f"{name}.npy" for name in ARRAYS):
            raise InputError(
                f"it is not a model that Polytope saved, which has the arrays {', '.join(ARRAYS)}"
            )
        if sum(member.file_size for member in archive.infolist()) > len(data) + MAX_EXPANDED:
            raise InputError(f"it expands by more than {MAX_EXPANDED / 1e6:g} MB, which is the limit")
        for name, dtype in ARRAYS.items():
            with archive.open(f"{name}.npy") as stream:
                array = np.lib.format.read_array(stream, allow_pickle=False)
            if array.ndim != 1:
                raise InputError(f"the array {name} must be flat")
            arrays[name] = array.astype(dtype, casting="equiv", copy=False)
    return arrays


def _model_of(arrays: dict[str, np.ndarray]) -> Model:
    header = json.loads(arrays["header"].tobytes())
    if (header["format"], header["version"]) != (FORMAT, VERSION):
        raise InputError(f"only version {VERSION} of the format {FORMAT} is known")
    if header.keys() != HEADER_KEYS or not isinstance(header["log"], bool):
        raise InputError(
            f"its header must have the keys {', '.join(sorted(HEADER_KEYS))}, with a flag for log"
        )
    arities, scopes = arrays["arities"], arrays["scopes"]
    if (arities < 0).any() or arities.sum(dtype=float) != len(scopes):
        raise InputError("its arities do not fit its scopes")
    layout = Layout(arrays["cardinalities"], offsets_of(arities), scopes)
    check_layout(layout, shared=bool(header["batches"]))
    entries: Floats | SharedTables = arrays["entries"]
    if header["batches"] or len(arrays["scales"]):
        batches = _batches(header["batches"], scopes, arrays["entries"], arrays["scales"])
        entries = SharedTables(tuple(batches))
    variables, states = header["variable_names"], header["state_names"]
    variable_names = None if variables is None else _names(variables)
    state_names = None if states is None else tuple(map(_names, states))
    tables = Model(layout, entries, header["log"], variable_names, state_names)
    structured = [KINDS[given.pop("kind")](**given) for given in map(dict, header["structured"])]
    return StructuredModel(tables, structured) if structured else tables


def _batches(listed: list[Any], scopes: Ints, entries: Floats, scales: Floats) -> Iterator[TableBatch]:
    for count, shape, is_scaled in listed:
        if min(count, *shape) < 0:
            raise InputError("a batch has a negative size")
        arity = len(shape) - 1
        own_scopes, scopes = np.split(scopes, [count * arity])
        own_entries, entries = np.split(entries, [math.prod(shape)])
        own_scales, scales = np.split(scales, [count]) if is_scaled else (None, scales)
        yield TableBatch(own_scopes.reshape(count, arity), own_entries.reshape(shape), own_scales)
    if len(entries) or len(scales):
        raise InputError("it has more entries or scales than its batches use")


def _names(listed: Any) -> tuple[str, ...]:
    if not isinstance(listed, list) or not all(isinstance(name, str) for name in listed):
        raise InputError("names must be lists of strings")
    return tuple(listed)
