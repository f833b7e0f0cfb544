"""Arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from messagepassing.errors import InputError

if TYPE_CHECKING:
    from messagepassing.model import Model

FORMATS = "uai, lg, bif, fg, mc, uai-pgmpy or uai-pyagrum"
REGIONS = "bethe, loops:K, convex:K, junction-tree or a file"

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A UAI, LG, BIF, libDAI or max-cut file.")]
Format = Annotated[str | None, Option(metavar="F", help=f"{FORMATS}. [default: the suffix]")]
Task = Annotated[str, Option(metavar="map|pr|mar|mmap", help="What to compute.")]
EvidenceFile = Annotated[Path | None, Option(metavar="FILE", help="A UAI evidence file.")]
Observe = Annotated[
    list[str] | None, Option(metavar="NAME=STATE", help="Observe a state; @N is an index. Repeatable.")
]
QueryFile = Annotated[Path | None, Option(metavar="FILE", help="The variables to maximise.")]
CertificateFile = Annotated[Path | None, Option(metavar="FILE", help="Write the proof here.")]
TimeLimit = Annotated[float, Option(metavar="SECONDS", help="Stop after this long.")]
Gap = Annotated[float | None, Option(metavar="G", help="The width that counts as solved.")]
Memory = Annotated[str | None, Option(metavar="SIZE", help="Memory for tables. [default: 4GB]")]
Threads = Annotated[int | None, Option(metavar="N", help="Threads to use. [default: all cores]")]
Regions = Annotated[str | None, Option(metavar="R", help=f"{REGIONS}. [default: loops:4]")]
Seed = Annotated[int, Option(metavar="N", help="The seed of any random choices.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def assignments(texts: list[str] | None, option: str) -> dict[str, str]:
    """NAME=VALUE pairs, split at the first `=`, since state names such as `>=7.5` hold one."""
    pairs: dict[str, str] = {}
    for text in texts or []:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise InputError(f"{option} takes NAME=VALUE, not {text!r}")
        if pairs.setdefault(name, value) != value:
            raise InputError(f"{option} gives {name} two values")
    return pairs


def evidence(model: "Model", file: Path | None, observe: list[str] | None) -> dict[int, int]:
    """--evidence and --observe together."""
    from messagepassing.formats import as_evidence

    pairs = as_evidence(model, file).items()
    more = as_evidence(model, assignments(observe, "--observe")).items()
    return as_evidence(model, [*pairs, *more])
