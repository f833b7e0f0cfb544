"""Models to and from files, in the format that the file's name or the caller gives."""

import itertools
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from messagepassing.display import Displayed
from messagepassing.errors import InputError, blaming, notices, shown
from messagepassing.formats import (
    bif,
    cfn,
    dem,
    dimacs,
    files,
    hugin,
    libdai,
    maxcut,
    npz,
    qubo,
    uai,
    wcsp,
    xdsl,
    xmlbif,
)
from messagepassing.formats.files import COMPRESSIONS, PathLike
from messagepassing.model import Model
from messagepassing.objectives import require_no_cutoff

_PARSERS: dict[str, Callable[[str, str], Model]] = {  # of the text, and the file's name for notices
    "uai": uai.parse,
    "lg": partial(uai.parse, log=True),
    "bif": bif.parse,
    "net": hugin.parse,
    "fg": libdai.parse,
    "mc": maxcut.parse,
    "dem": dem.parse,
    "wcsp": wcsp.parse,
    "cfn": cfn.parse,
    "cnf": dimacs.parse_cnf,
    "wcnf": dimacs.parse_wcnf,
    "qpbo": qubo.parse_qpbo,
    "sparse": qubo.parse_qpbo,
    "qubo": qubo.parse_qubo,
    "uai-pgmpy": uai.parse_pgmpy,
    "uai-pyagrum": uai.parse_pyagrum,
}
_BYTE_PARSERS: dict[str, Callable[[bytes, str], Model]] = {  # XML states its own encoding
    "npz": lambda content, _: npz.parse(content),
    "xmlbif": xmlbif.parse,
    "bifxml": xmlbif.parse,
    "xdsl": xdsl.parse,
    "xdsl-genie": partial(xdsl.parse, pyagrum=False),
    "xdsl-pyagrum": partial(xdsl.parse, pyagrum=True),
}
_SPELLERS: dict[str, Callable[[Model], Iterator[bytes]]] = {
    "uai": uai.spell,
    "lg": uai.spell,
    "bif": bif.spell,
    "net": hugin.spell,
    "xmlbif": xmlbif.spell,
    "bifxml": xmlbif.spell,
    "xdsl": xdsl.spell,
    "xdsl-pyagrum": partial(xdsl.spell, pyagrum=True),
    "fg": libdai.spell,
    "mc": maxcut.spell,
    "npz": npz.spell,
}
_HOLD_LOGS = ("lg", "mc")
_HOLD_NO_NAMES = ("uai", "lg", "fg", "mc")


@dataclass(frozen=True)
class Conversion(Displayed):
    """What `convert` wrote."""

    output: str
    format: str
    variables: int
    factors: int

    def lines(self) -> Iterator[str]:
        yield f"wrote {self.output}: {self.variables:,} variables, {self.factors:,} factors"


def read(path: PathLike, format: str | None = None) -> Model:
    """Read a model, which may be compressed. `format` overrides the file's suffix."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a model is read from a file's path, not from a {type(path).__name__}")
    with blaming(path):
        if parse_bytes := _BYTE_PARSERS.get(_named_format(path, format)):
            return parse_bytes(files.read_bytes(path), str(path))
        text = files.read_text(path)
        name = _format_of(path, format, "--format", [*_PARSERS, *_BYTE_PARSERS])
        parse = uai.parse_unless_dialect if name == "uai" and not format else _PARSERS[name]
        return parse(text, str(path))


def as_model(model: Model | PathLike, format: str | None = None) -> Model:
    if isinstance(model, Model):
        return model
    if isinstance(model, str | os.PathLike):
        return read(model, format)
    raise InputError(f"a model must be a Model or a file's path, not a {type(model).__name__}")


def write(model: Model | PathLike, path: PathLike, format: str | None = None) -> None:
    """Write a file in which every assignment has exactly the weight it has in `model`, or refuse."""
    files.require_distinct([model], [path])
    model = as_model(model)
    with blaming(path):
        name = _format_of(path, format, "--to", _SPELLERS)
        require_no_cutoff(model, "this format")
        written = model if name == "npz" else _with_entries(_as_tables(model), log=name in _HOLD_LOGS)
        pieces = _SPELLERS[name](written)
        header = next(pieces)  # a format refuses before its first piece
    files.write_compressed(path, itertools.chain([header], pieces))
    labelled = name == "fg" and libdai.labels_of(written) is not None
    if written.structured != model.structured:
        notices.warning("%s: it holds full tables, so the model's certificates do not fit it; see .npz", path)
    if name in _HOLD_NO_NAMES and (model.state_names or (model.variable_names and not labelled)):
        notices.warning("%s: this format holds no names; variables and states keep their order", path)
    if name == "lg" and (written.log_entries == -np.inf).any():
        notices.warning("%s: a weight of zero is written as -inf, which toulbar2 cannot read", path)
    if name == "xdsl" and (written.layout.arities > 2).any():
        notices.warning("%s: pyAgrum misreads GeNIe's order of parents; for it, give --to xdsl-pyagrum", path)


def convert(
    model: Model | PathLike, output: PathLike, *, format: str | None = None, to: str | None = None
) -> Conversion:
    """Write a model in another format. `format` and `to` override the two files' suffixes."""
    with blaming(output):
        name = _format_of(output, to, "--to", _SPELLERS)
    files.require_distinct([model], [output])
    files.require_writable(output)
    source = as_model(model, format)
    write(source, output, name)
    return Conversion(str(output), name, source.layout.variable_count, source.layout.factor_count)


def _as_tables(model: Model) -> Model:
    """The same model with its structured factors written out, if no weight is rounded by that."""
    for factor in model.structured:
        is_exact = set(factor.automaton(model.cardinalities[factor.order]).end) <= {0, 1} or not model.is_log
        if not (is_exact and factor.is_deterministic):
            raise InputError(f"rounding a {type(factor).__name__}'s table would change the model: write .npz")
    try:
        return model.tabulated()
    except InputError as error:
        raise InputError(f"{error}: write .npz") from None


def _with_entries(model: Model, *, log: bool) -> Model:
    """The same model as logs or as weights. Only 0 and 1 have a log that is exact in doubles."""
    if model.is_log == log:
        return model
    zero, one = (-np.inf, 0) if model.is_log else (0, 1)
    if not ((model.entries == zero) | (model.entries == one)).all():
        if model.is_log:
            raise InputError("the model holds logs, and rounding their exp would change it: write .LG")
        raise InputError("the model holds weights, and rounding their log would change it: write .uai or .fg")
    return replace(model, entries=model.log_entries if log else np.exp(model.entries), is_log=log)


def _named_format(path: PathLike, format: str | None) -> str:
    if not isinstance(format, str | None):
        raise InputError(f"a format is given by its name, not {shown(format)}")
    suffixes = [suffix.lower() for suffix in Path(path).suffixes if suffix.lower() not in COMPRESSIONS]
    return (format or "".join(suffixes[-1:])).lower().removeprefix(".")


def _format_of(path: PathLike, format: str | None, option: str, known: Collection[str]) -> str:
    name = _named_format(path, format)
    if name not in known:
        cause = f"there is no format {format!r}" if format else "its name does not tell its format"
        raise InputError(f"{cause}: give {option} as one of {', '.join(known)}")
    return name
