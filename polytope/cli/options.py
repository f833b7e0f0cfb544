"""Arguments and options that several commands share. Each is named for its keyword in the Python function."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from click import Argument, Command, Option, Parameter, command

import messagepassing
from messagepassing.errors import InputError

FORMATS = (
    "uai, lg, bif, net, xmlbif, xdsl, fg, mc, dem, npz, wcsp, cfn, cnf, wcnf, qpbo, qubo, "
    "uai-pgmpy, uai-pyagrum, xdsl-genie or xdsl-pyagrum"
)
REGION_SPECS = "bethe, loops:K, convex:K, junction-tree or a file"
OBSERVE_HELP = "Observe a state; @N is an index. Repeatable."
LIKELIHOOD_HELP = "Soft evidence: a weight for each state. Repeatable."

MODEL = Argument(["model_file"], type=Path, metavar="MODEL", help="A model file; see --format.")
FORMAT = Option(["--format"], metavar="F", help=f"{FORMATS}. [default: the suffix]")
TASK = Option(["--task"], default="map", metavar="map|pr|mar|mmap", help="What to compute.")
EVIDENCE = (
    Option(["--evidence"], type=Path, metavar="FILE", help="A UAI evidence file."),
    Option(["--observe"], multiple=True, metavar="NAME=STATE", help=OBSERVE_HELP),
)
LIKELIHOOD = Option(["--likelihood"], multiple=True, metavar="NAME=W,W…", help=LIKELIHOOD_HELP)
QUERY = Option(["--query"], type=Path, metavar="FILE", help="The variables to maximise, or those for mar.")
QUESTION = (MODEL, *EVIDENCE, LIKELIHOOD, QUERY)
CERTIFICATE = Option(["--certificate"], type=Path, metavar="FILE", help="Write the proof here.")
GAP = Option(["--gap"], type=float, metavar="G", help="The width that counts as solved.")
MEMORY = Option(["--memory"], metavar="SIZE", help="Memory for tables. [default: 4GB]")
THREADS = Option(["--threads"], type=int, metavar="N", help="Threads to use. [default: all cores]")
SCHEDULER = Option(["--scheduler"], metavar="ADDRESS", help="Use this Dask cluster.")
REGIONS = Option(["--regions"], metavar="R", help=f"{REGION_SPECS}. [default: loops:4]")
SEED = Option(["--seed"], default=0, metavar="N", help="The seed of any random choices.")
JSON = Option(["--json", "as_json"], is_flag=True, help="Print one JSON object.")


def limits(seconds: float, help: str = "Stop after this long.") -> tuple[Option, Option]:
    return Option(["--time-limit"], type=float, default=seconds, metavar="SECONDS", help=help), MEMORY


def subcommand(*parameters: Parameter) -> Callable[[Callable[..., int | None]], Command]:
    """Every command also takes --format and --json. Its function returns any exit status other than 0."""
    return command(params=[*parameters, FORMAT, JSON])


def assignments(texts: Sequence[str], option: str) -> dict[str, str]:
    """NAME=VALUE pairs, split at the first `=`, since state names such as `>=7.5` hold one."""
    pairs: dict[str, str] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise InputError(f"{option} takes NAME=VALUE, not {text!r}")
        if pairs.setdefault(name, value) != value:
            raise InputError(f"{option} gives {name} two values")
    return pairs


def likelihoods(texts: Sequence[str]) -> dict[str, list[str]]:
    return {name: weights.split(",") for name, weights in assignments(texts, "--likelihood").items()}


def scope_named(model: "messagepassing.Model", text: str) -> list[str]:
    """The names between commas, unless the whole text is one variable's name."""
    return [text] if model.variable_labels.named(text) is not None else [*map(str.strip, text.split(","))]


def load(
    model_file: Path, format: str | None, evidence: Path | None, observe: Sequence[str], **keywords: Any
) -> tuple["messagepassing.Model", dict[str, Any]]:
    """The model, and the keywords for the Python function, with --evidence and --observe joined.

    The model is weighted by any --likelihood.
    """
    from messagepassing.formats import as_evidence, require_distinct
    from messagepassing.likelihoods import weighted

    # The function guards its other inputs, but does not see these two as files.
    require_distinct([model_file, evidence], [keywords.get("certificate"), keywords.get("output")])
    model = weighted(messagepassing.read(model_file, format), likelihoods(keywords.pop("likelihood", ())))
    pairs = as_evidence(model, evidence).items()
    more = as_evidence(model, assignments(observe, "--observe")).items()
    return model, keywords | {"evidence": as_evidence(model, [*pairs, *more])}
