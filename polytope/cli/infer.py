"""`polytope infer`."""

import json
from collections.abc import Iterator
from typing import Any

from click import Option

import messagepassing
from messagepassing.errors import InputError
from polytope.cli.options import QUESTION, REGIONS, SEED, THREADS, assignments, limits, load, subcommand
from polytope.cli.output import assignment_text, marginal_lines, question_rows, show, table, time_row

METHOD_HELP = """exact; bp, trw, gbp, double-loop, mean-field; max-product, mplp, mplp-cycle, trws,
primal-dual; gibbs, auxiliary, swendsen-wang, ais; and with --query: hybrid, hybrid-trw, mixed-product, em,
beam, sum-decoding, max-decoding, monte-carlo-em, annealed-mmap."""

METHOD = Option(["--method"], required=True, metavar="NAME", help=METHOD_HELP)
TUNING = (
    Option(["--iterations"], type=int, metavar="N", help="The most iterations or sweeps."),
    Option(["--tolerance"], type=float, metavar="T", help="The residual to converge to."),
    Option(["--damping"], type=float, metavar="D", help="The share of the old message kept."),
    Option(["--schedule"], metavar="NAME", help="sequential, parallel or residual."),
    Option(["--option"], multiple=True, metavar="NAME=VALUE", help="An option of the method."),
)


@subcommand(*QUESTION, METHOD, REGIONS, SEED, *TUNING, *limits(60), THREADS)
def command(option: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Run one method, and print its estimates. Nothing is proved."""
    model, keywords = load(**given)
    own = {name.replace("-", "_"): _value(text) for name, text in assignments(option, "--option").items()}
    for name in ("regions", "damping", "schedule"):  # only some methods take these
        if (value := keywords.pop(name)) is not None:
            own[name] = value
    if general := own.keys() & {"model", *keywords}:
        raise InputError(f"--option is for a method's own options, and {min(general)} is not one")
    result = messagepassing.infer(model, **keywords, **own)
    show(result, as_json, _lines(model, result))


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower())
    except ValueError:
        return text


def _lines(model: "messagepassing.Model", result: "messagepassing.Inference") -> Iterator[str]:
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
