"""A proof as data: one JSON object, specified in `docs/certificate.md`."""

import base64
import json
import math
import os
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import polytope.proof.rules  # noqa: F401  (registers the rules and the terms)
from messagepassing.budget import Budget
from messagepassing.errors import InputError
from messagepassing.formats import Index, write_atomically
from polytope.proof.derivation import REFUSALS, Rejected, Step, require
from polytope.proof.questions import TERMS, Question, Term

FORMAT = "polytope-certificate"
HEADER_KEYS = ("format", "version", "model", "task", "evidence", "query", "lower", "upper", "steps")
JSON_TYPES = {dict: "an object", list: "a list", int: "a whole number", str: "a string"}
MAX_BYTES = 2 * 10**9
CHUNK_BYTES = 2**20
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
    claims: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # about the question's terms

    def to_bytes(self) -> bytes:
        question = self.question
        head: dict[str, Any] = {
            "format": FORMAT,
            "version": 2 if question.terms else 1,
            "model": self.model,
            "task": question.task,
            "evidence": question.evidence,
            "query": question.query,
            "lower": _written(self.lower),
            "upper": _written(self.upper),
        }
        if question.terms:
            head["claims"] = {name: list(map(_written, ends)) for name, ends in self.claims.items()}
            head |= {term.KEY: vars(term) for term in question.terms}
        steps = ",\n".join(json.dumps(line._asdict(), default=_pack) for line in self.steps)
        return f'{json.dumps(head, default=_pack)[:-1]}, "steps": [\n{steps}\n]}}\n'.encode()

    def write(self, path: str | os.PathLike[str]) -> None:
        write_atomically(path, self.to_bytes())

    @staticmethod
    def from_bytes(data: bytes | bytearray, budget: Budget | None = None) -> "Certificate":
        """Raises Rejected, naming the place, unless the data follow the specification to the letter."""
        budget, place = budget or Budget(), "the file"
        try:
            fields = json.loads(data.decode("utf-8-sig"), object_pairs_hook=partial(_object, budget))
            place = "the header"
            header, steps = _header(fields), []
            for number, step in enumerate(_typed(list, fields["steps"]), 1):
                place = f"step {number}"
                budget.require()
                steps.append(_line(step))
        except json.JSONDecodeError as error:
            place = f"step {error.lineno - 1}" if error.lineno > 1 else "the header"
            raise Rejected(f"{place}: the certificate is cut short or damaged ({error.msg})") from error
        except REFUSALS as error:
            raise Rejected(f"{place}: {error}") from error
        return replace(header, steps=tuple(steps))

    @staticmethod
    def read(path: str | os.PathLike[str], budget: Budget | None = None) -> "Certificate":
        data = bytearray()
        try:
            with open(path, "rb") as file:  # in chunks, since a pipe has no size and may never end
                while chunk := file.read(CHUNK_BYTES):
                    data += chunk
                    require(not (budget and budget.spent), "the file: the time ran out")
                    if max(len(data), os.fstat(file.fileno()).st_size) > MAX_BYTES:
                        raise InputError(f"{path}: a certificate may have at most {MAX_BYTES:,} bytes")
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error
        return Certificate.from_bytes(data, budget)


def lines_of(conclusion: Step, known: Sequence[Step] = ()) -> tuple[Line, ...]:
    """The steps that a conclusion rests on, each once and after its premises, depth first.

    The reader already has the `known` steps. They are numbered from 1, and the lines follow on.
    """
    numbers = {step: number for number, step in enumerate(known, 1)}
    lines: list[Line] = []
    pending = [conclusion]
    while pending:
        step = pending.pop()
        if step in numbers:
            continue
        if missing := [premise for premise in step.premises if premise not in numbers]:
            pending += [step, *reversed(missing)]
        elif not step.premises:
            numbers[step] = 0
        else:
            lines.append(Line(step.rule, tuple(numbers[p] for p in step.premises), dict(step.arguments)))
            numbers[step] = len(known) + len(lines)
    return tuple(lines)


def _object(budget: Budget, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    budget.require()
    fields = dict(pairs)
    require(len(fields) == len(pairs), "an object repeats a key")
    return fields


def _header(fields: Any) -> Certificate:
    require(_typed(dict, fields).get("format") == FORMAT, "this is not a Polytope certificate")
    version = _typed(int, fields.get("version"))
    require(version in (1, 2), "only format versions 1 and 2 are known")
    terms = tuple(_term(TERMS[key], fields[key]) for key in sorted(TERMS) if key in fields)
    require(bool(terms) == (version == 2), "version 2 needs a known term, and version 1 has none")
    keys = [*HEADER_KEYS, "claims", *(term.KEY for term in terms)] if terms else HEADER_KEYS
    require(fields.keys() == set(keys), f"its keys must be {', '.join(keys)}")
    pairs = map(_indices, _typed(list, fields["evidence"]))
    evidence = sorted((Index(variable), Index(state)) for variable, state in pairs)
    query = None if fields["query"] is None else tuple(sorted(map(Index, _indices(fields["query"]))))
    question = Question(fields["task"], tuple(evidence), query, terms)
    claims = {name: _ends(ends) for name, ends in _typed(dict, fields.get("claims", {})).items()}
    return Certificate(fields["model"], question, *_ends([fields["lower"], fields["upper"]]), (), claims)


def _term(kind: type[Term], fields: Any) -> Term:
    return kind(**{name: _unpack(value) for name, value in _typed(dict, fields).items()})


def _line(fields: Any) -> Line:
    require(_typed(dict, fields).keys() == set(Line._fields), "its keys must be rule, premises, arguments")
    arguments = {name: _unpack(value) for name, value in _typed(dict, fields["arguments"]).items()}
    return Line(_typed(str, fields["rule"]), _indices(fields["premises"]), arguments)


def _typed(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise Rejected(f"{reprlib.repr(value)} is not {JSON_TYPES[kind]}")
    return value


def _indices(values: Any) -> tuple[int, ...]:
    return tuple(_typed(int, value) for value in _typed(list, values))


def _written(end: float) -> float | str:
    return end if math.isfinite(end) else str(end)


def _ends(pair: Any) -> tuple[float, float]:
    lower, upper = _typed(list, pair)
    return _claim(lower), _claim(upper)


def _claim(value: Any) -> float:
    is_number = type(value) in (int, float) and math.isfinite(value)
    require(is_number or value in ("-inf", "inf"), 'a claim must be a finite number, "-inf" or "inf"')
    return float(value)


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


def _unpack(value: Any) -> object:
    """An argument, with any packing undone. The rule that takes it checks its type."""
    require(value is not None, "an argument is null")
    if type(value) is not dict:
        return value
    require(len(value) == 1 and value.keys() <= PACKINGS.keys(), "a packed array needs one key, its type")
    [(name, text)] = value.items()
    data = base64.b64decode(text, validate=True)
    require(len(text) == (len(data) + 2) // 3 * 4, "the base64 has surplus padding")
    return np.frombuffer(data, PACKINGS[name])
