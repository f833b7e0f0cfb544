"""A proof as data: one JSON object, specified in `docs/certificate.md`."""

from __future__ import annotations

import base64
import json
import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from messagepassing.errors import InputError
from messagepassing.formats import write_atomically
from polytope.proof.derivation import Rejected, Step, require
from polytope.proof.verdict import Question

FORMAT, VERSION = "polytope-certificate", 1
MAX_BYTES = 2 * 10**9
PACKED_FROM = 17  # shorter arrays are written as lists
PACKINGS = {"int8": "<i1", "int16": "<i2", "int32": "<i4", "int64": "<i8", "float32": "<f4", "float64": "<f8"}


class Line(NamedTuple):
    """A step whose premises are the numbers of earlier steps. Step 0 is the posed problem."""

    rule: str
    premises: tuple[int, ...]
    arguments: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Certificate:
    """The claim that lower ≤ V ≤ upper, and steps of which the last is to prove it."""

    model: str  # the model's digest
    question: Question
    lower: float
    upper: float
    steps: tuple[Line, ...] = field(repr=False)

    def to_bytes(self) -> bytes:
        head = {
            "format": FORMAT,
            "version": VERSION,
            "model": self.model,
            **vars(self.question),
            "lower": self.lower if math.isfinite(self.lower) else str(self.lower),
            "upper": self.upper if math.isfinite(self.upper) else str(self.upper),
        }
        steps = ",\n".join(json.dumps(line._asdict(), default=_pack) for line in self.steps)
        return f'{json.dumps(head)[:-1]}, "steps": [\n{steps}\n]}}\n'.encode()

    def write(self, path: str | os.PathLike[str]) -> None:
        write_atomically(path, self.to_bytes())

    @staticmethod
    def from_bytes(data: bytes) -> Certificate:
        try:
            fields = json.loads(data, object_hook=_unpack)
            require(fields["format"] == FORMAT, "this is not a Polytope certificate")
            require(fields["version"] == VERSION, f"this release reads format version {VERSION} only")
            evidence = tuple((_whole(variable), _whole(state)) for variable, state in fields["evidence"])
            query = None if fields["query"] is None else tuple(map(_whole, fields["query"]))
            steps = tuple(
                Line(str(step["rule"]), tuple(map(_whole, step["premises"])), dict(step["arguments"]))
                for step in fields["steps"]
            )
            question = Question(fields["task"], evidence, query)
            return Certificate(
                str(fields["model"]), question, float(fields["lower"]), float(fields["upper"]), steps
            )
        except json.JSONDecodeError as error:
            place = f"step {error.lineno - 1}" if error.lineno > 1 else "the header"
            raise Rejected(f"{place}: the certificate is cut short or damaged ({error.msg})") from error
        except (LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
            raise Rejected(f"the certificate is malformed ({type(error).__name__}: {error})") from error

    @staticmethod
    def read(path: str | os.PathLike[str]) -> Certificate:
        try:
            if Path(path).stat().st_size > MAX_BYTES:
                raise InputError(f"{path}: a certificate may have at most {MAX_BYTES:,} bytes")
            return Certificate.from_bytes(Path(path).read_bytes())
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error


def lines_of(conclusion: Step) -> tuple[Line, ...]:
    """The steps that a conclusion rests on, each once and after its premises, depth first."""
    numbers: dict[Step, int] = {}
    lines: list[Line] = []
    pending = [conclusion]
    while pending:
        step = pending.pop()
        if missing := [premise for premise in step.premises if premise not in numbers]:
            pending += [step, *reversed(missing)]
        elif not step.premises:
            numbers[step] = 0
        elif step not in numbers:
            lines.append(Line(step.rule, tuple(numbers[p] for p in step.premises), dict(step.arguments)))
            numbers[step] = len(lines)
    return tuple(lines)


def _whole(value: object) -> int:
    if type(value) is not int:
        raise TypeError("an index is not a whole number")
    return value


def _pack(array: np.ndarray) -> object:
    """A short list, or base64 of the narrowest type that holds the values exactly."""
    if len(array) < PACKED_FROM:
        return array.tolist()
    for name, dtype in PACKINGS.items():
        if name.startswith("float") == (array.dtype.kind == "f"):
            with np.errstate(over="ignore"):
                packed = array.astype(dtype)
            if np.array_equal(packed, array):
                return {name: base64.b64encode(packed.data).decode()}
    raise ValueError("an argument is not a number")


def _unpack(fields: dict[str, Any]) -> object:
    for name in fields.keys() & PACKINGS.keys():
        return np.frombuffer(base64.b64decode(fields[name], validate=True), PACKINGS[name])
    return fields
