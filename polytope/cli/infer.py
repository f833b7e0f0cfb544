"""`polytope infer`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import messagepassing
from polytope.cli import options
from polytope.cli.output import assignment_text, marginal_lines, question_rows, show, table, time_row

if TYPE_CHECKING:
    from messagepassing.inference import Inference
    from messagepassing.model import Model

METHOD_HELP = """exact; bp, trw, gbp, double-loop, mean-field; max-product, mplp, mplp-cycle, trws,
primal-dual; gibbs, auxiliary, swendsen-wang, ais; and with --query: hybrid, hybrid-trw, mixed-product, em,
beam, sum-decoding, max-decoding, monte-carlo-em, annealed-mmap."""


def command(
    model_file: options.ModelFile,
    method: Annotated[str, Option(metavar="NAME", help=METHOD_HELP)],
    evidence: options.EvidenceFile = None,
    observe: options.Observe = None,
    query: options.QueryFile = None,
    regions: options.Regions = None,
    seed: options.Seed = 0,
    iterations: Annotated[int | None, Option(metavar="N", help="The most iterations or sweeps.")] = None,
    tolerance: Annotated[float | None, Option(metavar="T", help="The residual to converge to.")] = None,
    damping: Annotated[float | None, Option(metavar="D", help="The share of the old message kept.")] = None,
    schedule: Annotated[str | None, Option(metavar="NAME", help="sequential, parallel or residual.")] = None,
    option: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="An option of the method.")] = None,
    time_limit: options.TimeLimit = 60,
    memory: options.Memory = None,
    threads: options.Threads = None,
    format: options.Format = None,
    as_json: options.Json = False,
) -> None:
    """Run one method, and print its estimates. Nothing is proved."""
    model = messagepassing.read(model_file, format)
    texts = options.assignments(option, "--option")
    own = {name.replace("-", "_"): _value(text) for name, text in texts.items()}
    named = {"regions": regions, "damping": damping, "schedule": schedule}
    own |= {name: value for name, value in named.items() if value is not None}
    result = messagepassing.infer(
        model,
        method,
        evidence=options.evidence(model, evidence, observe),
        query=query,
        iterations=iterations,
        tolerance=tolerance,
        seed=seed,
        time_limit=time_limit,
        memory=memory,
        threads=threads,
        **own,
    )
    show(result, as_json, lambda: _lines(model, result))


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower())
    except ValueError:
        return text


def _lines(model: "Model", result: "Inference") -> Iterator[str]:
    outcome = result.stop if result.converged else f"not converged ({result.stop})"
    yield f"{result.method}: {outcome} after {result.iterations:,} iterations. All figures are estimates."
    figures = {"ln Z": result.log_z, "value": result.value, "dual": result.dual, "residual": result.residual}
    rows = [
        (name.replace("_", " "), f"{value:.10g}" if isinstance(value, float) else str(value))
        for name, value in (figures | dict(result.details)).items()
        if isinstance(value, float | int | str)
    ]
    rows += question_rows(model, result.evidence, result.query)
    rows.append(time_row(result.seconds))
    if result.assignment is not None:
        rows.append(("assignment", assignment_text(model, result.assignment)))
    yield from table(rows)
    if marginals := result.marginals:
        yield "marginals:"
        yield from marginal_lines(model, lambda variable, state: [f"{marginals[variable][state]:.6f}"])
