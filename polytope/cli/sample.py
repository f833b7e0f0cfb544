"""`polytope sample`."""

from itertools import chain
from pathlib import Path
from typing import Any

from click import Option

import messagepassing
from messagepassing.display import SHOWN, question_rows, table
from polytope.cli.options import EVIDENCE, LIKELIHOOD, MODEL, SEED, limits, load, subcommand
from polytope.cli.output import show

COUNT = Option(["--count"], default=10, metavar="N", help="The number of samples.")
OUTPUT = Option(["--output"], type=Path, metavar="FILE", help="Write all the samples here, as CSV.")


@subcommand(MODEL, COUNT, *EVIDENCE, LIKELIHOOD, SEED, *limits(60), OUTPUT)
def command(as_json: bool, **given: Any) -> None:
    """Draw independent samples from the exact posterior."""
    from messagepassing.formats import require_writable, write_atomically
    from messagepassing.likelihoods import likelihood_of
    from polytope.output.folders import csv_text

    model, keywords = load(**given)
    if output := keywords.pop("output"):
        require_writable(output)
    samples = messagepassing.sample(model, **keywords)
    names = [model.variable_name(variable) for variable in range(samples.shape[1])]

    def labels(row: Any) -> list[str]:
        return [model.state_name(variable, state) for variable, state in enumerate(row.tolist())]

    evidence = tuple(keywords["evidence"].items())
    lines = [f"{len(samples):,} exact samples", *table(question_rows(model, evidence))]
    if output:
        write_atomically(output, csv_text(chain([names], map(labels, samples))).encode(errors="replace"))
        lines[0] += f", written to {output}"
    else:
        lines += table([names[:SHOWN], *(labels(row[:SHOWN]) for row in samples[:SHOWN])])
        if max(samples.shape) > SHOWN:
            lines.append("  … (see --output or --json)")
    question: dict[str, Any] = {"evidence": evidence}
    if likelihood := likelihood_of(model):
        question["likelihood"] = likelihood
    show(question | {"variables": names, "samples": samples}, as_json, lines)
