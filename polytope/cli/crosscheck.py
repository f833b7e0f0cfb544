"""`polytope crosscheck`."""

import math
from collections.abc import Iterator
from typing import Any

from click import Option

import messagepassing
import polytope
from polytope.cli.options import QUESTION, SEED, limits, load, subcommand
from polytope.cli.output import question_rows, show, table

EXIT_STATUS = {"passed": 0, "failed": 1, "undecided": 3}

ONLY = Option(["--only"], multiple=True, metavar="WORD", help="Run the pairs with this word. Repeatable.")


@subcommand(*QUESTION, ONLY, *limits(15), SEED)
def command(as_json: bool, **given: Any) -> int:
    """Hold each method against a convex program or exact inference."""
    model, keywords = load(**given)
    result = polytope.crosscheck(model, **keywords)
    show(result, as_json, _lines(model, result))
    return EXIT_STATUS[result.verdict]


def _kind(check: "polytope.Check") -> str:
    if not check.passed:
        return "BROKEN"
    return "finding" if check.finding else "agrees"


def _difference(check: "polytope.Check") -> str:
    return "" if check.finding and math.isnan(check.difference) else f"{check.difference:.1e}"


def _lines(model: "messagepassing.Model", result: "polytope.Crosscheck") -> Iterator[str]:
    kinds = [_kind(check) for check in result.checks]
    yield (
        f"{result.verdict}: {kinds.count('BROKEN')} broken, {kinds.count('agrees')} in agreement, "
        f"{kinds.count('finding')} with a finding, {len(result.skipped)} skipped ({result.seconds:.1f} s)"
    )
    yield from table(question_rows(model, result.evidence, result.query))
    rows = [(check.name, _kind(check), _difference(check), check.note) for check in result.checks]
    yield from table(rows + [(skip.name, "skipped", "", skip.reason) for skip in result.skipped])
