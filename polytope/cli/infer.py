"""`polytope infer`."""

import json
from typing import Any

from click import Option

import messagepassing
from messagepassing.errors import InputError
from polytope.cli.options import QUESTION, REGIONS, SEED, THREADS, assignments, limits, load, subcommand
from polytope.cli.output import show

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
    show(result, as_json, result.lines())


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower())
    except ValueError:
        return text
