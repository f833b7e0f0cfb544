"""Models on the pixels of an image, or the voxels of a volume."""

import numpy as np
from numpy.typing import ArrayLike

from messagepassing.arguments import real_numbers
from messagepassing.arrays import Floats, Ints
from messagepassing.errors import InputError
from messagepassing.model import Model
from messagepassing.validation import are_entries, entry_fault, first_where


def from_image(
    unary: ArrayLike, table: ArrayLike, scales: list[ArrayLike] | tuple[ArrayLike, ...] | None = None
) -> Model:
    """A model of logs with a variable for each pixel, row by row, and an edge between pixels side by side.

    `unary` has the image's shape and then an axis for the labels. `table[a, b]` is the log-potential of
    label a followed by label b along an axis. `scales` multiplies it: for each axis of the image, a number
    or an array of the shape of `np.diff(image, axis=axis)`.
    """
    logs, pairwise = real_numbers(unary, "unary"), real_numbers(table, "table")
    if logs.ndim < 2 or not logs.size:
        raise InputError(f"unary needs the image's axes and one for the labels, not the shape {logs.shape}")
    *shape, labels = logs.shape
    if pairwise.shape != (labels, labels):
        raise InputError(f"{labels} labels need a table of shape {(labels, labels)}, not {pairwise.shape}")
    for name, values in (("unary", logs), ("table", pairwise)):
        if (k := first_where(~are_entries(values.ravel(), log=True))) is not None:
            place = ", ".join(map(str, np.unravel_index(k, values.shape)))
            raise InputError(f"{name}[{place}]: {entry_fault(values.flat[k], True)}")
    pixels = np.arange(logs.size // labels).reshape(shape)
    own = pixels.reshape(-1, 1), logs.reshape(-1, labels)
    starts = [np.delete(pixels, -1, axis) for axis in range(pixels.ndim)]
    ends = [np.delete(pixels, 0, axis) for axis in range(pixels.ndim)]
    edges = np.column_stack([np.concatenate(starts, axis=None), np.concatenate(ends, axis=None)])
    coupled = (edges, pairwise) if scales is None else (edges, pairwise, _edge_scales(scales, starts))
    return Model.from_tables(np.full(pixels.size, labels), [own, coupled], log=True)


def _edge_scales(scales: list[ArrayLike] | tuple[ArrayLike, ...], starts: list[Ints]) -> Floats:
    if not isinstance(scales, list | tuple) or len(scales) != len(starts):
        raise InputError(f"scales must be a list with an item for each of the image's {len(starts)} axes")
    flat = []
    for axis, (given, pixels) in enumerate(zip(scales, starts, strict=True)):
        sizes = real_numbers(given, f"scales[{axis}]")
        if sizes.shape not in ((), pixels.shape):
            raise InputError(f"the scales along axis {axis} need the shape {pixels.shape}, not {sizes.shape}")
        flat.append(np.broadcast_to(sizes, pixels.shape))
    return np.concatenate(flat, axis=None)
